"""One event at a time, on arrays that are made once. The kernels are those of a batch; only the calls are cheaper."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from msgspec import UNSET

from stream_learner.events.decoder import OneEventDecoder
from stream_learner.events.labels import BAD, Targets
from stream_learner.jit import Array, Script
from stream_learner.learners import Horizon
from stream_learner.predictions import Answer, Record

if TYPE_CHECKING:
    from stream_learner.pipeline import Pipeline


class Single:
    """Learns, or with a `horizon` predicts, for one thread, while the pipeline's classes stay as they are."""

    def __init__(self, pipeline: "Pipeline", horizon: Horizon | None) -> None:
        self.classes, self._names = pipeline.labels.classes.copy(), pipeline.labels.names
        self._read_label, self._threshold = pipeline.labels.read_one, pipeline.config.threshold
        missing = pipeline.config.inline_missing if horizon is None else None
        self._missing_target = self._read_label(missing, False)
        self._decoder = OneEventDecoder(pipeline.decoder)
        self._targets, self._is_learned = Targets.none(1, len(self.classes)), np.zeros(1, np.bool_)
        self._script, self._learns, self._is_regression = (
            Script(),
            horizon is None,
            pipeline.layout.task == "regression",
        )
        batch, checks, script = self._decoder.batch, self._decoder.checks, self._script
        learned = {"labelled": self._is_learned, "all": np.array([self._learns])}
        encoded = {key: encoder.bind(batch, learned[key], checks, script) for key, encoder in pipeline.encoders.items()}
        self._models: list[tuple[str, str, Callable[[], Array]]] = []
        for name, task in pipeline.tasks.items():
            learner, events = pipeline.learners[name], encoded[pipeline.audience[name]]
            rows = learner.bind(events, self._targets if self._learns else None, horizon or "next", script)
            self._models.append((name, task, rows))
        if self._learns:
            pipeline.names.note(batch.tokens, batch.data, self._is_learned, script.add)
            pipeline.count(self._is_learned, script.add)

    def answer(self, event: Any) -> dict[str, Any] | None:
        """The event's record. None, with nothing changed, for an event that has to go as a batch."""
        if not (echoed := self._decoder.read(event)):
            return None
        if math.isnan(target := self._read_label(echoed[0], False)):
            target = self._missing_target
        if target == BAD:
            return None
        if self._learns:
            self._targets.values[0], self._is_learned[0] = target, target == target
        self._script.run()
        (model, first), *others = [(name, self._answer(task, rows().tolist()[0])) for name, task, rows in self._models]
        label = UNSET if math.isnan(target) else target if self._is_regression else self.classes[int(target)]
        record = Record(UNSET if echoed[1] is None else echoed[1], *first)
        record.label, record.model = label, model
        if others:
            record.others = {name: Answer(*answer) for name, answer in others}
        return msgspec.to_builtins(record)

    def _answer(self, task: str, row: list[float]) -> tuple[Any, ...]:
        """The first fields of `Answer`."""
        if task == "binary":
            return self.classes[row[1] > self._threshold], row[1]
        if task == "multiclass":
            score = max(row)
            return self.classes[row.index(score)], score, dict(zip(self._names, row, strict=False))
        return (row[0],) if task == "regression" else (int(row[0]), row[1])
