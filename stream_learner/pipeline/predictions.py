"""What the models said of some events, as arrays and as records."""

from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from stream_learner.config.base import ClassName
from stream_learner.core.jit import Array
from stream_learner.events.batch import EventBatch, RawLabels
from stream_learner.events.rejections import Rejection
from stream_learner.pipeline.reasons import Reasons
from stream_learner.pipeline.records import Provenance, Record, build_records
from stream_learner.tasks.base import ABSENT, Task
from stream_learner.tasks.labels import BAD, Labels, Targets


@dataclass(frozen=True)
class Output:
    """One model's answers: a row for each accepted event, whose meaning the task gives."""

    task: Task
    rows: Array

    @property
    def choices(self) -> Array:
        """The index of each event's class or cluster, or its predicted value."""
        return self.task.choices(self.rows)

    @property
    def scores(self) -> Array:
        return self.task.scores(self.rows)

    def judged(self, targets: Array, is_left_out: Array | None = None) -> Array:
        """Return what `Task.judge` makes of the events, other than those that are left out."""
        kept = ~is_left_out if is_left_out is not None and is_left_out.any() else slice(None)
        return self.task.judge(self.rows[kept], targets[kept])

    def losses(self, targets: Array) -> Array:
        """Return the loss of each event that can be judged."""
        return self.task.losses(self.judged(targets))


class _BatchResult(NamedTuple):
    events: EventBatch
    targets: Targets
    rows: dict[str, Array]  # by model
    reasons: dict[str, Reasons]


def _joined(arrays: list[Array], dtype: type = np.int64) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate([np.zeros(0, dtype), *arrays])


def _stacked(blocks: list[Array]) -> Array:
    """Stack the rows of several batches, padding the narrower ones with zeros."""
    if len(blocks) == 1:
        return blocks[0]
    width = max((block.shape[1] for block in blocks), default=2)  # a class can appear between two batches
    padded = [np.pad(block, ((0, 0), (0, width - block.shape[1]))) for block in blocks]
    return np.vstack([np.zeros((0, width)), *padded])


