"""Predicting a number."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec import UNSET

from stream_learner.config.base import ClassName
from stream_learner.config.label import TaskSettings
from stream_learner.core.jit import Array
from stream_learner.events.values import LARGEST_NUMBER, as_number
from stream_learner.metrics.scorecard import EXACT_SCORES, Scorecard
from stream_learner.tasks.base import ABSENT, AnswerColumns, Task, numbers_in
from stream_learner.tasks.labels import Labels

_PLAIN_NUMBERS = {float, int, type(None)}


class Regression(Task):
    """A row holds the predicted value, and the loss is the squared error."""

    name, loss_name, headline, default_kind = "regression", "mse", ("rmse", "RMSE"), "linear"
    expected_label = "a number"

    def __init__(self, settings: TaskSettings) -> None:
        self._settings = settings

    def check(self) -> None:
        if self._settings.classes:
            raise ValueError("regression has no classes")

    def labels(self) -> Labels:
        return _NumberLabels()

    def spell(self, targets: list[float], classes: list[ClassName]) -> list[Any]:
        return [target if math.isfinite(target) else UNSET for target in targets]

    def choices(self, rows: Array) -> Array:
        return rows[:, 0]

    def answers(self, rows: Array, classes: list[ClassName], known: Array) -> AnswerColumns:
        return rows[:, 0].tolist(), ABSENT, ABSENT

    def rows_of(self, answers: Sequence[Any], class_names: list[str]) -> Array:
        return numbers_in(answers, "prediction")[:, None]

    def losses(self, judged: Array) -> Array:
        return np.square(judged[:, 0] - judged[:, 1])

    def scorecard(self, exact_scores: int = EXACT_SCORES) -> Scorecard:
        return _RegressionScorecard(self.loss_name, self.losses)


class _NumberLabels(Labels):
    def _read_all(self, labels: list[Any], add_classes: bool) -> Array:
        if set(map(type, labels)) <= _PLAIN_NUMBERS:
            with suppress(OverflowError):
                numbers = np.array(labels, np.float64)
                return np.where(np.isfinite(numbers), numbers.clip(-LARGEST_NUMBER, LARGEST_NUMBER), np.nan)
        return super()._read_all(labels, add_classes)

    def _target(self, label: Any, add_classes: bool) -> float:
        if (number := as_number(label)) is None or not math.isfinite(number):
            return math.nan
        return min(max(number, -LARGEST_NUMBER), LARGEST_NUMBER)


class _RegressionScorecard(Scorecard):
    _absolute_error = 0.0

    def _add(self, rows: Array) -> None:
        super()._add(rows)
        self._absolute_error += float(np.abs(rows[:, 0] - rows[:, 1]).sum())

    def _metrics(self, beta: float) -> dict[str, float]:
        (of_scores, shared), (_, of_truths) = self._moments.tolist()
        metrics = super()._metrics(beta) | {"rmse": math.sqrt(self.loss), "mae": self._absolute_error / self.events}
        if of_truths:
            metrics["r_squared"] = 1 - self._total_loss / of_truths
        if of_truths and of_scores:
            metrics["correlation"] = shared / math.sqrt(of_scores) / math.sqrt(of_truths)
        return metrics | self._predicted_over_actual()
