"""Metrics of one model in bounded memory: over its latest events, or over a whole run."""

import threading
from collections import defaultdict

import numpy as np

from stream_learner.jit import Array
from stream_learner.metrics import measures

_LOGIT_RANGE, _BINS = 40.0, 1 << 17


class Window:
    """Exact metrics over the last `size` pairs. One thread may add while another reads."""

    def __init__(self, task: str, size: int, threshold: float = 0.5) -> None:
        self.task, self._threshold = task, threshold
        self.added = 0
        self._pairs = np.empty((size, 2))
        self._lock = threading.Lock()

    def add(self, pairs: Array) -> None:
        size = len(self._pairs)
        with self._lock:
            self.added += len(pairs)
            kept = pairs[-size:]
            self._pairs[np.arange(self.added - len(kept), self.added) % size] = kept

    def metrics(self) -> dict[str, float]:
        """A metric that is undefined, such as AUC with one class, is left out."""
        with self._lock:
            pairs = self._pairs[: self.added].copy()
        if not len(pairs):
            return {}
        metrics = {name: total / len(pairs) for name, total in measures.sums(self.task, pairs, self._threshold).items()}
        if self.task == "binary" and (auc := measures.auc(*pairs.T)) is not None:
            metrics["auc"] = auc
        if self.task in ("binary", "regression") and (actual := pairs[:, 1].sum()):
            metrics["predicted_over_actual"] = float(pairs[:, 0].sum() / actual)
        return metrics | {"events": len(pairs)}


class Totals:
    """Metrics over all pairs. They are exact, except that AUC ties scores within 0.0006 in log-odds."""

    def __init__(self, task: str, threshold: float = 0.5) -> None:
        self.task, self._threshold = task, threshold
        self._events = 0
        self._sums: dict[str, float] = defaultdict(float)
        self._counts = np.zeros((2, _BINS + 1), np.int64)

    def add(self, pairs: Array) -> None:
        self._events += len(pairs)
        for name, total in measures.sums(self.task, pairs, self._threshold).items():
            self._sums[name] += total
        if self.task == "binary":
            scores, labels = pairs.T
            with np.errstate(divide="ignore"):
                logits = np.clip(np.log(scores / (1 - scores)), -_LOGIT_RANGE, _LOGIT_RANGE)
            bins = (logits + _LOGIT_RANGE) * (_BINS / (2 * _LOGIT_RANGE))
            np.add.at(self._counts, (labels.astype(np.int64), bins.astype(np.int64)), 1)

    def metrics(self) -> dict[str, float]:
        metrics = {name: total / self._events for name, total in self._sums.items() if self._events}
        auc = measures.auc_of_counts(*self._counts)
        return metrics if auc is None else {"auc": auc} | metrics
