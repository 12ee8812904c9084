"""What happened to some events: how many were rejected and why, and which fields and labels were unusable."""

from collections import Counter
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from stream_learner.config.label import Label
from stream_learner.core import limits
from stream_learner.events.values import as_text
from stream_learner.pipeline.config import ModelConfig
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.pipeline.predictions import Predictions

FULL_TABLE_LOAD = 0.5  # half of all new values then meet a slot that another has taken
_PROBLEMS_SHOWN, _FIELDS_SHOWN = 5, 3
_LABELS_TO_JUDGE_BY, _LEAST_UNLABELLED_SHARE = 10, 0.01


def table_warnings(pipeline: Pipeline) -> list[str]:
    """Return one line if any model's hash table is so full that many values share a weight."""
    load, bits = max(pipeline.table_loads().values(), default=0), pipeline.config.features.bits
    if load < FULL_TABLE_LOAD:
        return []
    remedy = "raise it" if bits < limits.BITS else "that is the most, so drop a field or a cross that has many values"
    return [f"the hash table is {load:.0%} full, so unrelated values share weights; features.bits is {bits}: {remedy}"]


def _first_few(counts: dict[str, int], line: Callable[[str, int], str]) -> list[str]:
    """Write a line for each of the first fields. The last one also counts those that are not named."""
    lines = [line(field, count) for field, count in list(counts.items())[:_FIELDS_SHOWN]]
    if len(counts) > len(lines):
        lines[-1] += f", and likewise for {len(counts) - len(lines):,} more fields"
    return lines


class Diagnostics:
    """Counts what was wrong with some events, and words it as warnings."""

    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self.events = self.rejected = self.bad_labels = self._good_labels = 0
        self._problems: Counter[str] = Counter()
        self._first_event: dict[str, int] = {}
        self._missing, self._cut = np.zeros((2, len(config.features.fields)), np.int64)
        self._classes: list[Any] = []
        self._class_counts: Counter[int] = Counter()

    def renewed(self) -> Self:
        """Start over for the next events, but remember what classes the earlier ones had."""
        diagnostics = type(self)(self._config)
        diagnostics._classes, diagnostics._class_counts = self._classes, self._class_counts.copy()
        return diagnostics

    def add(self, predictions: Predictions) -> None:
        rejections = {at: why for at, why in predictions.rejections.items() if why.reason != "tombstone"}
        for index, rejection in rejections.items():
            problem = str(rejection).partition(": line")[0]  # without json's place in the record
            self._problems[problem] += 1
            self._first_event.setdefault(problem, self.events + index + 1)
        self.events += len(predictions.targets) + len(rejections)
        self.rejected += len(rejections)
        self._good_labels += predictions.good_labels
        self.bad_labels += predictions.bad_labels
        self._missing += predictions.missing
        self._cut += predictions.cut
        if predictions.classes and len(self._class_counts) < 2:  # more than that settles the matter
            indices, counts = np.unique(predictions.targets[np.isfinite(predictions.targets)], return_counts=True)
            self._class_counts.update(dict(zip(indices.astype(int).tolist(), counts.tolist(), strict=True)))
            self._classes = predictions.classes

    def report(self) -> dict[str, Any]:
        missing = self._by_field(self._missing)
        return {"events": self.events, "rejected": self.rejected, "bad_labels": self.bad_labels, "missing": missing}

    def warnings(self, with_positions: bool = True) -> list[str]:
        lines = [
            f"rejected {count:,} of {self.events:,} events: {problem}"
            + f" (first at event {self._first_event[problem]:,})" * with_positions
            for problem, count in self._problems.most_common(_PROBLEMS_SHOWN)
        ]
        if others := sum(count for _, count in self._problems.most_common()[_PROBLEMS_SHOWN:]):
            lines.append(f"rejected {others:,} more for other reasons")
        accepted = self.events - self.rejected
        absent = {field: count for field, count in self._by_field(self._missing).items() if count == accepted}
        lines += _first_few(absent, lambda field, _: f"no event has a value for {field!r}")
        return lines + _first_few(self._by_field(self._cut), lambda field, n: f"cut {n:,} overlong values of {field!r}")

    def label_warnings(self, is_whole: bool = False) -> list[str]:
        """Warn about labels. `is_whole` says that these are all the events, and not a stretch of a stream."""
        label = self._config.label
        if label is None:
            return []
        if self.events > self.rejected and not (self._good_labels or self.bad_labels):
            return [f"no event has a value for the label {label.field!r}"]
        lines = self._one_class_warnings(label, is_whole)
        if not self.bad_labels:
            return lines
        weight = f", or whose {label.weight!r} is not from 0 to {limits.WEIGHT:,.0f}" if label.weight else ""
        expected = self._config.task.expected_label
        return [f"did not learn {self.bad_labels:,} events whose {label.field!r} is not {expected}{weight}", *lines]

    def _one_class_warnings(self, label: Label, is_whole: bool) -> list[str]:
        if len(self._class_counts) != 1 or not self._config.supervised_models:
            return []
        ((index, count),) = self._class_counts.items()
        unlabelled = self.events - self.rejected - self._good_labels - self.bad_labels
        is_left_out = label.missing in (None, "skip") and unlabelled > _LEAST_UNLABELLED_SHARE * self.events
        # A stretch may just lack a rare class. But what producers leave out is the first class, such as false.
        lacks_first = index > 0 or len(self._classes) == 1
        if not (is_whole or (is_left_out and lacks_first and count >= _LABELS_TO_JUDGE_BY)):
            return []
        line = f"only one class has a label: every usable {label.field!r} is {as_text(self._classes[index])!r}"
        if is_left_out:
            line += f", and {unlabelled:,} of {self.events:,} events have none; set label.missing to their class"
        return [line]

    def _by_field(self, counts: Any) -> dict[str, int]:
        fields = self._config.features.fields
        return {field: count for field, count in zip(fields, counts.tolist(), strict=True) if count}
