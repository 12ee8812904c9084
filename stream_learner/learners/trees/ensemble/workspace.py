"""A batch as the kernels get it, and the arrays in which they work on it."""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.core.simd import WIDE, padded
from stream_learner.features.encoded import Encoded
from stream_learner.features.scaling import clipped, z_score
from stream_learner.learners.common.links import standardised
from stream_learner.learners.common.target_scaling import ScaledTargets
from stream_learner.learners.trees.hoeffding.columns import BINS, NODE_WIDTH
from stream_learner.learners.trees.hoeffding.inputs import TreeInputs
from stream_learner.learners.trees.hoeffding.learning import LeafWorkspace
from stream_learner.learners.trees.hoeffding.routing import BLOCK_EVENTS, Routes
from stream_learner.learners.trees.hoeffding.splits import SplitSearch
from stream_learner.tasks.base import MULTICLASS, REGRESSION

# The planes of `margins`: the shared linear model's, the trees' corrections to it, and their leaves' mean targets.
SHARED, CORRECTION, MEANS, PLANES = range(4)
_LEAST_WEIGHT = 1e-9  # its square must not vanish


class TreeBatch(NamedTuple):
    """The parts of an `Encoded` batch that are copied into the workspace, and its targets."""

    raw: Array
    means: Array
    deviations: Array
    starts: Array
    targets: ScaledTargets


class EventRange(NamedTuple):
    """Some events of the workspace, and the version of the model that answers them."""

    version: int
    first: int
    end: int


class TreeTargets(NamedTuple):
    """Each event's target, as the trees learn it."""

    values: Array  # a class's index, or a standardised value; NaN where the event is not to be learned
    weights: Array
    known: Array  # how many outputs the answer has
    outputs: Array  # how many are learned: more, at the first event of a class
    ticks: Array  # how many events have been learned, this one included


class TreeWorkspace(NamedTuple):
    """All that kernels write while they run a batch. Events are copied in, so an audit may move and alter them."""

    inputs: TreeInputs
    targets: TreeTargets
    margins: Array  # [planes, events, outputs]
    responses: Array  # [events, outputs], from the stacker
    stacker_inputs: Array  # [outputs, inputs], of one event
    routes: Routes
    leaf: LeafWorkspace
    poisson_weights: Array  # only read: a member draws each event's weight from these

    @classmethod
    def of(cls, events: Encoded, outputs: int, poisson_weights: Array) -> Self:
        (size, numbers), hashed = events.numbers.raw.shape, events.hashed
        raw, z = np.empty((size, numbers)), np.zeros((size, padded(numbers)), np.float32)
        spans = np.empty((size, len(hashed.kinds), 2), np.uint64)
        values, weights = np.empty((2, size))
        known, learned_outputs, ticks = np.empty((3, size), np.int64)
        leaves, splits = np.empty((2, BLOCK_EVENTS), np.int64)
        corrections, means, errors, targets = np.zeros((4, outputs))
        side, best_side = np.empty((2, outputs + 1))
        search = SplitSearch(side, best_side, best_node=np.empty(NODE_WIDTH), order=np.empty(BINS, np.int64))
        loss, direction = np.empty(1), np.empty(padded(numbers), np.float32)
        return cls(
            inputs=TreeInputs(raw, z, spans, hashed.slots, hashed.values),
            targets=TreeTargets(values, weights, known, learned_outputs, ticks),
            margins=np.empty((PLANES, size, outputs)),
            responses=np.empty((size, outputs)),
            stacker_inputs=np.zeros((outputs, WIDE)),
            routes=Routes(leaves, splits, pending=np.empty(BLOCK_EVENTS, np.uint64)),
            leaf=LeafWorkspace(corrections, means, errors, targets, loss, direction, search),
            poisson_weights=poisson_weights,
        )


@inline
def copy_fields(batch: TreeBatch, event: int, means: Array, deviations: Array, inputs: TreeInputs, row: int) -> None:
    """Copy an event's fields to a row of the workspace, with its numbers standardised by this scale."""
    for field in range(np.uint64(batch.raw.shape[1])):
        value = inputs.raw[row, field] = batch.raw[event, field]
        z = clipped(z_score(value, means[field], deviations[field]))
        inputs.z[row, field] = 0.0 if np.isnan(value) else z
    namespaces = inputs.spans.shape[1]
    for namespace in range(namespaces):
        inputs.spans[row, namespace, 0] = batch.starts[event * namespaces + namespace]
        inputs.spans[row, namespace, 1] = batch.starts[event * namespaces + namespace + 1]


@inline
def copy_target(
    given: ScaledTargets, link: int, event: int, units: tuple[float, float], targets: TreeTargets, row: int
) -> bool:
    """Copy an event's target to a row of the workspace, in these units, and say whether it is to be learned."""
    target, known = given.values[event], given.outputs[event]
    is_learned = bool(np.isfinite(target) and given.weights[event] > 0)
    value = standardised(target, units[0], units[1]) if link == REGRESSION else target
    targets.values[row] = value if is_learned else np.nan
    targets.weights[row], targets.known[row] = max(given.weights[event], _LEAST_WEIGHT), known
    targets.outputs[row] = max(known, int(target) + 1) if is_learned and link == MULTICLASS else known
    return is_learned
