"""Metrics over a model's latest events."""

import threading
from collections.abc import Callable

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.metrics.scorecard import Scorecard


class RollingWindow:
    """Holds the last `size` judged rows. One thread may add while another reads."""

    def __init__(self, new_scorecard: Callable[[int], Scorecard], size: int) -> None:
        """`new_scorecard` is a task's `scorecard` method."""
        self.added = 0
        self._new_scorecard, self._rows, self._lock = new_scorecard, np.empty((size, 3)), threading.Lock()

    def add(self, rows: Array) -> None:
        size = len(self._rows)
        with self._lock:
            self.added += len(rows)
            kept = rows[-size:]
            self._rows[np.arange(self.added - len(kept), self.added) % size] = kept

    def scorecard(self, latest: int | None = None) -> Scorecard:
        """Score the whole window, or no more than its `latest` events."""
        size = len(self._rows)
        with self._lock:
            rows = self._rows.take(np.arange(max(self.added - min(latest or size, size), 0), self.added) % size, axis=0)
        scorecard = self._new_scorecard(size)
        scorecard.add(rows)
        return scorecard

    def metrics(self, latest: int | None = None) -> dict[str, float]:
        return self.scorecard(latest).rolling_metrics()
