"""The Prometheus metrics. A value that is not defined is absent, never zero."""

import copy
import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import Self

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from stream_learner.config import Config, ModelConfig
from stream_learner.jit import Array
from stream_learner.metrics.trackers import Window
from stream_learner.predictions import Predictions

PREFIX = "stream_learner_"
# name: the help text, and the labels after `pipeline` and `role`
_COUNTERS = {
    "events": ("Events by what became of them.", ("outcome",)),
    "rejected_events": ("Rejected events by reason.", ("reason",)),
    "missing_values": ("Accepted events that lacked a field.", ("field",)),
    "cut_values": ("Lists and texts that were cut at the limit.", ("field",)),
    "retries": ("Times that a role started over after an error of Kafka or Redis.", ()),
}
_GAUGES = {
    "ready": ("1 while the role is connected and working or standing by.", ()),
    "trainer_active": ("1 for the trainer that holds the lease.", ()),
    "lag_events": ("Offsets between the role and the end of its partitions.", ()),
    "model_version": ("The version last committed, or being served.", ()),
    "model_age_seconds": ("Time since that version was committed.", ()),
    "model_source_up": ("0 while the scorer cannot refresh its model from Redis.", ()),
    "checkpoint_size_bytes": ("The size of the last checkpoint.", ()),
    "table_load_ratio": ("The share of hashed slots in use.", ("model",)),
    "served_left_out_ratio": ("The share of recent predictions that served metrics leave out: seen, or version 0.", ()),
}
_ROLLING = {
    "auc": "Area under the ROC curve, exact",
    "log_loss": "Mean log loss",
    "accuracy": "Accuracy",
    "mse": "Mean squared error",
    "mae": "Mean absolute error",
    "kmeans_cost": "Mean squared distance to the nearest centre",
    "events": "How many events there are",
}
_LATENCY_BOUNDS = np.array([0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, np.inf])


class Metrics(Collector):
    """One for a process. Each role writes through its own view, from `of_role`."""

    def __init__(self, config: Config) -> None:
        self._config, self._role = config, ""
        self._lock = threading.Lock()
        self._values: dict[tuple[str, ...], float] = {}  # by name, role and further labels
        self._windows: dict[tuple[str, str], Window] = {}
        self._latency = np.zeros((2, len(_LATENCY_BOUNDS)))  # counts and sums, by bucket
        self._left_out = [np.zeros(0, np.bool_)]

    def of_role(self, role: str) -> Self:
        view = copy.copy(self)
        view._role = role
        view.set("ready", False)
        view.count("retries", 0)
        return view

    def value(self, name: str, role: str, *labels: str) -> float | None:
        return self._values.get((name, role, *labels))

    def set(self, name: str, value: float, *labels: str) -> None:
        with self._lock:
            self._values[name, self._role, *labels] = float(value)

    def count(self, name: str, amount: float = 1, *labels: str) -> None:
        self.set(name, (self.value(name, self._role, *labels) or 0) + amount, *labels)

    def clear(self, *names: str) -> None:
        with self._lock:
            for key in [key for key in self._values if key[0] in names and key[1] == self._role]:
                del self._values[key]

    def count_outcomes(self, **outcomes: int) -> None:
        for outcome, amount in outcomes.items():
            self.count("events", amount, outcome)

    def count_events(self, predictions: Predictions, config: ModelConfig, **outcomes: int) -> None:
        reasons = Counter(rejection.reason for rejection in predictions.rejections.values())
        tombstones = reasons.pop("tombstone", 0)
        self.count_outcomes(**outcomes, rejected=reasons.total(), tombstone=tombstones)
        for reason, amount in reasons.items():
            self.count("rejected_events", amount, reason)
        for name, amounts in (("missing_values", predictions.missing), ("cut_values", predictions.cut)):
            for index in np.flatnonzero(amounts):
                self.count(name, amounts[index], config.features.fields[index])

    def set_model(self, version: int, committed_at: float | None) -> None:
        self.set("model_version", version)
        if committed_at is not None:
            self.set("model_age_seconds", committed_at)  # turned into an age when it is scraped

    def observe_latency(self, seconds: Array) -> None:
        seconds = np.maximum(seconds, 0)  # the producer's clock may be ahead
        buckets = np.searchsorted(_LATENCY_BOUNDS, seconds)
        with self._lock:
            self._latency += [np.bincount(buckets, weights, len(_LATENCY_BOUNDS)) for weights in (None, seconds)]

    def note_left_out(self, flags: Array) -> None:
        self._left_out[0] = recent = np.concatenate([self._left_out[0], flags])[-self._config.service.window :]
        if len(recent):
            self.set("served_left_out_ratio", recent.mean())

    def window(self, model: str, stage: str) -> Window:
        with self._lock:
            if (model, stage) not in self._windows:
                self._windows[model, stage] = Window(self._config.task_of(model), self._config.service.window)
            return self._windows[model, stage]

    def drop_windows(self, stage: str) -> None:
        with self._lock:
            for model in self._config.models:
                self._windows.pop((model, stage), None)

    def describe(self) -> Iterator[Metric]:
        return iter(())

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            values, windows, latency = dict(self._values), dict(self._windows), self._latency.copy()
        pipeline = self._config.name
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for family, table in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, (text, labels) in table.items():
                families[name] = family(PREFIX + name, text, labels=["pipeline", "role", *labels])
        for (name, *label_values), value in values.items():
            families[name].add_metric(
                [pipeline, *label_values], time.time() - value if name == "model_age_seconds" else value
            )
        rolling = {
            name: GaugeMetricFamily(
                f"{PREFIX}rolling_{name}", f"{text} in the window.", labels=["pipeline", "model", "stage"]
            )
            for name, text in _ROLLING.items()
        }
        for (model, stage), window in windows.items():
            for name, value in window.metrics().items():
                rolling[name].add_metric([pipeline, model, stage], value)
        text = "From an event's Kafka timestamp to the commit of its prediction."
        histogram = HistogramMetricFamily(PREFIX + "latency_seconds", text, labels=["pipeline"])
        if latency.any():
            buckets = zip(map(floatToGoString, _LATENCY_BOUNDS), np.cumsum(latency[0]).tolist(), strict=True)
            histogram.add_metric([pipeline], list(buckets), latency[1].sum())
        return (family for family in (*families.values(), *rolling.values(), histogram) if family.samples)
