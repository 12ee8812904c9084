"""Served probabilities, around a classifier that has one answer for all horizons.

On a drifting stream, a model that follows closely is sure of itself with good reason, but not for long. So a copy
of it and of the scale is frozen now and then, and the calibration of `far` is fitted on that copy's answers.

On a steady stream, the latest steps are only noise. The copy is then a running average, which answers `far` itself.

Where one of two classes is rare, the model's steps shrink as it settles. Otherwise each event of that class would
jolt all scores, and every version would serve another mean. A model this slow needs no copy: one calibration is
fitted on its own answers, for all horizons, and a change shows as a loss above that of the base rate.
"""

from typing import Any, Self

import numpy as np

from stream_learner.core.jit import Array, kernel
from stream_learner.core.state import State, Table
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.features.scaling import FARTHEST
from stream_learner.learners.base import Horizon, Learner, Legend
from stream_learner.learners.common import changes
from stream_learner.learners.common.changes import REVIEW_EVENTS
from stream_learner.learners.common.platt import PlattScaling
from stream_learner.learners.common.rarity import rarity_factor
from stream_learner.learners.inheritance import Overlap, copy_arrays
from stream_learner.tasks.base import BINARY, MULTICLASS
from stream_learner.tasks.labels import Targets

_STRETCH, _ALL_AUDITED = 2000, 64_000  # past that many events, the copy answers one stretch in four, to save time
_SETTLING = 2.0  # events of the rarer class; steps shrink in proportion to those after them
_AFTER_CHANGE = 8.0  # such events; a change sets their count back to this
_SLOW_PACE = 0.2  # below this share of its steps, a model is slow
_AVERAGING_EVENTS, _AVERAGED_EVENTS = 4000, 16_000  # between two updates of the average, and its memory
_LEAST_CHANCE = 1e-9
_LEARNED, _FROZEN_AT = range(2)


@kernel
def _note_losses(detector: Array, far: Array, fresh: Array, targets: Targets) -> None:
    for event, target in enumerate(targets.values):
        if target < targets.classes[event]:
            changes.note_far(detector, changes.loss(MULTICLASS, far[event], target, 0.0), targets.weights[event])
            changes.note_fresh(detector, changes.loss(MULTICLASS, fresh[event], target, 0.0), targets.weights[event])


@kernel
def _count_classes(counts: Array, masses: Array, targets: Targets) -> None:
    for event, target in enumerate(targets.values):
        if target < len(counts):
            counts[int(target)] += 1
            masses[int(target)] += targets.weights[event]


@kernel
def _review(detector: Array, masses: Array, tick: int, frozen_at: int) -> tuple[bool, float, float]:
    """Whether a new copy is due, the share of its evidence that the calibration keeps, and the rarer class's pace."""
    has_changed, pace = changes.review(detector, tick), rarity_factor(masses[0], masses[1])
    is_due = has_changed or changes.snapshot_is_due(detector, tick, frozen_at)
    return is_due, 0.0 if has_changed else changes.kept_share(detector, tick), pace


def _calibrated(calibration: PlattScaling, chances: Array, targets: Targets) -> Array:
    return calibration.probabilities(np.log(chances + _LEAST_CHANCE), targets)


