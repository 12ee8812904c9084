"""Each metric, written once. They all start from the three numbers that `judged` takes from an answer."""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.jit import Array
from stream_learner.predictions import Output

_LEAST_CHANCE = 1e-15
LOSSES = {"binary": "log_loss", "multiclass": "log_loss", "regression": "mse", "clustering": "kmeans_cost"}


def judged(output: Output, targets: Array) -> Array:
    """A row of score, truth and choice for each event with a label, or in clustering for every event.

    A multiclass score is the true class's probability. A cluster is its own truth.
    """
    if output.task == "clustering":
        return output.rows[:, [1, 0, 0]]
    if not (labelled := np.isfinite(targets)).all():
        output, targets = Output(output.task, output.rows[labelled], output.threshold), targets[labelled]
    scores, choices = output.scores, output.choices
    if output.task == "multiclass":
        rows = np.pad(output.rows, ((0, 0), (0, 1)))  # a class that the model did not know had no chance
        choices = np.where(scores > 0, choices, -1)
        scores = rows[np.arange(len(targets)), np.minimum(targets, output.rows.shape[1]).astype(np.int64)]
    return np.column_stack([scores, targets, choices])


def losses(task: str, rows: Array) -> Array:
    """Each event's part of the metric that `LOSSES` names."""
    scores, truths, _ = rows.T
    if task in ("clustering", "regression"):
        return np.square(scores - truths if task == "regression" else scores)
    chances = np.where(truths, scores, 1 - scores) if task == "binary" else scores
    return -np.log(np.maximum(chances, _LEAST_CHANCE))


def ratio(top: Array, bottom: Array) -> Array:
    """Zero where there is nothing to divide by, as in scikit-learn."""
    return np.divide(top, bottom, out=np.zeros(np.shape(top)), where=np.asarray(bottom) > 0)


def precision_recall_f(hits: Array, chosen: Array, actual: Array, beta: float) -> tuple[Array, Array, Array]:
    return ratio(hits, chosen), ratio(hits, actual), ratio((1 + beta**2) * hits, beta**2 * actual + chosen)


class Ranking(NamedTuple):
    """How many events of each class had each distinct score, from the highest down.

    >>> Ranking.of(np.array([0.1, 0.4, 0.4, 0.8]), np.array([1, 1, 0, 0]), np.array([0, 0, 1, 1])).auc
    0.875
    """

    scores: Array
    negatives: Array
    positives: Array

    @classmethod
    def of(cls, scores: Array, negatives: Array, positives: Array) -> Self:
        distinct, ranks = np.unique(scores, return_inverse=True)
        return cls(distinct[::-1], np.bincount(ranks, negatives)[::-1], np.bincount(ranks, positives)[::-1])

    @property
    def has_both_classes(self) -> bool:
        return bool(self.negatives.any() and self.positives.any())

    @property
    def auc(self) -> float:
        """Ties count half."""
        ahead = np.cumsum(self.positives) - self.positives / 2
        return float((self.negatives * ahead).sum() / (self.negatives.sum() * self.positives.sum()))

    @property
    def pr_auc(self) -> float:
        """Average precision."""
        return float((self.precisions * self.positives).sum() / self.positives.sum())

    @property
    def precisions(self) -> Array:
        return np.cumsum(self.positives) / np.cumsum(self.positives + self.negatives)

    def at_thresholds(self, thresholds: Array, beta: float) -> tuple[Array, Array, Array]:
        above = np.searchsorted(-self.scores, -thresholds)
        hits, chosen = (
            np.r_[0, np.cumsum(counts)][above] for counts in (self.positives, self.positives + self.negatives)
        )
        return precision_recall_f(hits, chosen, self.positives.sum(), beta)

    def calibration(self, bins: int = 10) -> tuple[Array, Array, Array]:
        """The events, mean score and true rate in each bin that has events. The bins hold about as many each."""
        scores, negatives, positives = (column[::-1] for column in self)
        counts = negatives + positives
        places = ((np.cumsum(counts) - counts) * bins // counts.sum()).astype(np.int64)
        events, predicted, actual = (np.bincount(places, weights) for weights in (counts, counts * scores, positives))
        return events[events > 0], ratio(predicted, events)[events > 0], ratio(actual, events)[events > 0]
