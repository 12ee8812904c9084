"""All the metrics of one model over any number of events, in bounded memory."""

import math
from typing import Any

import numpy as np

from stream_learner.jit import Array
from stream_learner.metrics.measures import LOSSES, Ranking, losses, precision_recall_f

_LOGIT_STEP, _LARGEST_LOGIT = 2.0**-10, 40
THRESHOLDS = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])


def _coarse_places(scores: Array) -> Array:
    with np.errstate(divide="ignore"):
        logits = np.log(scores / (1 - scores)).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
    return ((logits + _LARGEST_LOGIT) / _LOGIT_STEP).astype(np.int64)


class Scorecard:
    """Exact, except that past `exact_scores` distinct scores, those within 0.001 in log-odds are ranked as ties."""

    def __init__(self, task: str, exact_scores: int = 1 << 18) -> None:
        self.task, self.events, self._exact_scores = task, 0, exact_scores
        self._loss = self._absolute_error = 0.0
        self._means, self._moments = np.zeros(2), np.zeros((2, 2))  # of score and truth
        self.confusion = np.zeros((2, 3), np.int64)  # [truth, choice + 1]; the first column is for no choice
        self._rankings: list[Ranking] = []
        self._histogram: Array | None = None  # [negatives and positives, coarse scores], past the exact ones

    def add(self, rows: Array) -> None:
        """Takes the rows of `judged`."""
        if not len(rows):
            return
        scores, truths, choices = rows.T
        self._loss += float(losses(self.task, rows).sum())
        self._add_moments(np.array([scores, truths]))
        if self.task == "regression":
            self._absolute_error += float(np.abs(scores - truths).sum())
        elif self.task != "clustering":
            if (added := int(max(truths.max(), choices.max())) + 1 - len(self.confusion)) > 0:
                self.confusion = np.pad(self.confusion, (0, added))
            np.add.at(self.confusion.ravel(), (truths * self.confusion.shape[1] + choices + 1).astype(np.int64), 1)
        if self.task == "binary":
            self._rank(Ranking(scores, 1 - truths, truths))

    def _rank(self, part: Ranking) -> None:
        if self._histogram is not None:
            places = _coarse_places(part.scores)
            np.add.at(self._histogram[0], places, part.negatives)
            np.add.at(self._histogram[1], places, part.positives)
            return
        self._rankings.append(part)
        if sum(len(part.scores) for part in self._rankings) > 1.25 * self._exact_scores or len(self._rankings) > 1000:
            self._merge()

    def _merge(self) -> None:
        if self._rankings:
            self._rankings = [Ranking.of(*map(np.concatenate, zip(*self._rankings, strict=True)))]
            if len(self._rankings[0].scores) > self._exact_scores:
                self._histogram = np.zeros((2, int(2 * _LARGEST_LOGIT / _LOGIT_STEP) + 1))
                self._rank(self._rankings.pop())

    def _add_moments(self, pairs: Array) -> None:
        means, before = pairs.mean(axis=1), self.events
        centred, shift, self.events = pairs - means[:, None], means - self._means, before + pairs.shape[1]
        self._moments += np.einsum("ji,ki->jk", centred, centred) + np.outer(shift, shift) * (
            before * pairs.shape[1] / self.events
        )
        self._means += shift * (pairs.shape[1] / self.events)

    @property
    def ranking(self) -> Ranking:
        self._merge()
        if self._histogram is None:
            return self._rankings[0]
        places = np.flatnonzero(self._histogram.any(axis=0))
        return Ranking.of(1 / (1 + np.exp(_LARGEST_LOGIT - (places + 0.5) * _LOGIT_STEP)), *self._histogram[:, places])

    @property
    def loss(self) -> float:
        return self._loss / self.events if self.events else math.nan

    def metrics(self, beta: float = 1) -> dict[str, float]:
        """A metric that is undefined, such as AUC with one class, is left out."""
        if not self.events:
            return {}
        metrics = {LOSSES[self.task]: self.loss}
        if self.task == "clustering":
            return metrics | {"sum_of_squares": self._loss}
        metrics |= self._errors() if self.task == "regression" else self._choices(beta)
        if self.task == "binary" and (ranking := self.ranking).has_both_classes:
            metrics = {"auc": ranking.auc, "pr_auc": ranking.pr_auc} | metrics
        if self.task != "multiclass" and self._means[1]:
            metrics["predicted_over_actual"] = float(self._means[0] / self._means[1])
        return metrics

    def _errors(self) -> dict[str, float]:
        (of_scores, shared), (_, of_truths) = self._moments.tolist()
        metrics = {"rmse": math.sqrt(self.loss), "mae": self._absolute_error / self.events}
        if of_truths:
            metrics["r_squared"] = 1 - self._loss / of_truths
        if of_truths and of_scores:
            metrics["correlation"] = shared / math.sqrt(of_scores) / math.sqrt(of_truths)
        return metrics

    def _choices(self, beta: float) -> dict[str, float]:
        """Of the positive class, or the mean over the classes that occur."""
        hits, chosen, actual = self.confusion.diagonal(1), self.confusion.sum(axis=0)[1:], self.confusion.sum(axis=1)
        counted = [1] if self.task == "binary" else chosen + actual > 0
        found = zip(("precision", "recall", "f_beta"), precision_recall_f(hits, chosen, actual, beta), strict=True)
        return {"accuracy": int(hits.sum()) / self.events} | {
            name: float(values[counted].mean()) for name, values in found
        }

    def tables(self, classes: list[str], beta: float = 1) -> dict[str, Any]:
        """The confusion matrix by true and then chosen class, and for a binary task more."""
        if not self.events or self.task not in ("binary", "multiclass"):
            return {}
        counts = np.pad(self.confusion[:, 1:], (0, max(len(classes) - len(self.confusion), 0))).tolist()
        tables: dict[str, Any] = {
            "confusion": {
                name: dict(zip(classes, row, strict=False)) for name, row in zip(classes, counts, strict=False)
            }
        }
        if self.task == "binary":
            ranking = self.ranking
            tables["thresholds"] = _rows(
                "threshold precision recall f_beta", THRESHOLDS, *ranking.at_thresholds(THRESHOLDS, beta)
            )
            tables["calibration"] = _rows("events mean_score rate", *ranking.calibration())
        return tables


def _rows(names: str, *columns: Array) -> list[dict[str, float]]:
    return [dict(zip(names.split(), row, strict=True)) for row in np.column_stack(columns).tolist()]