class CalibratedClassifier(Learner):
    def __init__(self, kind: type[Learner], settings: Any, layout: Layout) -> None:
        self._model, self._frozen = kind(settings, layout), kind(settings, layout)
        self._is_standard, self._calibration = layout.scaling == "standard", PlattScaling(layout.classes, keep=1.0)
        self._counts, self._scale = np.zeros(2, np.int64), np.zeros((2, len(layout.numbers)))
        self._is_binary, self._annealing = layout.link == BINARY, 1.0
        self._changes, self._pace = changes.new_detector(), np.ones(1)  # the share of its steps that the model takes
        self._classes = np.zeros((2, 2))  # of a binary task: the count of each class, and its weight
        self._base_rates = np.zeros(2)  # at the last review

    @property
    def state(self) -> State:
        far = {f"frozen_{name}": part for name, part in self._frozen.state.items()} | self._calibration.state
        far["scale"] = self._scale
        return {**self._model.state, **{f"far/{name}": part for name, part in far.items()}, **self._review_state}

    @property
    def _review_state(self) -> State:
        rare = {"rare/pace": self._pace, "rare/classes": self._classes, "rare/base_rates": self._base_rates}
        return {"far/counts": self._counts, "far/changes": self._changes} | rare

    def learn(self, events: Encoded, targets: Targets) -> Array:
        """A batch is learned in parts that end at the reviews, so that batches do not matter."""
        learned, answers, first = np.flatnonzero(np.isfinite(targets.values)), [], 0
        for last in learned[(-self._counts[_LEARNED] - 1) % REVIEW_EVENTS :: REVIEW_EVENTS]:
            answers.append(self._learn(events, targets, first, last + 1))
            self._review(events, last)
            first = last + 1
        return np.vstack([*answers, self._learn(events, targets, first, len(targets.values))])

    def _learn(self, events: Encoded, targets: Targets, first: int, end: int) -> Array:
        events, targets = events.part(first, end), Targets(*(array[first:end] for array in targets))
        self._model.anneal(self._annealing * self._pace[0])
        answers, learned = self._model.learn(events, targets), self._counts[_LEARNED]
        if self._is_slow:
            answers = _calibrated(self._calibration, answers, targets)
            _note_losses(self._changes, answers, np.tile(self._base_rates, (end - first, 1)), targets)
        elif self._counts[_FROZEN_AT] and (learned < _ALL_AUDITED or learned // _STRETCH % 4 == 0):
            unlabelled = targets._replace(values=np.full(end - first, np.nan))
            far = _calibrated(self._calibration, self._frozen.learn(self._in_frozen_scale(events), unlabelled), targets)
            _note_losses(self._changes, far, answers, targets)
        if self._is_binary:
            _count_classes(self._classes[0], self._classes[1], targets)
        self._counts[_LEARNED] += np.count_nonzero(np.isfinite(targets.values))
        return answers

    @property
    def _is_slow(self) -> bool:
        return self._is_binary and bool(self._pace[0] < _SLOW_PACE)

    @property
    def _is_steady(self) -> bool:
        return not self._is_slow and changes.is_steady(self._changes, self._counts[_FROZEN_AT])

    def _review(self, events: Encoded, event: int) -> None:
        counts, masses = self._classes
        is_due, kept, rarity = _review(self._changes, masses, *self._counts)
        if not kept:
            counts[:] = np.minimum(counts, _AFTER_CHANGE)
        self._base_rates[:] = (masses + 1) / (masses.sum() + 2)
        masses *= kept
        least_pace = (3 * rarity) ** 1.5  # 1 down to a rate of 3%, and 0.005 at one in a thousand
        self._pace[0] = min(max(least_pace, _SETTLING / max(counts.min(), 1)), 1.0)
        if self._is_slow:  # the answers from before the model had settled must fade
            kept = min(kept, 1 - REVIEW_EVENTS / max(self._counts[_LEARNED], REVIEW_EVENTS))
        self._calibration.fade(kept)
        if self._is_steady and self._counts[_LEARNED] % _AVERAGING_EVENTS == 0:
            self._freeze(events, event, _AVERAGED_EVENTS)
        elif is_due and not self._is_steady:
            self._freeze(events, event, 1)

    def _freeze(self, events: Encoded, event: int, memory: int) -> None:
        """Bring the copy up to date, as an average over `memory` events."""
        self._counts[_FROZEN_AT] = self._counts[_LEARNED]
        self._scale[:] = events.numbers.means[event], events.numbers.deviations[event]
        for copy, part in zip(self._frozen.state.values(), self._model.state.values(), strict=True):
            if isinstance(copy, Table) and isinstance(part, Table):
                rows = part.changed_since(copy.clock[0])
                kept = np.maximum(1 - (part.stamps[rows] - copy.stamps[rows]) / memory, 0)[:, None]
                lag = kept.astype(np.float32) * (copy.rows[rows] - part.rows[rows])
                copy.copy_rows(rows, part, rows)
                copy.rows[rows] += lag
            else:
                copy[...] = part  # type: ignore[index]

    def _in_frozen_scale(self, events: Encoded) -> Encoded:
        if not self._is_standard:
            return events
        means, deviations = self._scale
        z = ((events.numbers.raw - means) / np.where(deviations > 0, deviations, np.inf)).clip(-FARTHEST, FARTHEST)
        return events._replace(numbers=events.numbers._replace(z=z))

    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        if horizon == "far" and self._is_steady:
            chances = self._frozen.predict(self._in_frozen_scale(events), horizon)
        else:
            chances = self._model.predict(events, horizon)
        if self._is_slow or (horizon == "far" and self._counts[_FROZEN_AT]):
            return _calibrated(self._calibration, chances, Targets.none(*chances.shape))
        return chances

    def reserve_classes(self, count: int) -> None:
        self._model.reserve_classes(count)
        self._frozen.reserve_classes(count)

    def anneal(self, share: float) -> None:
        self._annealing = share

    def describe(self, legend: Legend) -> dict[str, Any]:
        return self._model.describe(legend)

    def inherit(self, old: Self, overlap: Overlap) -> bool:
        if not (self._model.inherit(old._model, overlap) and self._frozen.inherit(old._frozen, overlap)):
            return False
        self._scale[:, overlap.numbers[0]] = old._scale[:, overlap.numbers[1]]
        self._calibration.inherit(old._calibration, overlap)
        copy_arrays(self._review_state, old._review_state)
        return True
