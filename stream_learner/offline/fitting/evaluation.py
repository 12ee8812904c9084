"""The outcome of one pass of predictions, which `train`, `evaluate` and `validate` all report."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.metrics.trace import LossCurve, Sample
from stream_learner.offline.sources.chunks import Chunk
from stream_learner.offline.sources.prefetching import prefetch_decoded
from stream_learner.pipeline.config import ModelConfig
from stream_learner.pipeline.diagnostics import Diagnostics
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.pipeline.predictions import Predictions
from stream_learner.tasks.labels import class_names

_FIELDS_IN_TEXT = 20


class Evaluation:
    """Counts what became of some events, and measures how each model did on them."""

    def __init__(self, config: ModelConfig, is_charted: bool = False, is_measured: bool = True) -> None:
        self.diagnostics = Diagnostics(config)
        self.repeats = self.timeless = 0  # accepted events that were sent again, and that lack a usable `label.time`
        self.scorecards = {name: config.task_of(name).scorecard() for name in config.models if is_measured}
        self.traces = {name: (LossCurve(), Sample(3)) for name in config.models if is_charted}
        self.class_names: list[str] = []  # in the order of the scorecards
        self.withheld: list[str] = []  # the models whose figures would not be honest
        self.notes: list[str] = []

    def judge(self, pipeline: Pipeline, chunks: Iterable[Chunk], advance: Callable[[int], None]) -> None:
        """Predict all events without learning any, and count and measure them. `advance` gets the count so far."""
        for events, labels, metadata in prefetch_decoded(pipeline.config, chunks):
            self.count(predictions := pipeline.judge(events, labels), metadata)
            self.measure(predictions)
            advance(self.diagnostics.events)

    def count(self, predictions: Predictions, metadata: Array) -> None:
        """Count some events and their problems."""
        self.diagnostics.add(predictions)
        accepted = metadata[predictions.accepted] if predictions.rejections else metadata
        self.repeats += int(np.count_nonzero(accepted["is_repeat"]))
        self.timeless += int(np.count_nonzero(accepted["time"] == np.inf))

    def measure(self, predictions: Predictions, is_left_out: Array | None = None) -> None:
        """Add some predictions to the metrics. `is_left_out` has an entry for each accepted event."""
        if len(predictions.classes) != len(self.class_names):
            self.class_names = class_names(predictions.classes)
        for name in self.scorecards.keys() - self.withheld:
            output = predictions.outputs[name]
            rows = output.judged(predictions.targets, is_left_out)
            self.scorecards[name].add(rows)
            if self.traces:
                curve, sample = self.traces[name]
                curve.add(output.task.losses(rows))
                sample.add(rows)

    def warnings(self) -> list[str]:
        return [*self.notes, *self.diagnostics.warnings(), *self.diagnostics.label_warnings(is_whole=True)]

    def summary(self, as_json: bool, with_tables: bool = False, beta: float = 1) -> dict[str, Any]:
        """Return the counts and the metrics. For text, it lists only the first few fields with missing values."""
        models = {
            name: card.metrics(beta) | (card.tables(self.class_names, beta) if with_tables else {})
            for name, card in self.scorecards.items()
        }
        report = self.diagnostics.report()
        if not as_json and (more := len(report["missing"]) - _FIELDS_IN_TEXT) > 0:
            report["missing"] = dict(islice(report["missing"].items(), _FIELDS_IN_TEXT)) | {"more fields": more}
        return report | {"models": models}
