"""Online Platt scaling (Platt, 1999): from a score for each class to probabilities.

    probabilities = softmax(slope * scores + offsets)

For two classes that is Platt's sigmoid. Each event takes a Newton step on its log loss, with the curvature summed
over recent events. The slope stays positive, so a ranking is never turned over.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from stream_learner.core.jit import Array, inline, kernel
from stream_learner.learners.common.links import apply_inverse_link
from stream_learner.learners.common.rarity import rarity_factor
from stream_learner.learners.inheritance import UNSEEN_MARGIN, Overlap, copy_arrays
from stream_learner.tasks.base import MULTICLASS
from stream_learner.tasks.labels import Targets

_SLOPE, _CURVATURE = range(2)
_OFFSET, _OWN_CURVATURE, _JOINT_CURVATURE = range(3)
_SLOPE_RIDGE, _OFFSET_RIDGE = 1.0, 3.0
_LEAST_SLOPE, _MOST_SLOPE = 1e-3, 100.0
_LONGEST_STEP = 0.5
_GROWING_MEMORY = 0.6  # of each event's weight, this much is forgotten of those before it


class _State(NamedTuple):
    slope: Array
    offsets: Array  # a row for each class


@inline
def _short(step: float) -> float:
    return min(max(step, -_LONGEST_STEP), _LONGEST_STEP)


@inline
def _longer_keep(keep: float, first: float, second: float) -> float:
    """With a rare class, the memory is longer. It gets there by growing with the stream, so that its start fades."""
    forgetting = max((1 - keep) * rarity_factor(first, second), _GROWING_MEMORY / (first + second + 1))
    return max(1 - forgetting, keep)


@inline
def _step(state: _State, scores: Array, chances: Array, target: int, weight: float, keep: float) -> None:
    """The Hessian is taken as diagonal but for the slope's row and column, so its Schur complement solves it."""
    if len(chances) == 2:
        keep = _longer_keep(keep, state.offsets[0, _OWN_CURVATURE], state.offsets[1, _OWN_CURVATURE])
    mean = 0.0
    for index in range(len(chances)):
        mean += chances[index] * scores[index]
    state.slope[_CURVATURE] *= keep
    pull, explained = weight * (scores[target] - mean), 0.0
    for index in range(len(chances)):
        row, share, centred = state.offsets[index], weight * chances[index], scores[index] - mean
        state.slope[_CURVATURE] += share * centred * centred
        row[_OWN_CURVATURE] = keep * row[_OWN_CURVATURE] + share
        row[_JOINT_CURVATURE] = keep * row[_JOINT_CURVATURE] + share * centred
        ratio = row[_JOINT_CURVATURE] / (row[_OWN_CURVATURE] + _OFFSET_RIDGE)
        explained += ratio * row[_JOINT_CURVATURE]
        pull -= ratio * (weight * (index == target) - share)
    before = state.slope[_SLOPE]
    slope = before + _short(pull / (max(state.slope[_CURVATURE] - explained, 0.0) + _SLOPE_RIDGE))
    state.slope[_SLOPE] = min(max(slope, _LEAST_SLOPE), _MOST_SLOPE)
    for index in range(len(chances)):
        row = state.offsets[index]
        pull = weight * ((index == target) - chances[index]) - row[_JOINT_CURVATURE] * (state.slope[_SLOPE] - before)
        row[_OFFSET] += _short(pull / (row[_OWN_CURVATURE] + _OFFSET_RIDGE))


@kernel
def _run(state: _State, scores: Array, targets: Targets, keep: float, out: Array) -> None:
    for event in range(len(out)):
        known, target = targets.classes[event], targets.values[event]
        chances = out[event, :known]
        for index in range(known):
            chances[index] = state.slope[_SLOPE] * scores[event, index] + state.offsets[index, _OFFSET]
        apply_inverse_link(MULTICLASS, chances, known)
        if target < known:
            _step(state, scores[event], chances, int(target), targets.weights[event], keep)


class PlattScaling:
    """A learner keeps `state` among its own."""

    def __init__(self, classes: int, keep: float = 0.999) -> None:
        """`keep` is what is left of the past after each event."""
        self._keep = keep
        self._state = _State(np.array([1.0, 0.0]), np.zeros((classes, 3)))
        self.state = {f"calibration_{name}": array for name, array in self._state._asdict().items()}

    def probabilities(self, scores: Array, targets: Targets) -> Array:
        """Answer for each event, then learn it if it has a target."""
        out = np.zeros(scores.shape)
        _run(self._state, scores, targets, self._keep, out)
        return out

    def fade(self, kept: float) -> None:
        """Keep this share of the evidence. With none, start over."""
        slope, offsets = self._state
        slope[_CURVATURE] *= kept
        offsets[:, _OWN_CURVATURE:] *= kept
        if not kept:
            slope[_SLOPE], offsets[:, _OFFSET] = 1.0, 0.0

    def inherit(self, old: Self, overlap: Overlap) -> None:
        copy_arrays(self.state, old.state)
        self._state.offsets[overlap.added_classes, _OFFSET] = UNSEEN_MARGIN

    def describe(self, classes: list[str]) -> dict[str, Any]:
        offsets = dict(zip(classes, self._state.offsets[:, _OFFSET].tolist(), strict=False))
        return {"slope": float(self._state.slope[_SLOPE]), "offsets": offsets}
