"""Metrics over a model's latest events."""

import threading

import numpy as np

from stream_learner.jit import Array
from stream_learner.metrics.scorecard import Scorecard

# The one metric, and its title, where there is room for no more.
HEADLINES = {
    "binary": ("auc", "AUC"),
    "multiclass": ("accuracy", "accuracy"),
    "regression": ("rmse", "RMSE"),
    "clustering": ("kmeans_cost", "k-means cost"),
}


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

    def metrics(self, latest: int | None = None) -> dict[str, float]:
        """Of the whole window, or of no more than its `latest` events."""
        if not len(rows := self._latest(latest)):
            return {}
        scorecard = Scorecard(self.task, exact_scores=len(self._rows))
        scorecard.add(rows)
        metrics = scorecard.metrics() | {"events": len(rows)}
        if self.task == "binary":
            events, scores, rates = scorecard.ranking.calibration()
            metrics["calibration_error"] = float(events @ np.abs(scores - rates)) / len(rows)
        return metrics

    def cluster_shares(self) -> dict[int, float]:
        if self.task != "clustering":
            return {}
        clusters, counts = np.unique(self._latest(None)[:, 1].astype(np.int64), return_counts=True)
        return dict(zip(clusters.tolist(), (counts / counts.sum()).tolist(), strict=True))

    def _latest(self, count: int | None) -> Array:
        with self._lock:
            size = len(self._rows)
            return self._rows.take(np.arange(max(self.added - min(count or size, size), 0), self.added) % size, axis=0)
