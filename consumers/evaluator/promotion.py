"""The rule that promotes a challenger, from the served losses of all models on the same events."""

import math
import time

import numpy as np

from stream_learner.config.service import Promotion
from stream_learner.core.jit import Array
from stream_learner.store.overrides import Overrides

_STANDARD_ERRORS = 3


class ChallengerTest:
    """A paired test of losses. A challenger must win several windows in a row, by the margin and beyond chance."""

    def __init__(self, models: list[str], rule: Promotion, window: int) -> None:
        self._models, self._rule, self._window = models, rule, window
        self._wins = np.zeros((len(models), len(models)), np.int64)  # in a row, [of this model, over that one]
        self._means = np.zeros(len(models))  # of the last whole window
        self._start_window()

    def add(self, losses: Array) -> None:
        """Take losses, as [events, models]."""
        self._events += len(losses)
        self._sums += losses.sum(axis=0)
        self._products += losses.T @ losses
        if self._events >= self._window:
            self._close_window()

    @property
    def has_leader(self) -> bool:
        return bool(self._wins.max() >= self._rule.windows)

    def winner(self, overrides: Overrides) -> str | None:
        """Return the challenger to promote now, if any."""
        if overrides.pin or time.time() < overrides.promoted_at + self._rule.hold_seconds:
            return None
        champion = self._models.index(overrides.promoted) if overrides.promoted in self._models else 0
        ahead = np.flatnonzero(self._wins[:, champion] >= self._rule.windows)
        return self._models[ahead[self._means[ahead].argmin()]] if len(ahead) else None

    def start_over(self) -> None:
        self._wins[:] = 0

    def _start_window(self) -> None:
        self._events, self._sums, self._products = 0, np.zeros(len(self._models)), np.zeros(self._wins.shape)

    def _close_window(self) -> None:
        means = self._means = self._sums / self._events
        covariances = self._products / self._events - np.outer(means, means)
        variances = np.add.outer(covariances.diagonal(), covariances.diagonal()) - 2 * covariances  # of differences
        chance = _STANDARD_ERRORS * np.sqrt(np.maximum(variances, 0)) / math.sqrt(self._events)
        gains = means - means[:, None]
        self._wins = np.where(gains > np.maximum(self._rule.margin * means, chance), self._wins + 1, 0)
        self._start_window()
