"""The Prometheus metrics. A value that is not defined is absent, never zero."""

import copy
import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from typing import Literal, NamedTuple, Self

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from consumers.monitoring.series import series_of
from stream_learner.core.jit import Array
from stream_learner.metrics.drift import LossDrift
from stream_learner.metrics.window import RollingWindow
from stream_learner.pipeline.config import Config, ModelConfig
from stream_learner.pipeline.predictions import Predictions
from stream_learner.tasks.base import Classification

PREFIX = "stream_learner_"
# name: the help text, and the labels after `pipeline` and `role`
_COUNTERS = {
    "events": ("Events by what became of them.", ("outcome",)),
    "rejected_events": ("Rejected events by reason, and by field where one is to blame.", ("reason", "field")),
    "missing_values": ("Accepted events that lacked a field.", ("field",)),
    "cut_values": ("Lists and texts that were cut at the limit.", ("field",)),
    "resent_events": ("Events with an id and the same bytes as a recent one. They count in no metric of quality.", ()),
    "joined_events": ("Events by what the label join found for them.", ("outcome",)),
    "labels": ("Records of the label topic by what became of them.", ("outcome",)),
    "drifts": ("Times that drift was flagged in a model's loss or score, or in an input.", ("kind", "subject")),
    "retries": ("Times that a role started over after an error of Kafka or Redis.", ()),
}
# An age is set as the time of its event, and turned into an age when it is scraped.
_GAUGES = {
    "ready": ("1 while the role is connected and working or standing by.", ()),
    "trainer_active": ("1 for a trainer that is learning, and not standing by.", ()),
    "trainer_partitions": ("How many partitions of the events topic one of several trainers has.", ()),
    "lag_events": ("Offsets between the role and the end of its partitions.", ()),
    "model_version": ("The version last committed, or being served.", ()),
    "model_age_seconds": ("Time since that version was committed.", ()),
    "model_source_up": ("0 while the scorer cannot refresh its model from Redis.", ()),
    "model_pinned": ("1 while the scorer serves a pinned version.", ()),
    "model_answering": ("1 for the model that answers.", ("model",)),
    "drift_age_seconds": ("Time since drift was last flagged.", ("kind", "subject")),
    "shift_index": ("The population stability index of an input or a score.", ("kind", "subject")),
    "field_influence": ("The deviation of what a field adds to recent answers, for the top fields.", ("field",)),
    "checkpoint_size_bytes": ("The size of the last checkpoint.", ()),
    "table_load_ratio": ("The share of hashed slots in use.", ("model",)),
    "served_left_out_ratio": ("The share of recent predictions that served metrics leave out: seen, or version 0.", ()),
    "label_coverage_ratio": ("The share of recently joined events that met a label.", ()),
    "label_age_seconds": ("Time since the newest label that was read.", ()),
    "labels_waiting": ("Labels in the join's table.", ()),
    "labels_overdue_seconds": ("How long the next event has waited, past its wait, for newer labels.", ()),
    "join_lag_seconds": ("How long the next event has been past its wait, for any reason.", ()),
    "label_partitions_idle": ("Silent label partitions that are no longer waited for.", ()),
}
_ROLLING = {
    "auc": "Area under the ROC curve, exact",
    "log_loss": "Mean log loss",
    "pr_auc": "Average precision",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f_beta": "The F1 score",
    "rmse": "Root mean squared error",
    "r_squared": "R-squared",
    "correlation": "Correlation of predictions and labels",
    "mse": "Mean squared error",
    "mae": "Mean absolute error",
    "kmeans_cost": "Mean squared distance to the nearest centre",
    "predicted_over_actual": "The sum of scores over the sum of labels",
    "calibration_error": "The mean gap between score and true rate, over ten bins of scores",
    "events": "How many events there are",
}
_HISTOGRAMS = {
    "latency_seconds": (
        "From an event's Kafka timestamp to the commit of its prediction.",
        np.array([0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, np.inf]),
    ),
    "label_delay_seconds": (
        "From an event to its label.",
        np.array(
            [1, 3, 10, 30, 100, 300, 900, 1800, 3600, 10_800, 43_200, 86_400, 259_200, 604_800, 2_592_000, np.inf]
        ),
    ),
}


