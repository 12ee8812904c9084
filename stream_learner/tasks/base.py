"""The contract of a task, and what the tasks with classes share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import repeat
from math import floor
from typing import Any, ClassVar, TypeAlias

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from stream_learner.config.base import ClassName, first_repeated
from stream_learner.config.label import TaskSettings
from stream_learner.core.jit import Array
from stream_learner.metrics.scorecard import EXACT_SCORES, Scorecard
from stream_learner.tasks.labels import BAD, Labels, class_key

# The link functions by which a model's margins become its answers: the sigmoid, the softmax and none.
BINARY, MULTICLASS, REGRESSION = range(3)
_LEAST_CHANCE = 1e-15


class Answer(msgspec.Struct, gc=False):
    """One model's part of a prediction record."""

    prediction: ClassName | None
    score: float | UnsetType | None = UNSET
    scores: dict[str, float] | UnsetType = UNSET
    reasons: dict[str, float] | UnsetType = UNSET
    seen: bool | UnsetType = UNSET  # by a clustering, which does not wait for labels as the other models do


# The first three fields of `Answer`, each as a column with a value for each event.
AnswerColumns: TypeAlias = tuple[list[Any], Iterable[Any], Iterable[Any]]
ABSENT: Iterable[Any] = repeat(UNSET)  # the column of a field that no record has


class Task(ABC):
    """One sort of prediction problem. It owns how labels are read, what records say, the loss and the metrics.

    A model's output for a batch is an array of `rows`, one for each event. Each subclass says what a row holds.
    """

    name: ClassVar[str]  # as in `label.task` and `Learner.tasks`
    link: ClassVar[int] = REGRESSION
    loss_name: ClassVar[str]
    headline: ClassVar[tuple[str, str]]  # the one metric and its title, where there is room for no more
    default_kind: ClassVar[str] = "logistic"
    is_supervised: ClassVar[bool] = True
    max_classes = 0
    expected_label = ""  # what a good label is, for a warning about bad ones

    def check(self) -> None:  # noqa: B027
        """Raise `ValueError` if the label's settings do not suit this task."""

    def labels(self) -> Labels:
        """Make a reader for the labels of one stream."""
        return Labels()

    def spell(self, targets: list[float], classes: list[ClassName]) -> list[Any]:
        """Return the `label` of each event's record, or UNSET where its target is not finite."""
        return [UNSET] * len(targets)

    @abstractmethod
    def choices(self, rows: Array) -> Array:
        """Return the index of each event's class or cluster, or its predicted value."""

    def scores(self, rows: Array) -> Array:
        """Return each event's `score`."""
        return rows[:, -1]

    def scored_classes(self, rows: Array) -> Array:
        """Return the class whose probability is each event's score, or 0 where the task has no classes."""
        return np.zeros(len(rows), np.int64)

    @abstractmethod
    def answers(self, rows: Array, classes: list[ClassName], known: Array) -> AnswerColumns:
        """Turn rows into the fields of records. `known` says how many classes were known before each event."""

    @abstractmethod
    def rows_of(self, answers: Sequence[Any], class_names: list[str]) -> Array:
        """Undo `answers`, given records or None. A row is NaN where its record has no answer of this task."""

    def uses_prior(self, events_learned: int) -> bool:
        """Say whether `apply_prior` still changes the answers of a model that has learned so many events."""
        return False

    def apply_prior(self, rows: Array, events_learned: int, is_learned: Array) -> None:  # noqa: B027
        """Move the rows of a model that has learned little towards `label.prior`, in place."""

    def judge(self, rows: Array, targets: Array) -> Array:
        """Return the score, the truth and the choice of each event with a usable label. Metrics start from these."""
        if not (is_labelled := np.isfinite(targets)).all():
            rows, targets = rows[is_labelled], targets[is_labelled]
        return self._judge(rows, targets)

    def _judge(self, rows: Array, targets: Array) -> Array:
        return np.column_stack([self.scores(rows), targets, self.choices(rows)])

    @abstractmethod
    def losses(self, judged: Array) -> Array:
        """Return each judged event's part of the metric that `loss_name` names."""

    @abstractmethod
    def scorecard(self, exact_scores: int = EXACT_SCORES) -> Scorecard:
        """Make an empty scorecard, in which a ranking is exact up to so many distinct scores."""

    def drift_values(self, rows: Array, random: np.random.Generator) -> Array:
        """Return the values in which to look for a drift of the model's answers."""
        return self.scores(rows)


class Classification(Task):
    """A task with classes. A row holds the probability of each, which is 0 for one not yet known at that event."""

    loss_name = "log_loss"

    def __init__(self, settings: TaskSettings) -> None:
        self._settings, self._declared = settings, settings.classes or ()

    def check(self) -> None:
        if len(self._declared) > self._settings.max_classes:
            raise ValueError(f"{len(self._declared)} classes are more than max_classes, {self._settings.max_classes}")
        keys = list(map(class_key, self._declared))
        if not all(keys) or first_repeated(keys):
            raise ValueError("classes must differ from each other, and none may be empty")

    def spell(self, targets: list[float], classes: list[ClassName]) -> list[Any]:
        return [classes[floor(target)] if target < BAD else UNSET for target in targets]  # quicker than int


def log_losses(chances: Array) -> Array:
    """Return the log loss of the probabilities that the true classes were given."""
    return -np.log(np.maximum(chances, _LEAST_CHANCE))


def numbers_in(answers: Sequence[Any], field: str) -> Array:
    """Return one field of each record, or NaN where that is no number. Anyone can write to a topic."""
    found = [getattr(answer, field, None) for answer in answers]
    return np.array([value if type(value) in (float, int) else np.nan for value in found], np.float64)
