"""Calibration by horizon, as `horizons` describes it, around a classifier that has one answer for all horizons.

On a drifting stream, a model that follows closely is sure of itself with good reason, but not for long. So a snapshot
of it and of the numbers' scale is taken now and then, and the calibration of `far` is fitted on its answers.

On a *steady* stream, the latest steps are only noise. The snapshot is then a running average, and answers `far` itself.

Where one of two classes is rare, the model's steps shrink as it settles. Otherwise each event of that class would
jolt all scores, and every version would serve another mean. A model this *slow* needs no snapshot: one calibration is
fitted on its own answers, for all horizons, and a change shows as a loss above that of the base rate.
"""

from typing import Any, Self

import numpy as np

from stream_learner.core.jit import Array, kernel
from stream_learner.core.state import DeclaredState, Table
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.features.scaling import FARTHEST
from stream_learner.learners.base import DescribeContext, Horizon, Learner
from stream_learner.learners.common import changes, horizons
from stream_learner.learners.common.changes import REVIEW_EVENTS
from stream_learner.learners.common.platt import PlattScaling
from stream_learner.learners.common.rarity import rarity_factor
from stream_learner.learners.inheritance import LayoutChange
from stream_learner.tasks.base import BINARY, MULTICLASS
from stream_learner.tasks.labels import Targets

_AUDIT_ALL_UNTIL, _AUDIT_STRETCH = 64_000, 2000  # events
_SETTLING = 2.0  # events of the rarer class; steps shrink in proportion to those after them
_AFTER_CHANGE = 8.0  # such events; a change sets their count back to this
_SLOW_SHARE = 0.2  # below this share of its steps, a model is slow
_AVERAGING_EVENTS, _AVERAGED_EVENTS = 4000, 16_000  # between two updates of the average, and its memory
_LEAST_CHANCE = 1e-9
_LEARNED, _SNAPSHOT_AT = range(2)  # in `_ticks`; the second is 0 until there is a snapshot
_SNAPSHOT_PREFIX = "far/frozen_"


@kernel
def _add_losses(detector: Array, far: Array, fresh: Array, targets: Targets) -> None:
    for event, target in enumerate(targets.values):
        if target < targets.classes[event]:
            weight = targets.weights[event]
            changes.add_far_loss(detector, changes.loss(MULTICLASS, far[event], target, 0.0), weight)
            changes.add_fresh_loss(detector, changes.loss(MULTICLASS, fresh[event], target, 0.0), weight)


@kernel
def _count_classes(counts: Array, weights: Array, targets: Targets) -> None:
    for event, target in enumerate(targets.values):
        if target < len(counts):
            counts[int(target)] += 1
            weights[int(target)] += targets.weights[event]


@kernel
def _review(detector: Array, class_weights: Array, tick: int, snapshot_at: int) -> tuple[bool, float, float]:
    """Return whether a snapshot is due, the share of its evidence that the calibration keeps, and the rarity factor."""
    has_changed, rarity = changes.review(detector, tick), rarity_factor(class_weights[0], class_weights[1])
    is_due = has_changed or changes.snapshot_is_due(detector, tick, snapshot_at)
    return is_due, 0.0 if has_changed else changes.kept_share(detector, tick), rarity


