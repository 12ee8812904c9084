"""Metrics over a model's latest events."""

import threading

import numpy as np

from stream_learner.jit import Array
from stream_learner.metrics.scorecard import Scorecard


class Window:
    """Holds the last `size` rows of `judged`. One thread may add while another reads."""

    def __init__(self, task: str, size: int) -> None:
        self.task = task
        self.added = 0
        self._rows = np.empty((size, 3))
        self._lock = threading.Lock()

    def add(self, rows: Array) -> None:
        size = len(self._rows)
        with self._lock:
            self.added += len(rows)
            kept = rows[-size:]
            self._rows[np.arange(self.added - len(kept), self.added) % size] = kept

    def metrics(self) -> dict[str, float]:
        with self._lock:
            rows = self._rows[: self.added].copy()
        scorecard = Scorecard(self.task, exact_scores=len(self._rows))
        scorecard.add(rows)
        return scorecard.metrics() | {"events": len(rows)} if len(rows) else {}
