"""Targets as kernels take them. A regression target gets a running scale, which no single value can spoil."""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.merge import Merge
from stream_learner.core.state import DeclaredState
from stream_learner.features import scaling
from stream_learner.learners.common.links import standardised
from stream_learner.tasks.base import MULTICLASS, REGRESSION
from stream_learner.tasks.labels import Targets

_GUESS, _HAS_GUESS = range(2)  # in `first_guess`


class ScaledTargets(NamedTuple):
    """Targets, with the target's scale from before each event. For classes, the mean is 0 and the deviation 1."""

    values: Array
    weights: Array
    outputs: Array  # how many margins the answer has
    means: Array
    deviations: Array
    floors: Array  # counts and prices are never negative: until a target is, no answer may be

    @classmethod
    def of(cls, targets: Targets, link: int) -> Self:
        """Wrap targets. Those of a regression are not ready until `scale_targets` has written them."""
        size = len(targets.values)
        return cls(
            values=np.empty(size) if link == REGRESSION else targets.values,
            weights=targets.weights,
            outputs=targets.classes if link == MULTICLASS else np.ones(size, np.int64),
            means=np.zeros(size),
            deviations=np.ones(size),
            floors=np.full(size, -np.inf),
        )


class EventTarget(NamedTuple):
    """What a kernel learns from one labelled event."""

    value: float  # the index of its class, or its standardised value
    weight: float
    outputs: int  # more than its answer had, at the first event of a class


@inline
def read_target(link: int, targets: ScaledTargets, event: int) -> EventTarget:
    """Return the target of an event that has one."""
    value = targets.values[event]
    if link == REGRESSION:
        value = standardised(value, targets.means[event], targets.deviations[event])
    outputs = max(targets.outputs[event], int(value) + 1) if link == MULTICLASS else 1
    return EventTarget(value, targets.weights[event], outputs)


class TargetStatistics(NamedTuple):
    """The state of a `TargetScaler`, as its kernel takes it."""

    scale: Array  # as `scaling.named` gives it
    first_guess: Array
    negative_targets: Array
    is_centred: bool


@kernel
def scale_targets(state: TargetStatistics, given: Array, out: ScaledTargets) -> None:
    """Write each regression target with the scale from before it, and then update that scale.

    A target that is far beyond all before it is pulled back to them, which a long tail of them survives.
    Until there is a mean, the target nearest to zero so far stands in for it.
    """
    stats, guess = state.scale[0], state.first_guess
    for event in range(len(given)):
        target, mean, deviation = given[event], stats.mean, stats.deviation
        out.values[event], out.means[event], out.deviations[event] = target, mean, deviation
        out.floors[event] = -np.inf if state.negative_targets[0] else 0.0
        if deviation > 0:
            out.means[event] = mean if state.is_centred else 0.0
        elif mean == 0:
            out.means[event] = guess[_GUESS]
        if not np.isfinite(target):
            continue
        state.negative_targets[0] += target < 0
        if deviation > 0:
            lowest, highest = scaling.value_range(stats)
            out.values[event] = min(max(target, lowest - deviation), lowest + (highest - lowest) + deviation)
            guess[_HAS_GUESS] = 0.0
        elif mean == 0 and (abs(target) < abs(guess[_GUESS]) or not guess[_HAS_GUESS]):
            guess[_GUESS], guess[_HAS_GUESS] = target, 1.0
        scaling.observe(state.scale, 0, target)


class TargetScaler:
    """Keeps the running scale of a regression target. A learner includes `state` in its own."""

    def __init__(self, link: int, is_centred: bool = True) -> None:
        self._link, self._is_centred, self.state = link, is_centred, DeclaredState()
        self._scale = self.state["target_scale"] = scaling.new_statistics(1)
        self._first_guess = self.state.zeros("first_guess", 2)
        self._negative_targets = self.state.zeros("negative_targets", 1, dtype=np.int64)

    @property
    def statistics(self) -> TargetStatistics:
        """The state for a kernel. It is made anew, because a kept view would part from its array in a deep copy."""
        return TargetStatistics(scaling.named(self._scale), self._first_guess, self._negative_targets, self._is_centred)

    def scale(self, targets: Targets) -> ScaledTargets:
        """Return targets with the scale from before each, and update that scale."""
        scaled = ScaledTargets.of(targets, self._link)
        if self._link == REGRESSION:
            scale_targets(self.statistics, targets.values, scaled)
        return scaled

    def merge(self, merge: Merge) -> None:
        """Pool the scale of another trainer's targets with this one."""
        scaling.merge(*merge.arrays("target_scale"), merge.share)
        merge.take("first_guess")
        merge.add("negative_targets")

    def current_scale(self) -> tuple[float, float]:
        """Return the mean and the deviation by which a standardised answer is turned into the target's units."""
        (stats,) = scaling.named(self._scale)
        return (stats["mean"] * self._is_centred, stats["deviation"]) if self._link == REGRESSION else (0.0, 1.0)
