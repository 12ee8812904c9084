"""What happened to some events: how many were rejected and why, and which fields and labels were unusable."""

from collections import Counter
from typing import Any

import numpy as np

from stream_learner import limits
from stream_learner.config import ModelConfig
from stream_learner.predictions import Predictions

_PROBLEMS_SHOWN = 5


class Account:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self.events = self.rejected = self.bad_labels = self._good_labels = 0
        self._problems: Counter[str] = Counter()
        self._first_event: dict[str, int] = {}
        self._missing, self._cut = np.zeros((2, len(config.features.fields)), np.int64)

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

    def report(self) -> dict[str, Any]:
        return {
            "events": self.events,
            "rejected": self.rejected,
            "bad_labels": self.bad_labels,
            "missing": self._by_field(self._missing),
        }

    def warnings(self, with_places: bool = True) -> list[str]:
        lines = [
            f"rejected {count:,} of {self.events:,} events: {problem}"
            + f" (first at event {self._first_event[problem]:,})" * with_places
            for problem, count in self._problems.most_common(_PROBLEMS_SHOWN)
        ]
        if others := sum(count for _, count in self._problems.most_common()[_PROBLEMS_SHOWN:]):
            lines.append(f"rejected {others:,} more for other reasons")
        accepted = self.events - self.rejected
        lines += [f"no event has a value for {f!r}" for f, n in self._by_field(self._missing).items() if n == accepted]
        return lines + [f"cut {n:,} overlong values of {field!r}" for field, n in self._by_field(self._cut).items()]

    def label_warnings(self) -> list[str]:
        label = self._config.label
        if label and self.events > self.rejected and not (self._good_labels or self.bad_labels):
            return [f"no event has a value for the label {label.field!r}"]
        if not (label and self.bad_labels):
            return []
        weight = f", or whose {label.weight!r} is not from 0 to {limits.WEIGHT:,.0f}" if label.weight else ""
        expected = {
            "binary": f"one of {list(label.classes)}"
            if label.classes
            else "true/false, yes/no or 1/0 (set label.classes)",
            "multiclass": f"one of the first {label.max_classes} classes (label.max_classes)",
            "regression": "a number",
        }
        return [f"did not learn {self.bad_labels:,} events whose {label.field!r} is not {expected[label.task]}{weight}"]

    def _by_field(self, counts: Any) -> dict[str, int]:
        return {
            field: count for field, count in zip(self._config.features.fields, counts.tolist(), strict=True) if count
        }
