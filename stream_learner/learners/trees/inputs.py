"""Events and targets as the trees read them: an array row for each event, so that NumPy can cut and alter a batch."""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.features.encoder import Encoded
from stream_learner.features.scaling import z_score
from stream_learner.jit import Array, kernel
from stream_learner.learners.lessons import Lesson
from stream_learner.learners.links import MULTICLASS, REGRESSION, standardised

_LEAST_WEIGHT = 1e-9  # its square must not vanish


@kernel
def _standardise(raw: Array, means: Array, deviations: Array, z: Array) -> None:
    for event in range(len(raw)):
        row = min(event, len(means) - 1)
        for field in range(raw.shape[1]):
            value = raw[event, field]
            z[event, field] = 0.0 if np.isnan(value) else z_score(value, means[row, field], deviations[row, field])


@kernel
def _standardise_targets(values: Array, means: Array, deviations: Array, out: Array) -> None:
    for event in range(len(values)):
        row, value = min(event, len(means) - 1), values[event]
        out[event] = standardised(value, means[row], deviations[row]) if np.isfinite(value) else value


def z_scores(raw: Array, means: Array, deviations: Array) -> Array:
    """With a scale for each event, or one for all. A missing number counts as the mean."""
    z = np.empty(raw.shape, np.float32)
    _standardise(raw, means, deviations, z)
    return z


def standard_targets(values: Array, means: Array, deviations: Array) -> Array:
    out = np.empty(len(values))
    _standardise_targets(values, means, deviations, out)
    return out


class Inputs(NamedTuple):
    """Fields are numbered as in the layout: the numbers, then the runs."""

    raw: Array  # [events, numbers]; splits compare these, so a changing scale moves no threshold
    z: Array  # likewise, for the linear models
    starts: Array  # [events, runs], into `slots` and `values`
    ends: Array
    slots: Array
    values: Array

    @classmethod
    def of(cls, events: Encoded) -> Self:
        numbers, hashed = events.numbers, events.hashed
        raw, shape = np.ascontiguousarray(numbers.raw), (len(numbers.raw), len(hashed.kinds))
        starts, ends = hashed.starts[:-1].reshape(shape), hashed.starts[1:].reshape(shape)
        return cls(raw, z_scores(raw, numbers.means, numbers.deviations), starts, ends, hashed.slots, hashed.values)

    def take(self, rows: Array | slice) -> "Inputs":
        return Inputs(self.raw[rows], self.z[rows], self.starts[rows], self.ends[rows], self.slots, self.values)

    def without(self, fields: Array, means: Array) -> "Inputs":
        """Take one field from each event: a number becomes its mean, and a run loses its tokens."""
        is_blank, numbers = fields[:, None] == np.arange(len(means) + self.starts.shape[1]), len(means)
        return self._replace(
            raw=np.where(is_blank[:, :numbers], means, self.raw),
            z=np.where(is_blank[:, :numbers], 0, self.z),
            ends=np.where(is_blank[:, numbers:], self.starts, self.ends),
        )


class Aims(NamedTuple):
    targets: Array  # a class's index, or a standardised value; finite where the event is to be learned
    weights: Array
    known: Array  # how many outputs the answer has
    outputs: Array  # how many are learned: more, at the first event of a class
    ticks: Array  # how many events have been learned, this one included

    @classmethod
    def of(cls, lesson: Lesson, link: int, clock: int) -> Self:
        is_learned = np.isfinite(lesson.values) & (lesson.weights > 0)
        targets, outputs = np.where(is_learned, lesson.values, np.nan), lesson.outputs
        if link == REGRESSION:
            targets = standard_targets(targets, lesson.means, lesson.deviations)
        elif link == MULTICLASS:
            outputs = np.fmax(outputs, targets + 1).astype(np.int64)
        weights = np.maximum(lesson.weights, _LEAST_WEIGHT)
        return cls(targets, weights, lesson.outputs, outputs, clock + np.cumsum(is_learned))

    def take(self, rows: Array | slice) -> "Aims":
        return Aims(*(array[rows] for array in self))
