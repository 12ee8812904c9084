"""Any number of classes, which may first appear in the middle of a stream."""

import re
from collections.abc import Sequence
from functools import lru_cache
from operator import getitem
from typing import Any

import numpy as np

from stream_learner.config.base import ClassName
from stream_learner.config.label import TaskSettings
from stream_learner.core.jit import Array
from stream_learner.metrics.scorecard import EXACT_SCORES, ClassScorecard, Scorecard
from stream_learner.tasks.base import MULTICLASS, AnswerColumns, Classification, log_losses
from stream_learner.tasks.labels import ClassLabels, Labels, class_key, class_names


class Multiclass(Classification):
    """The likeliest class is predicted, and its probability is the score."""

    name, link, headline = "multiclass", MULTICLASS, ("accuracy", "accuracy")

    def __init__(self, settings: TaskSettings) -> None:
        super().__init__(settings)
        self.max_classes = settings.max_classes
        self.expected_label = f"one of the first {self.max_classes} classes (label.max_classes)"

    def labels(self) -> Labels:
        """Make a reader. Unless the declared classes are numbers, "NA" is a class, as North America is."""
        keys = [str(class_key(name)) for name in self._declared]
        are_numbers = bool(keys) and all(re.fullmatch(r"-?[0-9]+", key) for key in keys)
        return ClassLabels(self._declared, self.max_classes, is_na_a_class=not are_numbers)

    def choices(self, rows: Array) -> Array:
        return rows.argmax(axis=1)

    def scores(self, rows: Array) -> Array:
        return rows.max(axis=1)

    def scored_classes(self, rows: Array) -> Array:
        return self.choices(rows)

    def answers(self, rows: Array, classes: list[ClassName], known: Array) -> AnswerColumns:
        counts, choices, chances = known.tolist(), self.choices(rows).tolist(), rows.tolist()
        names = _names(*classes)
        names_known = [names if count == len(names) else names[:count] for count in counts]
        predictions = [classes[choice] if count else None for choice, count in zip(choices, counts, strict=True)]
        return predictions, list(map(getitem, chances, choices)), list(map(dict, map(zip, names_known, chances)))

    def rows_of(self, answers: Sequence[Any], class_names: list[str]) -> Array:
        names = class_names or [""]
        rows = [
            [answer.scores.get(name, 0.0) for name in names] if answer and answer.scores else [np.nan] * len(names)
            for answer in answers
        ]
        return np.array(rows).reshape(len(answers), len(names))

    def _judge(self, rows: Array, targets: Array) -> Array:
        """Take the true class's probability as the score. The choice is -1 before any class is known."""
        choices = np.where(self.scores(rows) > 0, self.choices(rows), -1)
        padded = np.pad(rows, ((0, 0), (0, 1)))  # a class that the model did not know had no chance
        chances = padded[np.arange(len(targets)), np.minimum(targets, rows.shape[1]).astype(np.int64)]
        return np.column_stack([chances, targets, choices])

    def losses(self, judged: Array) -> Array:
        return log_losses(judged[:, 0])

    def scorecard(self, exact_scores: int = EXACT_SCORES) -> Scorecard:
        return ClassScorecard(self.loss_name, self.losses)

    def drift_values(self, rows: Array, random: np.random.Generator) -> Array:
        return self.choices(rows).astype(np.uint64)


@lru_cache(maxsize=8, typed=True)  # for single events, whose records would otherwise cost twice as much
def _names(*classes: ClassName) -> list[str]:
    return class_names(list(classes))
