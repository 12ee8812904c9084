"""Events and targets as the trees read them. These are copies, so an audit may rearrange and alter them."""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.features.encoded import Encoded
from stream_learner.features.scaling import clipped, z_score
from stream_learner.learners.common.links import standardised
from stream_learner.learners.common.target_scaling import ScaledTargets
from stream_learner.learners.trees.vectors import padded
from stream_learner.tasks.base import MULTICLASS, REGRESSION

_LEAST_WEIGHT = 1e-9  # its square must not vanish


class Inputs(NamedTuple):
    """Fields are numbered as in the layout: the numbers, then the runs."""

    raw: Array  # [events, numbers]; splits compare these, so a changing scale moves no threshold
    z: Array  # likewise, for the linear models; 0 where missing, and padded
    spans: Array  # [events, runs, (start, end)], into `slots` and `values`
    slots: Array
    values: Array

    @classmethod
    def room(cls, events: Encoded) -> Self:
        shape, hashed = events.numbers.raw.shape, events.hashed
        spans = np.empty((shape[0], len(hashed.kinds), 2), np.uint64)
        return cls(
            np.empty(shape), np.zeros((shape[0], padded(shape[1])), np.float32), spans, hashed.slots, hashed.values
        )


class Aims(NamedTuple):
    targets: Array  # a class's index, or a standardised value; NaN where the event is not to be learned
    weights: Array
    known: Array  # how many outputs the answer has
    outputs: Array  # how many are learned: more, at the first event of a class
    ticks: Array  # how many events have been learned, this one included

    @classmethod
    def room(cls, size: int) -> Self:
        return cls(
            np.empty(size), np.empty(size), np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.int64)
        )


class Source(NamedTuple):
    """What they are copied from."""

    raw: Array
    means: Array
    deviations: Array
    starts: Array
    targets: ScaledTargets

    @classmethod
    def of(cls, events: Encoded, targets: ScaledTargets) -> Self:
        return cls(events.numbers.raw, events.numbers.means, events.numbers.deviations, events.hashed.starts, targets)


@inline
def copy_fields(source: Source, event: int, means: Array, deviations: Array, inputs: Inputs, row: int) -> None:
    for field in range(np.uint64(source.raw.shape[1])):
        value = inputs.raw[row, field] = source.raw[event, field]
        z = clipped(z_score(value, means[field], deviations[field]))
        inputs.z[row, field] = 0.0 if np.isnan(value) else z
    runs = inputs.spans.shape[1]
    for run in range(runs):
        inputs.spans[row, run, 0] = source.starts[event * runs + run]
        inputs.spans[row, run, 1] = source.starts[event * runs + run + 1]


@inline
def copy_target(
    targets: ScaledTargets, link: int, event: int, mean: float, deviation: float, aims: Aims, row: int
) -> bool:
    """Returns whether the event is to be learned."""
    target, known = targets.values[event], targets.outputs[event]
    is_learned = bool(np.isfinite(target) and targets.weights[event] > 0)
    aims.targets[row] = (
        np.nan if not is_learned else standardised(target, mean, deviation) if link == REGRESSION else target
    )
    aims.weights[row], aims.known[row] = max(targets.weights[event], _LEAST_WEIGHT), known
    aims.outputs[row] = max(known, int(target) + 1) if is_learned and link == MULTICLASS else known
    return is_learned