_MARKS = {"drift": "flagged %s", "change": "changed: %s"}  # the log holds back repeats of each apart


class Mark(NamedTuple):
    """Something that happened, for the live page."""

    time: float
    kind: Literal["drift", "change"]
    text: str


class Metrics(Collector):
    """One for a process. Each role writes through its own view, from `of_role`."""

    def __init__(self, config: Config) -> None:
        self._config, self._role = config, ""
        self._lock = threading.Lock()
        self._values: dict[tuple[str, ...], float] = {}  # by name, role and further labels
        self._windows: dict[tuple[str, str], RollingWindow] = {}
        self._buckets: dict[tuple[str, str], Array] = {}  # counts and sums, by name and role
        self._flags: dict[tuple[str, str], Array] = {}
        self._loss_drifts: dict[tuple[str, str], LossDrift] = {}  # by model and stage, like the windows
        self._marks: deque[Mark] = deque(maxlen=100)

    def of_role(self, role: str) -> Self:
        view = copy.copy(self)
        view._role = role
        view.set("ready", False)
        for name, *labels in series_of(role, self._config):
            if name in _HISTOGRAMS:
                view.observe(name, np.zeros(0))
            else:
                view.count(name, 0, *labels)
        return view

    def value(self, name: str, role: str, *labels: str) -> float | None:
        return self._values.get((name, role, *labels))

    def values(self, name: str) -> dict[tuple[str, ...], float]:
        """Of all roles, by role and further labels."""
        with self._lock:
            return {key[1:]: value for key, value in self._values.items() if key[0] == name}

    def set_only(self, name: str, by_label: dict[str, float]) -> None:
        """Replace all of this role's values of a gauge."""
        with self._lock:
            for key in [key for key in self._values if key[:2] == (name, self._role)]:
                del self._values[key]
            self._values.update({(name, self._role, label): float(value) for label, value in by_label.items()})

    def set(self, name: str, value: float, *labels: str) -> None:
        with self._lock:
            self._values[name, self._role, *labels] = float(value)

    def count(self, name: str, amount: float = 1, *labels: str) -> None:
        self.set(name, (self.value(name, self._role, *labels) or 0) + amount, *labels)

    def clear_gauges(self, but: tuple[str, ...]) -> None:
        with self._lock:
            for key in [
                key for key in self._values if key[0] in _GAUGES and key[0] not in but and key[1] == self._role
            ]:
                del self._values[key]

    def count_outcomes(self, **outcomes: int) -> None:
        for outcome, amount in outcomes.items():
            self.count("events", amount, outcome)

    def count_events(self, predictions: Predictions, config: ModelConfig, **outcomes: int) -> None:
        causes = Counter((rejection.reason, rejection.field or "") for rejection in predictions.rejections.values())
        tombstones = causes.pop(("tombstone", ""), 0)
        self.count_outcomes(**outcomes, rejected=causes.total(), tombstone=tombstones)
        for cause, amount in causes.items():
            self.count("rejected_events", amount, *cause)
        for name, amounts in (("missing_values", predictions.missing), ("cut_values", predictions.cut)):
            for index in np.flatnonzero(amounts):
                self.count(name, amounts[index], config.features.fields[index])

    def set_model(self, version: int, committed_at: float | None) -> None:
        self.set("model_version", version)
        if committed_at is not None:
            self.set("model_age_seconds", committed_at)

    def observe(self, name: str, seconds: Array) -> None:
        bounds, seconds = _HISTOGRAMS[name][1], np.fmax(seconds, 0)  # the producer's clock may be ahead
        buckets = np.searchsorted(bounds, seconds)
        added = np.array([np.bincount(buckets, weights, len(bounds)) for weights in (None, seconds)])
        with self._lock:
            self._buckets[name, self._role] = self._buckets.get((name, self._role), 0) + added

    def note_share(self, name: str, flags: Array) -> None:
        """Set a gauge to the share of true flags in the last window of them."""
        recent = np.concatenate([self._flags.get((name, self._role), flags[:0]), flags])[-self._config.service.window :]
        self._flags[name, self._role] = recent
        if len(recent):
            self.set(name, np.count_nonzero(recent) / len(recent))

    def window(self, model: str, stage: str) -> RollingWindow:
        with self._lock:
            if (model, stage) not in self._windows:
                self._windows[model, stage] = RollingWindow(
                    self._config.task_of(model).scorecard, self._config.service.window
                )
            return self._windows[model, stage]

    def drop_windows(self, stage: str) -> None:
        with self._lock:
            for model in self._config.models:
                self._windows.pop((model, stage), None)
                self._loss_drifts.pop((model, stage), None)

    def windows(self) -> dict[tuple[str, str], RollingWindow]:
        with self._lock:
            return dict(self._windows)

    def watch_loss(self, model: str, stage: str, rows: Array) -> None:
        """Look for drift in the rows of `judged`."""
        if self._config.service.drift:
            task = self._config.task_of(model)
            if (model, stage) not in self._loss_drifts:
                self._loss_drifts[model, stage] = LossDrift(is_log_loss=isinstance(task, Classification))
            if self._loss_drifts[model, stage].has_risen(task.losses(rows)):
                self.flag_drift("loss", model, f"{stage} loss")

    def flag_drift(self, kind: str, subject: str, words: str = "") -> None:
        self.count("drifts", 1, kind, subject)
        self.set("drift_age_seconds", time.time(), kind, subject)
        self.mark("drift", f"drift in the {words or kind} of {subject}")

    def mark(self, kind: Literal["drift", "change"], text: str) -> None:
        self._marks.append(Mark(time.time(), kind, text))
        logging.getLogger(self._role).log(logging.WARNING if kind == "drift" else logging.INFO, _MARKS[kind], text)

    def marks(self) -> list[Mark]:
        return list(self._marks.copy())

    def describe(self) -> Iterator[Metric]:
        return iter(())

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            values, windows, buckets = dict(self._values), dict(self._windows), dict(self._buckets)
        pipeline = self._config.name
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for family, table in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, (text, labels) in table.items():
                families[name] = family(PREFIX + name, text, labels=["pipeline", "role", *labels])
        for (name, *label_values), value in values.items():
            families[name].add_metric(
                [pipeline, *label_values], time.time() - value if name.endswith("_age_seconds") else value
            )
        rolling = {
            name: GaugeMetricFamily(
                f"{PREFIX}rolling_{name}", f"{text} in the window.", labels=["pipeline", "model", "stage"]
            )
            for name, text in _ROLLING.items()
        }
        clusters = GaugeMetricFamily(
            f"{PREFIX}rolling_cluster_ratio",
            "Each cluster's share of the window.",
            labels=["pipeline", "model", "stage", "cluster"],
        )
        for (model, stage), window in windows.items():
            scorecard = window.scorecard()
            for cluster, share in scorecard.cluster_shares().items():
                clusters.add_metric([pipeline, model, stage, str(cluster)], share)
            for name, value in scorecard.rolling_metrics().items():
                if name in rolling:
                    rolling[name].add_metric([pipeline, model, stage], value)
        histograms = {
            name: HistogramMetricFamily(PREFIX + name, text, labels=["pipeline", "role"])
            for name, (text, _) in _HISTOGRAMS.items()
        }
        for (name, role), (counts, sums) in buckets.items():
            cumulative = zip(map(floatToGoString, _HISTOGRAMS[name][1]), np.cumsum(counts).tolist(), strict=True)
            histograms[name].add_metric([pipeline, role], list(cumulative), sums.sum())
        every = (*families.values(), *rolling.values(), clusters, *histograms.values())
        return (family for family in every if family.samples)
