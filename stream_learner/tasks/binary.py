"""Two classes, of which the second is the positive one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_learner.config.base import ClassName
from stream_learner.config.label import TaskSettings
from stream_learner.core.jit import Array
from stream_learner.metrics.ranking import Ranking, ScoreCounts
from stream_learner.metrics.scorecard import EXACT_SCORES, ClassScorecard
from stream_learner.tasks.base import ABSENT, BINARY, AnswerColumns, Classification, Task, log_losses, numbers_in
from stream_learner.tasks.labels import ClassLabels, Labels

THRESHOLDS = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])
_PRIOR_EVENTS = 5  # the prior fades out over as many events as should hold so many of the rarer class


class Binary(Classification):
    """The score is the positive class's probability, and that class is predicted above `label.threshold`."""

    name, link, headline, max_classes = "binary", BINARY, ("auc", "AUC"), 2

    def __init__(self, settings: TaskSettings) -> None:
        super().__init__(settings)
        self._threshold, self._prior = settings.threshold, settings.prior or 0.0
        self._prior_span = _PRIOR_EVENTS / min(self._prior, 1 - self._prior) if self._prior else 0
        usual = "true/false, yes/no or 1/0 (set label.classes)"
        self.expected_label = f"one of {list(self._declared)}" if self._declared else usual

    def check(self) -> None:
        if len(self._declared) > 2:
            raise ValueError("a binary task has two classes, negative first; for more, set task: multiclass")
        super().check()

    def labels(self) -> Labels:
        return ClassLabels(self._declared or (False, True), 2, is_na_a_class="NA" in self._declared)

    def choices(self, rows: Array) -> Array:
        return (rows[:, 1] > self._threshold).astype(np.int64)

    def scored_classes(self, rows: Array) -> Array:
        return np.ones(len(rows), np.int64)

    def answers(self, rows: Array, classes: list[ClassName], known: Array) -> AnswerColumns:
        scores, threshold = rows[:, 1].tolist(), self._threshold
        return [classes[score > threshold] for score in scores], scores, ABSENT

    def rows_of(self, answers: Sequence[Any], class_names: list[str]) -> Array:
        scores = numbers_in(answers, "score")
        return np.column_stack([1 - scores, scores])

    def uses_prior(self, events_learned: int) -> bool:
        return events_learned < self._prior_span

    def apply_prior(self, rows: Array, events_learned: int, is_learned: Array) -> None:
        if self.uses_prior(events_learned):
            trust = np.minimum((events_learned + np.cumsum(is_learned) - is_learned) / self._prior_span, 1)[:, None]
            rows[:] = trust * rows + (1 - trust) * [1 - self._prior, self._prior]

    def losses(self, judged: Array) -> Array:
        scores, truths, _ = judged.T
        return log_losses(np.where(truths, scores, 1 - scores))

    def scorecard(self, exact_scores: int = EXACT_SCORES) -> "BinaryScorecard":
        return BinaryScorecard(self, exact_scores)

    def drift_values(self, rows: Array, random: np.random.Generator) -> Array:
        """Blur the log-odds, or scores that lie close together would shift with every version."""
        scores = self.scores(rows).clip(1e-4, 1 - 1e-4)
        return np.log(scores / (1 - scores)) + random.normal(size=len(scores))


class BinaryScorecard(ClassScorecard):
    """Adds AUC and calibration. Precision, recall and F are those of the positive class."""

    def __init__(self, task: Task, exact_scores: int) -> None:
        super().__init__(task.loss_name, task.losses)
        self._scores = ScoreCounts(exact_scores)

    @property
    def ranking(self) -> Ranking:
        return self._scores.ranking()

    def rolling_metrics(self) -> dict[str, float]:
        if not self.events:
            return {}
        events, scores, rates = self.ranking.calibration()
        return super().rolling_metrics() | {"calibration_error": float(events @ np.abs(scores - rates)) / self.events}

    def tables(self, classes: list[str], beta: float = 1) -> dict[str, Any]:
        if not self.events:
            return {}
        ranking = self.ranking
        thresholds = _table("threshold precision recall f_beta", THRESHOLDS, *ranking.at_thresholds(THRESHOLDS, beta))
        calibration = _table("events mean_score rate", *ranking.calibration())
        return super().tables(classes) | {"thresholds": thresholds, "calibration": calibration}

    def _add(self, rows: Array) -> None:
        super()._add(rows)
        self._scores.add(Ranking(rows[:, 0], 1 - rows[:, 1], rows[:, 1]))

    def _metrics(self, beta: float) -> dict[str, float]:
        ranking = self.ranking
        areas = {"auc": ranking.auc, "pr_auc": ranking.pr_auc} if ranking.has_both_classes else {}
        return areas | super()._metrics(beta) | self._predicted_over_actual()

    def _averaged_classes(self, occurs: Array) -> Array:
        return np.array([1])


def _table(names: str, *columns: Array) -> list[dict[str, float]]:
    return [dict(zip(names.split(), row, strict=True)) for row in np.column_stack(columns).tolist()]
