"""What a trainer reports of its work: counts of events, prequential quality, and warnings about its input."""

import time

from consumers.feeds.feed import FeedBatch
from consumers.monitoring.metrics import add_counts
from consumers.monitoring.quality import RollingQuality
from consumers.runtime.role import Role
from stream_learner.core.jit import Array
from stream_learner.pipeline.diagnostics import Diagnostics
from stream_learner.pipeline.predictions import Predictions
from stream_learner.store.writer import TrainerStats

_DIAGNOSED_SECONDS, _DIAGNOSED_EVENTS = 60, 100
_STORED_EVENTS, _STORED_METRICS = 10_000, ("auc", "log_loss", "accuracy", "rmse", "mae", "kmeans_cost")


class TrainingMonitor:
    """Looks at the predictions that learning makes, from when a trainer becomes active until it stops."""

    def __init__(self, role: Role, quality: RollingQuality) -> None:
        self._role, self._quality = role, quality
        self._diagnostics, self._diagnostics_since = Diagnostics(role.config), time.monotonic()
        self._warnings: list[str] = []
        quality.last_drift_at = None

    def judge(self, batch: FeedBatch, predictions: Predictions, is_resent: Array) -> None:
        """Add a batch to each model's prequential quality, without the events that were sent again."""
        for model, output in predictions.outputs.items():
            rows = output.judged(predictions.targets, is_resent)
            # Joined events are predicted with the labels of those just before them, which no scorer had at the time.
            if batch.labels is None:
                self._quality.window(model).add(rows)
            self._quality.watch_loss(model, rows)

    def count(self, predictions: Predictions, learned: int, resent: int) -> None:
        """Count a batch's events by what became of them."""
        metrics, role = self._role.metrics, self._role.name
        self._diagnostics.add(predictions)
        bad, sampled_out = predictions.bad_labels, max(predictions.good_labels - learned, 0)
        # Where all models are clusterings, an event with a bad label is learned too. A counter cannot fall.
        unlabelled = max(len(predictions.targets) - learned - bad - sampled_out, 0)
        outcomes = {"learned": learned, "bad_label": bad, "sampled_out": sampled_out, "unlabelled": unlabelled}
        add_counts(metrics.events, role, outcomes)
        metrics.count_input_problems(role, predictions, self._role.config)
        metrics.resent_events.labels(role).inc(resent)

    def warnings(self) -> list[str]:
        """Return the warnings about the last minute's events, once there are enough to judge by."""
        diagnostics, is_old = self._diagnostics, time.monotonic() > self._diagnostics_since + _DIAGNOSED_SECONDS
        if diagnostics.events >= _DIAGNOSED_EVENTS or diagnostics.rejected or diagnostics.bad_labels:
            self._warnings = [*diagnostics.warnings(with_positions=False), *diagnostics.label_warnings()]
        if is_old and diagnostics.events >= _DIAGNOSED_EVENTS:
            self._diagnostics, self._diagnostics_since = diagnostics.renewed(), time.monotonic()
        return self._warnings

    def stats(self, lag: int) -> TrainerStats:
        """Return what is stored beside a checkpoint."""
        found = {model: window.metrics(_STORED_EVENTS) for model, window in self._quality.windows.items()}
        stored = {model: {key: of[key] for key in _STORED_METRICS if key in of} for model, of in found.items()}
        return TrainerStats(lag, self._quality.last_drift_at, stored)
