"""What the models said of a batch of events: arrays, and the documented records."""

from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from stream_learner.config import ClassName, ModelConfig
from stream_learner.events.batch import Given, Receipt, Rejection
from stream_learner.events.cells import unpack
from stream_learner.events.ids import id_keys
from stream_learner.events.labels import BAD, Labels, Targets
from stream_learner.events.values import as_text
from stream_learner.jit import Array
from stream_learner.reasons import Reasons


class Answer(msgspec.Struct, gc=False):
    """One model's part of a record."""

    prediction: ClassName | None
    score: float | UnsetType | None = UNSET
    scores: dict[str, float] | UnsetType = UNSET
    reasons: dict[str, float] | UnsetType = UNSET
    seen: bool | UnsetType = UNSET  # by a clustering, which does not wait for labels as the other models do


class Record(msgspec.Struct, gc=False):
    """A prediction as it is written to a topic or a file."""

    id: Any = UNSET
    prediction: ClassName | None = None
    score: float | UnsetType | None = UNSET
    scores: dict[str, float] | UnsetType = UNSET
    reasons: dict[str, float] | UnsetType = UNSET
    label: Any = UNSET
    pipeline: str | UnsetType = UNSET
    model: str = ""
    version: int = 0
    horizon: str | UnsetType = UNSET
    source: str | UnsetType = UNSET
    time: int | UnsetType = UNSET
    seen: bool | UnsetType = UNSET
    others: dict[str, Answer] | UnsetType = UNSET


@dataclass
class Piece:
    """The results for one batch. The arrays leave out its rejected events."""

    rejections: dict[int, Rejection]
    packed_ids: Array
    labels: Given
    targets: Targets
    outputs: dict[str, Array]
    reasons: dict[str, Reasons] | None = None


@dataclass(frozen=True)
class Output:
    """One model's answers, a row for each accepted event, as `Learner` describes them."""

    task: str
    rows: Array
    threshold: float = 0.5

    @property
    def choices(self) -> Array:
        """The index of the class or of the cluster, or the predicted value."""
        if self.task == "binary":
            return (self.rows[:, 1] > self.threshold).astype(np.int64)
        if self.task == "multiclass":
            return self.rows.argmax(axis=1)
        return self.rows[:, 0].astype(np.int64) if self.task == "clustering" else self.rows[:, 0]

    @property
    def scores(self) -> Array:
        return self.rows.max(axis=1) if self.task == "multiclass" else self.rows[:, -1]

    @property
    def scored_classes(self) -> Array:
        """The class whose probability is the score; 0 where the task has no classes."""
        return self.choices if self.task == "multiclass" else np.full(len(self.rows), self.task == "binary", np.int64)


