"""How well scores rank and choose: precision, recall, AUC and calibration."""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.jit import Array

_LOGIT_STEP, _LARGEST_LOGIT = 2.0**-10, 40


def ratio(top: Array, bottom: Array) -> Array:
    """Divide, with zero where there is nothing to divide by, as in scikit-learn."""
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
        """The area under the ROC curve. Ties count half."""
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
        """Return precision, recall and F at each threshold."""
        above = np.searchsorted(-self.scores, -thresholds)
        hits = np.r_[0, np.cumsum(self.positives)][above]
        chosen = np.r_[0, np.cumsum(self.positives + self.negatives)][above]
        return precision_recall_f(hits, chosen, self.positives.sum(), beta)

    def calibration(self, bins: int = 10) -> tuple[Array, Array, Array]:
        """Return the events, mean score and true rate in each bin that has events. The bins hold about as many each."""
        scores, negatives, positives = (column[::-1] for column in self)
        counts = negatives + positives
        in_bin = ((np.cumsum(counts) - counts) * bins // counts.sum()).astype(np.int64)
        events, predicted, actual = (np.bincount(in_bin, weights) for weights in (counts, counts * scores, positives))
        return events[events > 0], ratio(predicted, events)[events > 0], ratio(actual, events)[events > 0]


class ScoreCounts:
    """Builds a `Ranking` of any number of events in bounded memory.

    It is exact up to `exact_scores` distinct scores. Past that, those within 0.001 in log-odds are ranked as ties.
    """

    def __init__(self, exact_scores: int) -> None:
        self._exact_scores = exact_scores
        self._parts: list[Ranking] = []
        self._histogram: Array | None = None  # [negatives and positives, coarse scores]

    def add(self, part: Ranking) -> None:
        """Take scores in any order."""
        if self._histogram is not None:
            with np.errstate(divide="ignore"):
                logits = np.log(part.scores / (1 - part.scores)).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
            bins = ((logits + _LARGEST_LOGIT) / _LOGIT_STEP).astype(np.int64)
            np.add.at(self._histogram[0], bins, part.negatives)
            np.add.at(self._histogram[1], bins, part.positives)
            return
        self._parts.append(part)
        if sum(len(part.scores) for part in self._parts) > 1.25 * self._exact_scores or len(self._parts) > 1000:
            self._merge()

    def ranking(self) -> Ranking:
        self._merge()
        if self._histogram is None:
            return self._parts[0]
        bins = np.flatnonzero(self._histogram.any(axis=0))
        return Ranking.of(1 / (1 + np.exp(_LARGEST_LOGIT - (bins + 0.5) * _LOGIT_STEP)), *self._histogram[:, bins])

    def _merge(self) -> None:
        if self._parts:
            self._parts = [Ranking.of(*map(np.concatenate, zip(*self._parts, strict=True)))]
            if len(self._parts[0].scores) > self._exact_scores:
                self._histogram = np.zeros((2, int(2 * _LARGEST_LOGIT / _LOGIT_STEP) + 1))
                self.add(self._parts.pop())
