"""Probabilities for the `far` horizon, around a classifier that has one answer for all horizons.

On a drifting stream, a model that follows closely is sure of itself with good reason, but not for long. So a copy
of it and of the scale is frozen each time the stream grows by half, and a calibration is fitted on that copy's answers.
"""

from typing import Any, Self

import numpy as np

from stream_learner.events.labels import Targets
from stream_learner.features.encoder import Encoded, Layout
from stream_learner.features.scaling import CLIP
from stream_learner.jit import Array
from stream_learner.learners.base import Horizon, Learner, Legend, Pairs
from stream_learner.learners.calibration import Calibration
from stream_learner.state import State, Table

_FIRST_FREEZE = 1000  # events; before that, a copy lacks skill more than it lacks news
_STRETCH, _ALL_JUDGED = 8192, 65_536  # past that many events, the copy answers one stretch in four, to save time
_LEAST_CHANCE = 1e-9
_LEARNED, _FROZEN_AT = range(2)


class Aging(Learner):
    def __init__(self, kind: type[Learner], settings: Any, layout: Layout) -> None:
        self._model, self._frozen = kind(settings, layout), kind(settings, layout)
        self._is_standard, self._calibration = layout.scaling == "standard", Calibration(layout.classes, keep=1.0)
        self._counts, self._scale = np.zeros(2, np.int64), np.zeros((2, len(layout.numbers)))

    @property
    def state(self) -> State:
        far = {f"frozen_{name}": part for name, part in self._frozen.state.items()} | self._calibration.state
        far |= {"counts": self._counts, "scale": self._scale}
        return dict(self._model.state) | {f"far/{name}": part for name, part in far.items()}

    def learn(self, events: Encoded, targets: Targets) -> Array:
        """A batch that spans a freeze is learned twice, each time without the labels on the other side."""
        counts = self._counts[_LEARNED] + np.cumsum(np.isfinite(targets.values))
        due = max(int(self._counts[_FROZEN_AT]) * 3 // 2, _FIRST_FREEZE, int(self._counts[_LEARNED]) + 1)
        last = int(np.searchsorted(counts, due))
        if last == len(counts):
            return self._learn(events, targets, counts)
        is_before = np.arange(len(counts)) <= last
        before = self._learn(events, targets._replace(values=np.where(is_before, targets.values, np.nan)), counts)
        self._freeze(events, last)
        after = self.learn(events, targets._replace(values=np.where(is_before, np.nan, targets.values)))
        return np.where(is_before[:, None], before, after)

    def _learn(self, events: Encoded, targets: Targets, counts: Array) -> Array:
        is_judged = (counts < _ALL_JUDGED) | (counts // _STRETCH % 4 == 0)
        if self._counts[_FROZEN_AT] and is_judged.any():
            unlabelled = targets._replace(values=np.full(len(counts), np.nan))
            chances = self._frozen.learn(self._in_frozen_scale(events), unlabelled)
            self._calibrated(chances, targets._replace(values=np.where(is_judged, targets.values, np.nan)))
        self._counts[_LEARNED] += np.count_nonzero(np.isfinite(targets.values))
        return self._model.learn(events, targets)

    def _freeze(self, events: Encoded, event: int) -> None:
        self._counts[_FROZEN_AT] = self._counts[_LEARNED]
        self._scale[:] = events.numbers.means[event], events.numbers.deviations[event]
        for copy, part in zip(self._frozen.state.values(), self._model.state.values(), strict=True):
            if isinstance(copy, Table) and isinstance(part, Table):
                rows = part.changed_since(copy.clock[0])
                copy.copy_rows(rows, part, rows)
            else:
                copy[...] = part  # type: ignore[index]

    def _in_frozen_scale(self, events: Encoded) -> Encoded:
        if not self._is_standard:
            return events
        means, deviations = self._scale
        z = ((events.numbers.raw - means) / np.where(deviations > 0, deviations, np.inf)).clip(-CLIP, CLIP)
        return events._replace(numbers=events.numbers._replace(z=z))

    def _calibrated(self, chances: Array, targets: Targets) -> Array:
        return self._calibration.probabilities(np.log(chances + _LEAST_CHANCE), targets)

    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        chances = self._model.predict(events, horizon)
        if horizon != "far" or not self._counts[_FROZEN_AT]:
            return chances
        return self._calibrated(chances, Targets.none(*chances.shape))

    def reserve_classes(self, count: int) -> None:
        self._model.reserve_classes(count)
        self._frozen.reserve_classes(count)

    def cool(self, share: float) -> None:
        self._model.cool(share)

    def describe(self, legend: Legend) -> dict[str, Any]:
        return self._model.describe(legend)

    def inherit(self, old: Self, numbers: Pairs, runs: Pairs) -> bool:
        if not (self._model.inherit(old._model, numbers, runs) and self._frozen.inherit(old._frozen, numbers, runs)):
            return False
        self._counts[:], self._scale[:, numbers[0]] = old._counts, old._scale[:, numbers[1]]
        self._calibration.inherit(old._calibration)
        return True