def _joined(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate([np.zeros(0, np.int64), *arrays])


def _stacked(blocks: list[Array]) -> Array:
    if len(blocks) == 1:
        return blocks[0]
    width = max((block.shape[1] for block in blocks), default=2)  # a class can appear between two batches
    return np.vstack(
        [np.zeros((0, width)), *(np.pad(block, ((0, 0), (0, width - block.shape[1]))) for block in blocks)]
    )


class Predictions:
    """One result for each input event, in order."""

    version = 0  # of the checkpoint that made them; a follower sets it
    horizon: str | UnsetType = UNSET  # likewise
    pipeline: str | UnsetType = UNSET  # its name, which a scorer sets, since pipelines may share a topic

    def __init__(self, config: ModelConfig, tasks: dict[str, str], classes: list[ClassName], fields: int) -> None:
        self._threshold = config.threshold
        self._is_regression = config.label is not None and config.label.task == "regression"
        self._pieces: list[Piece] = []
        self._tasks = tasks
        self.classes = classes
        # For each of `config.features.fields`: how many accepted events lacked it, and how many were cut at the limit.
        self.missing, self.cut = np.zeros(fields, np.int64), np.zeros(fields, np.int64)

    def add(
        self,
        receipt: Receipt,
        labels: Given,
        targets: Targets,
        outputs: dict[str, Array],
        reasons: dict[str, Reasons] | None = None,
    ) -> None:
        """Append a batch's results. Its counts are summed now: with many fields, they outweigh all the rest."""
        self._pieces.append(Piece(receipt.rejections, receipt.packed_ids, labels, targets, outputs, reasons))
        self.missing += receipt.missing
        self.cut += receipt.cut

    def __len__(self) -> int:
        return sum(len(piece.labels) + len(piece.rejections) for piece in self._pieces)

    @cached_property
    def rejections(self) -> dict[int, Rejection]:
        """Why events were rejected, by their position in the input."""
        found: dict[int, Rejection] = {}
        first = 0
        for piece in self._pieces:
            found |= {first + index: rejection for index, rejection in sorted(piece.rejections.items())}
            first += len(piece.labels) + len(piece.rejections)
        return found

    @cached_property
    def accepted(self) -> Array:
        """The positions of the events that were not rejected."""
        return np.delete(np.arange(len(self)), list(self.rejections))

    @cached_property
    def outputs(self) -> dict[str, Output]:
        return {
            model: Output(task, _stacked([piece.outputs[model] for piece in self._pieces]), self._threshold)
            for model, task in self._tasks.items()
        }

    @cached_property
    def targets(self) -> Array:
        """For each accepted event: its class's index or its value; NaN for no label; infinity for a bad one."""
        return _joined([piece.targets.values for piece in self._pieces])

    @property
    def has_id(self) -> Array:
        """For each accepted event, whether it has a usable id."""
        return np.concatenate([np.zeros(0, np.bool_), *(id_keys(p.packed_ids) != 0 for p in self._pieces)])

    @property
    def given_labels(self) -> list[Any]:
        return [label for piece in self._pieces for label in piece.labels]

    @property
    def good_labels(self) -> int:
        return int(np.count_nonzero(np.isfinite(self.targets)))

    @property
    def bad_labels(self) -> int:
        return int(np.count_nonzero(self.targets == BAD))

    @property
    def score(self) -> Array:
        """The first model's score for each input event; NaN for a rejected one."""
        scores = np.full(len(self), np.nan)
        scores[self.accepted] = next(iter(self.outputs.values())).scores
        return scores

    @property
    def prediction(self) -> Array:
        """The first model's prediction for each input event; None for a rejected one."""
        predictions = np.full(len(self), None, object)
        predictions[self.accepted] = self._answers(next(iter(self.outputs.values())))[0]
        return predictions

    def judged_by(self, learned: "Predictions") -> "Predictions":
        """With the labels as `learn` read them later, when it may have added classes that `predict` did not know."""
        self.targets, self.classes = learned.targets, learned.classes
        return self

    def judged_with(self, labels: Labels, missing: ClassName | None) -> "Predictions":
        """With the labels as `learn` would read them: new classes are added to `labels`, and `missing` applies."""
        if missing is not None or self.bad_labels:
            self.targets = labels.read(labels.filled(Given(self.given_labels), missing), add_classes=True).values
        self.classes = labels.classes.copy()
        return self

    def to_dicts(self) -> list[dict[str, Any]]:
        return msgspec.to_builtins(self._with_errors())

    def to_json_lines(self, seen: Array | None = None) -> bytes:
        """`seen` has an entry for each accepted event."""
        return msgspec.json.Encoder().encode_lines(self._with_errors(seen))

    def records(
        self, sources: list[str] | None = None, seen: Array | None = None, times: Array | None = None
    ) -> list[Record]:
        """A record for each accepted event. The arguments have an entry for each of those."""
        (model, first), *others = self.outputs.items()
        ids = [value for piece in self._pieces for value in unpack(piece.packed_ids)]
        other_answers: Any = repeat(UNSET)
        if others:
            columns = (map(Answer, *self._answers(output), self._reasons(name)) for name, output in others)
            answers = zip(*columns, strict=True)
            other_answers = map(dict, map(zip, repeat([name for name, _ in others]), answers))
        return list(
            map(
                Record,
                [UNSET if value is None else value for value in ids],
                *self._answers(first),
                self._reasons(model),
                self._labels(),
                repeat(self.pipeline),
                repeat(model),
                repeat(self.version),
                repeat(self.horizon),
                repeat(UNSET) if sources is None else sources,
                repeat(UNSET) if times is None else [int(time) if time == time else UNSET for time in times.tolist()],
                repeat(UNSET) if seen is None else [flag or UNSET for flag in seen.tolist()],
                other_answers,
            )
        )

    def _with_errors(self, seen: Array | None = None) -> list[Any]:
        records = self.records(seen=seen)
        if not self.rejections:
            return records
        remaining = iter(records)
        rejection_at = self.rejections.get
        return [
            {"error": str(rejection)} if (rejection := rejection_at(index)) else next(remaining)
            for index in range(len(self))
        ]

    def _answers(self, output: Output) -> tuple[Any, Any, Any]:
        """The fields of `Answer`, as columns."""
        choices, scores = output.choices.tolist(), output.scores.tolist()
        if output.task == "regression":
            return choices, repeat(UNSET), repeat(UNSET)
        if output.task == "clustering":
            return choices, scores, repeat(UNSET)
        if output.task == "binary":
            return list(map(self.classes.__getitem__, choices)), scores, repeat(UNSET)
        known = _joined([piece.targets.classes for piece in self._pieces]).tolist()
        names_by_count = {count: list(map(as_text, self.classes[:count])) for count in set(known)}
        return (
            [self.classes[choice] if count else None for choice, count in zip(choices, known, strict=True)],
            scores,
            list(map(dict, map(zip, map(names_by_count.__getitem__, known), output.rows.tolist()))),
        )

    def _reasons(self, model: str) -> Any:
        found = [piece.reasons[model] for piece in self._pieces if piece.reasons and model in piece.reasons]
        return [by_field for reasons in found for by_field in reasons.to_dicts()] or repeat(UNSET)

    def _labels(self) -> list[Any]:
        """Each label spelled as its class; a bad one as it came."""
        if self._is_regression:
            labels = [UNSET if value != value else value for value in self.targets.tolist()]
        else:
            indices = np.where(np.isfinite(self.targets), self.targets, -1).astype(np.int64)
            labels = list(map([*self.classes, UNSET].__getitem__, indices.tolist()))
        if (bad := np.flatnonzero(self.targets == BAD)).size:
            given = self.given_labels
            for index in bad.tolist():
                labels[index] = given[index] if isinstance(given[index], ClassName) else {}
        return labels