class Predictions:
    """One result for each input event, in order."""

    # A follower sets the first two, and a scorer the pipeline's name, since pipelines may share a topic.
    version = 0
    horizon: str | UnsetType = UNSET
    pipeline: str | UnsetType = UNSET

    def __init__(self, task: Task, tasks: dict[str, Task], classes: list[ClassName], fields: int) -> None:
        """`task` is that of the label, and `tasks` has that of each model, champion first."""
        self._task, self._tasks, self.classes = task, tasks, classes
        self._batches: list[_BatchResult] = []
        # For each feature field: how many accepted events lacked it, and how many were cut at the limit.
        self.missing, self.cut = np.zeros((2, fields), np.int64)

    def add(self, events: EventBatch, targets: Targets, rows: dict[str, Array], reasons: dict[str, Reasons]) -> None:
        """Append the results of one batch."""
        self._batches.append(_BatchResult(events.without_columns(), targets, rows, reasons))
        self.missing += events.columns.missing
        self.cut += events.columns.cut

    def __len__(self) -> int:
        return sum(len(batch.events) for batch in self._batches)

    @cached_property
    def rejections(self) -> dict[int, Rejection]:
        """Why events were rejected, by their position in the input."""
        found: dict[int, Rejection] = {}
        first = 0
        for batch in self._batches:
            found |= {first + index: rejection for index, rejection in sorted(batch.events.rejections.items())}
            first += len(batch.events)
        return found

    @cached_property
    def accepted(self) -> Array:
        """The positions of the events that were not rejected."""
        return np.delete(np.arange(len(self)), list(self.rejections))

    @cached_property
    def outputs(self) -> dict[str, Output]:
        """Each model's answers, champion first."""
        return {
            model: Output(task, _stacked([batch.rows[model] for batch in self._batches]))
            for model, task in self._tasks.items()
        }

    @cached_property
    def targets(self) -> Array:
        """For each accepted event: its class's index or its value; NaN for no label; infinity for a bad one."""
        return _joined([batch.targets.values for batch in self._batches])

    @property
    def keys(self) -> Array:
        """For each accepted event, the hash of its id, or 0 where that is unusable."""
        return _joined([batch.events.keys for batch in self._batches], np.uint64)

    @property
    def times(self) -> Array:
        """For each accepted event, its `label.time` in epoch milliseconds, or NaN if that was not decoded."""
        return _joined([batch.events.times() for batch in self._batches], np.float64)

    @property
    def raw_labels(self) -> list[Any]:
        return [label for batch in self._batches for label in batch.events.labels]

    @property
    def good_labels(self) -> int:
        return int(np.count_nonzero(np.isfinite(self.targets)))

    @property
    def bad_labels(self) -> int:
        return int(np.count_nonzero(self.targets == BAD))

    @property
    def score(self) -> Array:
        """The champion's score for each input event; NaN for a rejected one."""
        scores = np.full(len(self), np.nan)
        scores[self.accepted] = next(iter(self.outputs.values())).scores
        return scores

    @property
    def prediction(self) -> Array:
        """The champion's prediction for each input event; None for a rejected one."""
        predictions = np.full(len(self), None, object)
        predictions[self.accepted] = self._answers(next(iter(self.outputs)))[0]
        return predictions

    def with_targets_of(self, learned: "Predictions") -> "Predictions":
        """Take the targets that `learn` read later, when it may have added classes that `predict` did not know."""
        self.targets, self.classes = learned.targets, learned.classes
        return self

    def with_labels_read_by(self, labels: Labels, missing: ClassName | None) -> "Predictions":
        """Read the labels again as `learn` would: new classes are added to `labels`, and `missing` applies."""
        if missing is not None or self.bad_labels:
            self.targets = labels.read(labels.filled(RawLabels(self.raw_labels), missing), add_classes=True).values
        self.classes = labels.classes.copy()
        return self

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return a record or an error for each input event."""
        return msgspec.to_builtins(self._with_errors())

    def to_json_lines(self, seen: Array | None = None) -> bytes:
        """Encode a record or an error for each input event. `seen` has an entry for each accepted one."""
        return msgspec.json.Encoder().encode_lines(self._with_errors(seen))

    def records(
        self, sources: list[str] | None = None, seen: Array | None = None, times: Array | None = None
    ) -> list[Record]:
        """Build a record for each accepted event. The arguments have an entry for each of those."""
        provenance = Provenance(
            pipeline=repeat(self.pipeline),
            version=repeat(self.version),
            horizon=repeat(self.horizon),
            source=ABSENT if sources is None else sources,
            time=ABSENT if times is None else [int(time) if time == time else UNSET for time in times.tolist()],
            seen=ABSENT if seen is None else [flag or UNSET for flag in seen.tolist()],
        )
        ids = [value for batch in self._batches for value in batch.events.ids]
        return build_records(ids, {model: self._answers(model) for model in self._tasks}, self._labels(), provenance)

    def _with_errors(self, seen: Array | None = None) -> list[Any]:
        records = self.records(seen=seen)
        if not self.rejections:
            return records
        remaining = iter(records)
        errors = {index: {"error": str(rejection)} for index, rejection in self.rejections.items()}
        return [errors.get(index) or next(remaining) for index in range(len(self))]

    def _answers(self, model: str) -> tuple[Any, ...]:
        known = _joined([batch.targets.classes for batch in self._batches])
        reasons = [row for batch in self._batches if model in batch.reasons for row in batch.reasons[model].to_dicts()]
        return *self._tasks[model].answers(self.outputs[model].rows, self.classes, known), reasons or ABSENT

    def _labels(self) -> list[Any]:
        """Spell each label as its class, and a bad one as it came."""
        labels = self._task.spell(self.targets.tolist(), self.classes)
        if (bad := np.flatnonzero(self.targets == BAD)).size:
            raw = self.raw_labels
            for index in bad.tolist():
                labels[index] = raw[index] if isinstance(raw[index], ClassName) else {}
        return labels
