"""The record of one pass of predictions: what became of the events, and how each model did."""

from typing import Any

from stream_learner.account import Account
from stream_learner.config import ModelConfig
from stream_learner.metrics.measures import judged, losses
from stream_learner.metrics.scorecard import Scorecard
from stream_learner.metrics.trace import LossCurve, Sample
from stream_learner.pipeline import Predictions


class Run:
    def __init__(self, config: ModelConfig, is_charted: bool, is_measured: bool = True) -> None:
        self.account = Account(config)
        self.scorecards = {name: Scorecard(config.task_of(name)) for name in config.models if is_measured}
        self.traces = {name: (LossCurve(), Sample(3)) for name in config.models if is_charted}

    def add(self, results: Predictions) -> None:
        self.account.add(results)
        for name, output in results.outputs.items() if self.scorecards else ():
            rows = judged(output, results.targets)
            self.scorecards[name].add(rows)
            if self.traces:
                curve, sample = self.traces[name]
                curve.add(losses(output.task, rows))
                sample.add(rows)

    def warnings(self) -> list[str]:
        return [*self.account.warnings(), *self.account.label_warnings()]

    def summary(self, classes: list[str] | None = None, beta: float = 1) -> dict[str, Any]:
        """With `classes`, the tables too."""
        cards = self.scorecards.items()
        models = {name: card.metrics(beta) | (card.tables(classes, beta) if classes else {}) for name, card in cards}
        return self.account.report() | {"models": models}
