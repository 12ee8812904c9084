"""A model's metrics over any number of events, in bounded memory. Each task chooses or extends a scorecard.

Metrics start from *judged rows*: a score, a truth and a choice for each event, as `Task.judge` makes them.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.metrics.ranking import precision_recall_f

EXACT_SCORES = 1 << 18


class Scorecard:
    """The mean loss, and the means and co-moments of scores and truths."""

    def __init__(self, loss_name: str, losses: Callable[[Array], Array]) -> None:
        self.loss_name, self._losses = loss_name, losses
        self.events, self._total_loss = 0, 0.0
        self._means, self._moments = np.zeros(2), np.zeros((2, 2))

    def add(self, rows: Array) -> None:
        """Take judged rows."""
        if len(rows):
            self._add(rows)

    def metrics(self, beta: float = 1) -> dict[str, float]:
        """Return the metrics by name. One that is undefined, such as AUC with one class, is left out."""
        return self._metrics(beta) if self.events else {}

    def rolling_metrics(self) -> dict[str, float]:
        """Return the metrics that the service reports for a window of events."""
        return self.metrics() | {"events": self.events} if self.events else {}

    def tables(self, classes: list[str], beta: float = 1) -> dict[str, Any]:
        """Return the figures that are more than one number, such as a confusion matrix."""
        return {}

    def cluster_shares(self) -> dict[int, float]:
        """Return each cluster's share of the events, where there are clusters."""
        return {}

    @property
    def loss(self) -> float:
        return self._total_loss / self.events if self.events else math.nan

    def _add(self, rows: Array) -> None:
        self._total_loss += float(self._losses(rows).sum())
        pairs, share = np.array([rows[:, 0], rows[:, 1]]), len(rows) / (self.events + len(rows))
        means = pairs.mean(axis=1)
        centred, shift = pairs - means[:, None], means - self._means
        self._moments += np.einsum("ji,ki->jk", centred, centred) + np.outer(shift, shift) * (self.events * share)
        self._means += shift * share
        self.events += len(rows)

    def _metrics(self, beta: float) -> dict[str, float]:
        return {self.loss_name: self.loss}

    def _predicted_over_actual(self) -> dict[str, float]:
        return {"predicted_over_actual": float(self._means[0] / self._means[1])} if self._means[1] else {}


class ClassScorecard(Scorecard):
    """Adds the confusion matrix, and accuracy, precision, recall and F averaged over the classes that occur."""

    def __init__(self, loss_name: str, losses: Callable[[Array], Array]) -> None:
        super().__init__(loss_name, losses)
        self.confusion = np.zeros((2, 3), np.int64)  # [truth, choice + 1]; the first column is for no choice

    def tables(self, classes: list[str], beta: float = 1) -> dict[str, Any]:
        counts = np.pad(self.confusion[:, 1:], (0, max(len(classes) - len(self.confusion), 0))).tolist()
        by_choice = (dict(zip(classes, row, strict=False)) for row in counts)
        return {"confusion": dict(zip(classes, by_choice, strict=False))} if self.events else {}

    def _add(self, rows: Array) -> None:
        super()._add(rows)
        _, truths, choices = rows.T
        if (added := int(max(truths.max(), choices.max())) + 1 - len(self.confusion)) > 0:
            self.confusion = np.pad(self.confusion, (0, added))
        np.add.at(self.confusion.ravel(), (truths * self.confusion.shape[1] + choices + 1).astype(np.int64), 1)

    def _metrics(self, beta: float) -> dict[str, float]:
        hits, chosen, actual = self.confusion.diagonal(1), self.confusion.sum(axis=0)[1:], self.confusion.sum(axis=1)
        averaged = self._averaged_classes(chosen + actual > 0)
        by_class = zip(("precision", "recall", "f_beta"), precision_recall_f(hits, chosen, actual, beta), strict=True)
        means = {name: float(values[averaged].mean()) for name, values in by_class}
        return super()._metrics(beta) | {"accuracy": int(hits.sum()) / self.events} | means

    def _averaged_classes(self, occurs: Array) -> Array:
        """Choose the classes over which precision, recall and F are averaged, given which of them occur."""
        return occurs
