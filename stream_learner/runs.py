"""A pipeline's pass over a file, and the account of what happened to its events."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from stream_learner.config import ModelConfig
from stream_learner.events.labels import BAD
from stream_learner.metrics.measures import paired
from stream_learner.metrics.trackers import Totals
from stream_learner.pipeline import Pipeline, Predictions

_PROBLEMS_SHOWN = 5


def known_fields(config: ModelConfig) -> list[str]:
    return [*config.features.fields, config.id, *([config.label.field] if config.label else [])]


def number_fields(config: ModelConfig) -> list[str]:
    is_regression = config.label and config.label.task == "regression"
    return [*config.features.number, *([config.label.field] if config.label and is_regression else [])]


def learn_stale(pipeline: Pipeline, chunks: Iterable[Any], staleness: int) -> Iterator[Predictions]:
    """Learn every event, but predict as a scorer would whose model is refreshed every `staleness` events."""
    unlearned: list[Any] = []
    room = staleness
    for chunk in chunks:
        first = 0
        while first < len(chunk):
            part = chunk[first : first + room]
            yield pipeline.predict(part, pipeline.horizon_for(staleness))
            unlearned.append(part)
            first, room = first + len(part), room - len(part)
            if room == 0:
                for part in unlearned:
                    pipeline.learn(part)
                unlearned, room = [], staleness
    for part in unlearned:
        pipeline.learn(part)


class Account:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self.events = self.rejected = self.bad_labels = 0
        self._problems: Counter[str] = Counter()
        self._first_event: dict[str, int] = {}
        self._missing, self._cut = np.zeros((2, len(config.features.fields)), np.int64)
        self._totals = {name: Totals(config.task_of(name)) for name in config.models}

    def add(self, predictions: Predictions) -> None:
        for index, rejection in predictions.rejections.items():
            problem = str(rejection).partition(": line")[0]  # without json's place in the record
            self._problems[problem] += 1
            self._first_event.setdefault(problem, self.events + index + 1)
        self.events += len(predictions)
        self.rejected += len(predictions.rejections)
        self.bad_labels += int(np.count_nonzero(predictions.targets == BAD))
        self._missing += predictions.missing
        self._cut += predictions.cut

    def judge(self, predictions: Predictions) -> None:
        for name, totals in self._totals.items():
            totals.add(paired(predictions.outputs[name], predictions.targets))

    def report(self) -> dict[str, Any]:
        return {
            "events": self.events,
            "rejected": self.rejected,
            "bad_labels": self.bad_labels,
            "missing": self._by_field(self._missing),
            "models": {name: totals.metrics() for name, totals in self._totals.items()},
        }

    def warnings(self) -> list[str]:
        lines = [
            f"rejected {count:,} of {self.events:,} events, first event {self._first_event[problem]:,}: {problem}"
            for problem, count in self._problems.most_common(_PROBLEMS_SHOWN)
        ]
        if others := sum(count for _, count in self._problems.most_common()[_PROBLEMS_SHOWN:]):
            lines.append(f"rejected {others:,} more for other reasons")
        accepted = self.events - self.rejected
        lines += [f"no event has a value for {f!r}" for f, n in self._by_field(self._missing).items() if n == accepted]
        return lines + [f"cut {n:,} overlong values of {field!r}" for field, n in self._by_field(self._cut).items()]

    def label_warnings(self) -> list[str]:
        label = self._config.label
        if not (label and self.bad_labels):
            return []
        expected = {
            "binary": f"one of {list(label.classes)}" if label.classes else "true/false, yes/no or 1/0 (set label.classes)",
            "multiclass": f"one of the first {label.max_classes} classes (label.max_classes)",
            "regression": "a number",
        }
        return [f"did not learn {self.bad_labels:,} events whose {label.field!r} is not {expected[label.task]}"]

    def _by_field(self, counts: Any) -> dict[str, int]:
        return {field: count for field, count in zip(self._config.features.fields, counts.tolist(), strict=True) if count}
