"""Online Platt scaling (Platt, 1999): from a score for each class to probabilities.

    probabilities = softmax(slope * scores + offsets)

For two classes that is Platt's sigmoid. Each event takes a Newton step on its log loss, with the curvature summed
over recent events. The slope stays positive, so a ranking is never turned over.
"""

from typing import Any

import numpy as np

from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.state import DeclaredState
from stream_learner.learners.common.links import apply_inverse_link
from stream_learner.learners.common.rarity import rarity_factor
from stream_learner.learners.inheritance import UNSEEN_MARGIN
from stream_learner.tasks.base import MULTICLASS
from stream_learner.tasks.labels import Targets

_SLOPE, _CURVATURE = range(2)  # in `slope`
_OFFSET, _OWN_CURVATURE, _JOINT_CURVATURE = range(3)  # in each class's row of `offsets`; joint is with the slope
_SLOPE_RIDGE, _OFFSET_RIDGE = 1.0, 3.0
_LEAST_SLOPE, _MOST_SLOPE = 1e-3, 100.0
_LONGEST_STEP = 0.5
_GROWING_MEMORY = 0.6  # of each event's weight, this much is forgotten of those before it


@inline
def _clipped(step: float) -> float:
    return min(max(step, -_LONGEST_STEP), _LONGEST_STEP)


@inline
def _binary_decay(decay: float, first: float, second: float) -> float:
    """Return a slower decay if one class is rare. The memory then grows with the stream, so that its start fades."""
    forgetting = max((1 - decay) * rarity_factor(first, second), _GROWING_MEMORY / (first + second + 1))
    return max(1 - forgetting, decay)


@inline
def _step(slope: Array, offsets: Array, scores: Array, chances: Array, label: int, weight: float, decay: float) -> None:
    """Take a Newton step. The Hessian is diagonal but for the slope's row and column: a Schur complement solves it."""
    if len(chances) == 2:
        decay = _binary_decay(decay, offsets[0, _OWN_CURVATURE], offsets[1, _OWN_CURVATURE])
    mean = 0.0
    for index in range(len(chances)):
        mean += chances[index] * scores[index]
    slope[_CURVATURE] *= decay
    pull, explained = weight * (scores[label] - mean), 0.0
    for index in range(len(chances)):
        row, share, centred = offsets[index], weight * chances[index], scores[index] - mean
        slope[_CURVATURE] += share * centred * centred
        row[_OWN_CURVATURE] = decay * row[_OWN_CURVATURE] + share
        row[_JOINT_CURVATURE] = decay * row[_JOINT_CURVATURE] + share * centred
        ratio = row[_JOINT_CURVATURE] / (row[_OWN_CURVATURE] + _OFFSET_RIDGE)
        explained += ratio * row[_JOINT_CURVATURE]
        pull -= ratio * (weight * (index == label) - share)
    before, step = slope[_SLOPE], _clipped(pull / (max(slope[_CURVATURE] - explained, 0.0) + _SLOPE_RIDGE))
    slope[_SLOPE] = min(max(before + step, _LEAST_SLOPE), _MOST_SLOPE)
    for index in range(len(chances)):
        row = offsets[index]
        pull = weight * ((index == label) - chances[index]) - row[_JOINT_CURVATURE] * (slope[_SLOPE] - before)
        row[_OFFSET] += _clipped(pull / (row[_OWN_CURVATURE] + _OFFSET_RIDGE))


@kernel
def _run(slope: Array, offsets: Array, scores: Array, targets: Targets, decay: float, out: Array) -> None:
    for event in range(len(out)):
        known, target = targets.classes[event], targets.values[event]
        chances = out[event, :known]
        for index in range(known):
            chances[index] = slope[_SLOPE] * scores[event, index] + offsets[index, _OFFSET]
        apply_inverse_link(MULTICLASS, chances, known)
        if target < known:  # neither NaN nor the first event of its class
            _step(slope, offsets, scores[event], chances, int(target), targets.weights[event], decay)


class PlattScaling:
    """Calibrates a classifier's scores. `decay` is what each event leaves of the evidence before it.

    A learner includes `state` in its own.
    """

    def __init__(self, classes: int, decay: float = 0.999) -> None:
        self._decay, self.state = decay, DeclaredState()
        self._slope = self.state["calibration_slope"] = np.array([1.0, 0.0])
        self._offsets = self.state.zeros("calibration_offsets", classes, 3)

    def probabilities(self, scores: Array, targets: Targets) -> Array:
        """Answer for each event, then learn it if it has a target."""
        out = np.zeros(scores.shape)
        _run(self._slope, self._offsets, scores, targets, self._decay, out)
        return out

    def fade(self, kept: float) -> None:
        """Keep this share of the evidence. With none, start over."""
        self._slope[_CURVATURE] *= kept
        self._offsets[:, _OWN_CURVATURE:] *= kept
        if not kept:
            self._slope[_SLOPE], self._offsets[:, _OFFSET] = 1.0, 0.0

    def mark_unseen(self, classes: range) -> None:
        """Give classes that were added in a migration almost no probability, until they come."""
        self._offsets[classes, _OFFSET] = UNSEEN_MARGIN

    def describe(self, classes: list[str]) -> dict[str, Any]:
        offsets = dict(zip(classes, self._offsets[:, _OFFSET].tolist(), strict=False))
        return {"slope": float(self._slope[_SLOPE]), "offsets": offsets}
