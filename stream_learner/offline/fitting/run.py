"""The record of one pass of predictions: what became of the events, and how each model did."""

from itertools import islice
from typing import Any

from stream_learner.core.jit import Array
from stream_learner.metrics.trace import LossCurve, Sample
from stream_learner.pipeline.config import ModelConfig
from stream_learner.pipeline.diagnostics import Diagnostics
from stream_learner.pipeline.predictions import Predictions
from stream_learner.tasks.labels import class_names

_FIELDS_IN_TEXT = 20


class Run:
    def __init__(self, config: ModelConfig, is_charted: bool, is_measured: bool = True) -> None:
        self.diagnostics = Diagnostics(config)
        self.scorecards = {name: config.task_of(name).scorecard() for name in config.models if is_measured}
        self.traces = {name: (LossCurve(), Sample(3)) for name in config.models if is_charted}
        self.class_names: list[str] = []  # in the order of the scorecards
        self.withheld: list[str] = []  # the models whose figures would not be honest
        self.notes: list[str] = []

    def add(self, results: Predictions) -> None:
        self.diagnostics.add(results)
        self.measure(results)

    def measure(self, results: Predictions, is_left_out: Array | None = None) -> None:
        """`is_left_out` has an entry for each accepted event."""
        if len(results.classes) != len(self.class_names):
            self.class_names = class_names(results.classes)
        for name in (name for name in self.scorecards if name not in self.withheld):
            output = results.outputs[name]
            rows = output.judged(results.targets, is_left_out)
            self.scorecards[name].add(rows)
            if self.traces:
                curve, sample = self.traces[name]
                curve.add(output.task.losses(rows))
                sample.add(rows)

    def warnings(self) -> list[str]:
        return [*self.notes, *self.diagnostics.warnings(), *self.diagnostics.label_warnings(is_whole=True)]

    def summary(self, as_json: bool, with_tables: bool = False, beta: float = 1) -> dict[str, Any]:
        """As text, only the first few fields with missing values are listed."""
        models = {
            name: card.metrics(beta) | (card.tables(self.class_names, beta) if with_tables else {})
            for name, card in self.scorecards.items()
        }
        report = self.diagnostics.report()
        if not as_json and (more := len(report["missing"]) - _FIELDS_IN_TEXT) > 0:
            report["missing"] = dict(islice(report["missing"].items(), _FIELDS_IN_TEXT)) | {"more fields": more}
        return report | {"models": models}
