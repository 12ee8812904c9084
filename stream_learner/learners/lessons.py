"""Targets as kernels take them. A regression target gets a running scale, which no single value can spoil."""

import operator
from typing import NamedTuple

import numpy as np

from stream_learner.events.labels import Targets
from stream_learner.features import scaling
from stream_learner.jit import Array, Call, kernel
from stream_learner.merge import Merge


class Lesson(NamedTuple):
    """Targets, with the target's scale from before each event. It is 0 and 1 for classes."""

    values: Array
    weights: Array
    outputs: Array  # how many the answer has
    means: Array
    deviations: Array
    floors: Array  # counts and prices are never negative: until a target is, no answer may be


@kernel
def _settle(lesson: Lesson, lowest: Array, ranges: Array, guess: Array, negatives: Array, is_centred: bool) -> None:
    """Pull a target that is far beyond all before it back to them, which a long tail of them survives.

    Until the target has a mean, guess the one nearest to zero so far.
    """
    for event in range(len(lesson.values)):
        target, deviation = lesson.values[event], lesson.deviations[event]
        lesson.floors[event] = -np.inf if negatives[0] else 0.0
        if target < 0:
            negatives[0] += 1
        if deviation > 0:
            lesson.means[event] = lesson.means[event] if is_centred else 0.0
            if np.isfinite(target):
                guess[1] = 0.0
                lesson.values[event] = min(
                    max(target, lowest[event] - deviation), lowest[event] + ranges[event] + deviation
                )
        elif lesson.means[event] == 0:
            lesson.means[event] = guess[0]
            if np.isfinite(target) and (abs(target) < abs(guess[0]) or not guess[1]):
                guess[0], guess[1] = target, 1.0


class Teacher:
    """Turns targets into lessons. A learner keeps `state` among its own."""

    def __init__(self, task: str, is_centred: bool = True) -> None:
        self._task, self._is_centred = task, is_centred
        self._scale, self._guess = np.zeros((1, scaling.WIDTH)), np.zeros(2)  # the guess, and whether there is one
        self._negatives = np.zeros(1, np.int64)
        self.state = {"target_scale": self._scale, "first_guess": self._guess, "negative_targets": self._negatives}

    def lesson(self, targets: Targets, call: Call = operator.call) -> Lesson:
        size = len(targets.values)
        outputs = targets.classes if self._task == "multiclass" else np.ones(size, np.int64)
        if self._task != "regression":
            return Lesson(
                targets.values, targets.weights, outputs, np.zeros(size), np.ones(size), np.full(size, -np.inf)
            )
        values, is_learned = np.empty(size), np.empty(size, np.bool_)
        call(np.copyto, values, targets.values)
        call(np.isfinite, values, is_learned)
        scaled = scaling.scale(self._scale, values[:, None], is_learned, "range", call)
        lesson = Lesson(
            values, targets.weights, outputs, scaled.means.ravel(), scaled.deviations.ravel(), np.empty(size)
        )
        call(
            _settle,
            lesson,
            scaled.origins.ravel(),
            scaled.units.ravel(),
            self._guess,
            self._negatives,
            self._is_centred,
        )
        return lesson

    def merge(self, merge: Merge) -> None:
        scaling.merge(*merge.arrays("target_scale"), merge.share)
        merge.take("first_guess")
        merge.add("negative_targets")

    def current_scale(self) -> tuple[float, float]:
        """The mean and the deviation by which a standardised answer is turned into the target's units."""
        if self._task != "regression":
            return 0.0, 1.0
        return self._scale[0, scaling.MEAN] * self._is_centred, self._scale[0, scaling.DEVIATION]