class CalibratedClassifier(Learner):
    """Wraps a classifier of some kind, and calibrates its probabilities for the horizon that they are served at."""

    def __init__(self, kind: type[Learner], settings: Any, layout: Layout) -> None:
        super().__init__(settings, layout)
        self.model, self.snapshot = kind(settings, layout), kind(settings, layout)
        self.state_version, self._annealing = kind.state_version, 1.0
        self._platt, own = PlattScaling(layout.classes, decay=1.0), DeclaredState()
        own.include(self._platt.state, "far/")
        self._scale = own.zeros("far/scale", 2, layout.numbers)  # the means and the deviations, at the snapshot
        self._ticks = own.zeros("far/counts", 2, dtype=np.int64)
        self._detector = own["far/changes"] = changes.new_detector()
        self._step_share = own["rare/pace"] = np.ones(1)  # of its usual steps, that the model takes
        self._class_totals = own.zeros("rare/classes", 2, 2)  # [(count, weight), class], of a binary task
        self._base_rates = own.zeros("rare/base_rates", 2)  # at the last review
        self._own_state = own
        self.state.include(self.model.state)
        self.state.include(self.snapshot.state, _SNAPSHOT_PREFIX)
        self.state.include(own)

    @property
    def _is_slow(self) -> bool:
        return self.layout.link == BINARY and bool(self._step_share[0] < _SLOW_SHARE)

    @property
    def _is_steady(self) -> bool:
        return not self._is_slow and changes.is_steady(self._detector, self._ticks[_SNAPSHOT_AT])

    def learn(self, events: Encoded, targets: Targets) -> Array:
        """Learn a batch in parts that end at the reviews, so that its boundaries do not matter."""
        labelled, answers, first = np.flatnonzero(np.isfinite(targets.values)), [], 0
        for last in labelled[(-self._ticks[_LEARNED] - 1) % REVIEW_EVENTS :: REVIEW_EVENTS]:
            answers.append(self._learn_part(events, targets, first, last + 1))
            self._review(events, last)
            first = last + 1
        return np.vstack([*answers, self._learn_part(events, targets, first, events.size)])

    def _learn_part(self, events: Encoded, targets: Targets, first: int, end: int) -> Array:
        events, targets = events.part(first, end), Targets(*(array[first:end] for array in targets))
        self.model.anneal(self._annealing * self._step_share[0])
        answers, (learned, snapshot_at) = self.model.learn(events, targets), self._ticks
        if self._is_slow:
            answers = self._calibrate(answers, targets)
            _add_losses(self._detector, answers, np.tile(self._base_rates, (events.size, 1)), targets)
        elif snapshot_at and horizons.is_audited(learned, _AUDIT_ALL_UNTIL, _AUDIT_STRETCH):
            unlabelled = targets._replace(values=np.full(events.size, np.nan))
            far = self._calibrate(self.snapshot.learn(self._in_snapshot_scale(events), unlabelled), targets)
            _add_losses(self._detector, far, answers, targets)
        if self.layout.link == BINARY:
            counts, weights = self._class_totals
            _count_classes(counts, weights, targets)
        self._ticks[_LEARNED] += np.count_nonzero(np.isfinite(targets.values))
        return answers

    def _calibrate(self, chances: Array, targets: Targets) -> Array:
        return self._platt.probabilities(np.log(chances + _LEAST_CHANCE), targets)

    def _review(self, events: Encoded, event: int) -> None:
        """Test for a change, set the size of the model's steps, fade the calibration, and take a snapshot if due."""
        (counts, weights), learned = self._class_totals, self._ticks[_LEARNED]
        is_due, kept, rarity = _review(self._detector, weights, *self._ticks)
        if not kept:  # the concept has changed
            counts[:] = np.minimum(counts, _AFTER_CHANGE)
        self._base_rates[:] = (weights + 1) / (weights.sum() + 2)
        weights *= kept
        least_share = (3 * rarity) ** 1.5  # 1 down to a rate of 3%, and 0.005 at one in a thousand
        self._step_share[0] = min(max(least_share, _SETTLING / max(counts.min(), 1)), 1.0)
        if self._is_slow:  # the answers from before the model had settled must fade
            kept = min(kept, 1 - REVIEW_EVENTS / max(learned, REVIEW_EVENTS))
        self._platt.fade(kept)
        if self._is_steady and learned % _AVERAGING_EVENTS == 0:
            self._take_snapshot(events, event, memory=_AVERAGED_EVENTS)
        elif is_due and not self._is_steady:
            self._take_snapshot(events, event, memory=1)

    def _take_snapshot(self, events: Encoded, event: int, memory: int) -> None:
        """Bring the snapshot up to date. Its tables become averages over the last `memory` events."""
        self._ticks[_SNAPSHOT_AT] = self._ticks[_LEARNED]
        self._scale[:] = events.numbers.means[event], events.numbers.deviations[event]
        for old, new in zip(self.snapshot.state.values(), self.model.state.values(), strict=True):
            if isinstance(new, Table):
                rows = new.changed_since(old.clock[0])
                kept = np.maximum(1 - (new.stamps[rows] - old.stamps[rows]) / memory, 0).astype(np.float32)
                old.rows[rows] = new.rows[rows] + kept[:, None] * (old.rows[rows] - new.rows[rows])
                old.stamps[rows], old.clock[:] = new.stamps[rows], new.clock
            else:
                old[...] = new

    def _in_snapshot_scale(self, events: Encoded) -> Encoded:
        if self.layout.scaling != "standard":
            return events
        means, deviations = self._scale
        z = ((events.numbers.raw - means) / np.where(deviations > 0, deviations, np.inf)).clip(-FARTHEST, FARTHEST)
        return events._replace(numbers=events.numbers._replace(z=z))

    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        if horizon == "far" and self._is_steady:
            chances = self.snapshot.predict(self._in_snapshot_scale(events), horizon)
        else:
            chances = self.model.predict(events, horizon)
        if self._is_slow or (horizon == "far" and self._ticks[_SNAPSHOT_AT]):
            return self._calibrate(chances, Targets.none(*chances.shape))
        return chances

    def reserve_classes(self, count: int) -> None:
        self.model.reserve_classes(count)
        self.snapshot.reserve_classes(count)

    def anneal(self, share: float) -> None:
        self._annealing = share

    def describe(self, context: DescribeContext) -> dict[str, Any]:
        return self.model.describe(context)

    def inherit(self, old: Self, change: LayoutChange) -> bool:
        if not (self.model.inherit(old.model, change) and self.snapshot.inherit(old.snapshot, change)):
            return False
        self._own_state.carry_over(old.state)
        self._platt.mark_unseen(change.added_classes)
        return True

    def upgrade_state(self, arrays: dict[str, Array], version: int) -> dict[str, Array]:
        """Let the wrapped kind upgrade the arrays of the snapshot, and then those of the model."""
        arrays = dict(arrays)
        upgraded = {name: arrays.pop(name) for name in self._own_state}
        for prefix in (_SNAPSHOT_PREFIX, ""):
            part = {name.removeprefix(prefix): arrays.pop(name) for name in list(arrays) if name.startswith(prefix)}
            upgraded |= {prefix + name: array for name, array in self.model.upgrade_state(part, version).items()}
        return upgraded
