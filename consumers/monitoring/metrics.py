"""The Prometheus metrics. They only export: what a role needs for its own work, it keeps itself."""

import collections
import logging
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, disable_created_metrics
from prometheus_client.registry import Collector

from consumers.monitoring.collectors import BatchHistogram, RollingMetrics
from stream_learner.events.rejections import REASONS
from stream_learner.join.table import EVENT_OUTCOMES, LABEL_OUTCOMES
from stream_learner.pipeline.config import Config, ModelConfig
from stream_learner.pipeline.predictions import Predictions

_PREFIX = "stream_learner_"
_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_DELAY_BUCKETS = (1, 3, 10, 30, 100, 300, 900, 1800, 3600, 10_800, 43_200, 86_400, 259_200, 604_800, 2_592_000)
_MOST_FIELDS = 256  # later fields of a very wide configuration get their series when they first count something
_OUTCOMES = {
    "trainer": ("learned", "unlabelled", "bad_label", "sampled_out", "rejected", "tombstone"),
    "scorer": ("predicted", "rejected", "tombstone"),
    "evaluator": ("counted", "unlabelled", "seen", "untrained", "foreign", "unreadable"),
}


class Annotation(NamedTuple):
    """Something that happened, which the live page lists and draws on its charts."""

    time: float
    kind: Literal["drift", "change"]
    text: str


class Metrics(Collector):
    """The metrics of one process. The first label of each is the role: `metrics.lag_events.labels("scorer").set(0)`.

    A scrape adds the prefix of the names and the label `pipeline`. A value that is not defined is absent, never zero.
    """

    def __init__(self, config: Config) -> None:
        disable_created_metrics()
        self._config, self._registry = config, CollectorRegistry()
        self._gauges: list[Gauge] = []
        self.annotations: collections.deque[Annotation] = collections.deque(maxlen=100)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, ["role", *labels], registry=self._registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            self._gauges.append(Gauge(name, text, ["role", *labels], registry=self._registry))
            return self._gauges[-1]

        self.events = counter("events", "Events by what became of them.", "outcome")
        self.rejected_events = counter(
            "rejected_events", "Rejected events by reason, and by field where one is to blame.", "reason", "field"
        )
        self.missing_values = counter("missing_values", "Accepted events that lacked a field.", "field")
        self.cut_values = counter("cut_values", "Lists and texts that were cut at the limit.", "field")
        self.resent_events = counter(
            "resent_events", "Events with an id and the same bytes as a recent one. They count in no metric of quality."
        )
        self.joined_events = counter("joined_events", "Events by what the label join found for them.", "outcome")
        self.labels = counter("labels", "Records of the label topic by what became of them.", "outcome")
        self.drifts = counter(
            "drifts", "Times that drift was flagged in a model's loss or score, or in an input.", "kind", "subject"
        )
        self.retries = counter("retries", "Times that a role started over after an error of Kafka or Redis.")
        self.ready = gauge("ready", "1 while the role is connected and working or standing by.")
        self.trainer_active = gauge("trainer_active", "1 for a trainer that is learning, and not standing by.")
        self.trainer_partitions = gauge(
            "trainer_partitions", "How many partitions of the events topic one of several trainers has."
        )
        self.lag_events = gauge("lag_events", "Offsets between the role and the end of its partitions.")
        self.model_version = gauge("model_version", "The version last committed, or being served.")
        self.model_age_seconds = gauge("model_age_seconds", "Time since that version was committed.")
        self.model_source_up = gauge("model_source_up", "0 while the scorer cannot refresh its model from Redis.")
        self.model_pinned = gauge("model_pinned", "1 while the scorer serves a pinned version.")
        self.model_answering = gauge("model_answering", "1 for the model that answers.", "model")
        self.drift_age_seconds = gauge("drift_age_seconds", "Time since drift was last flagged.", "kind", "subject")
        self.shift_index = gauge(
            "shift_index", "The population stability index of an input or a score.", "kind", "subject"
        )
        self.field_influence = gauge(
            "field_influence", "The deviation of what a field adds to recent answers, for the top fields.", "field"
        )
        self.checkpoint_size_bytes = gauge("checkpoint_size_bytes", "The size of the last checkpoint.")
        self.table_load_ratio = gauge("table_load_ratio", "The share of hashed slots in use.", "model")
        self.served_left_out_ratio = gauge(
            "served_left_out_ratio",
            "The share of recent predictions that served metrics leave out: seen, or version 0.",
        )
        self.label_coverage_ratio = gauge(
            "label_coverage_ratio", "The share of recently joined events that met a label."
        )
        self.label_age_seconds = gauge("label_age_seconds", "Time since the newest label that was read.")
        self.labels_waiting = gauge("labels_waiting", "Labels in the join's table.")
        self.labels_overdue_seconds = gauge(
            "labels_overdue_seconds", "How long the next event has waited, past its wait, for newer labels."
        )
        self.join_lag_seconds = gauge(
            "join_lag_seconds", "How long the next event has been past its wait, for any reason."
        )
        self.label_partitions_idle = gauge(
            "label_partitions_idle", "Silent label partitions that are no longer waited for."
        )
        self.latency_seconds = BatchHistogram(
            "latency_seconds", "From an event's Kafka timestamp to the commit of its prediction.", _LATENCY_BUCKETS
        )
        self.label_delay_seconds = BatchHistogram("label_delay_seconds", "From an event to its label.", _DELAY_BUCKETS)
        self.rolling = RollingMetrics()
        for collector in (self.rolling, self.latency_seconds, self.label_delay_seconds):
            self._registry.register(collector)

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            exported = Metric(_PREFIX + family.name, family.documentation, family.type)
            for name, labels, value, *_ in family.samples:
                exported.add_sample(_PREFIX + name, {"pipeline": self._config.name} | labels, value)
            if exported.samples:
                yield exported

    def start_at_zero(self, role: str) -> None:
        """Create the counters and histograms that a role can have, or `rate()` would miss their first rise."""
        config, fields = self._config, self._config.features.fields[:_MOST_FIELDS]
        self.ready.labels(role)
        self.retries.labels(role)
        add_counts(self.events, role, dict.fromkeys(_OUTCOMES[role], 0))
        if role != "evaluator":
            self.resent_events.labels(role)
            for reason in sorted(set(REASONS) - {"tombstone", "bad_row"}):
                self.rejected_events.labels(role, reason, "")
            for field in fields:
                self.rejected_events.labels(role, "bad_value", field)
                self.missing_values.labels(role, field)
                self.cut_values.labels(role, field)
        if role == "scorer":
            self.latency_seconds.observe(role, np.zeros(0))
        elif config.label and config.label.topic:
            self.label_delay_seconds.observe(role, np.zeros(0))
            add_counts(self.joined_events, role, dict.fromkeys(EVENT_OUTCOMES, 0))
            add_counts(self.labels, role, dict.fromkeys(LABEL_OUTCOMES, 0))
        if config.service.drift:
            for model in config.models:
                self.drifts.labels(role, "score" if role == "scorer" else "loss", model)
            if role == "scorer":
                for field in fields:
                    self.drifts.labels(role, "input", field)

    def clear_gauges(self, role: str, but: tuple[Gauge, ...]) -> None:
        """Remove a role's series from all gauges except those in `but`."""
        for gauge in set(self._gauges).difference(but):
            set_only(gauge, role, {})

    def count_input_problems(self, role: str, predictions: Predictions, config: ModelConfig) -> None:
        """Count a batch's tombstones and rejected events, and its missing and cut values."""
        causes = collections.Counter((why.reason, why.field or "") for why in predictions.rejections.values())
        tombstones = causes.pop(("tombstone", ""), 0)
        add_counts(self.events, role, {"rejected": causes.total(), "tombstone": tombstones})
        for (reason, field), amount in causes.items():
            self.rejected_events.labels(role, reason, field).inc(amount)
        for counter, amounts in ((self.missing_values, predictions.missing), (self.cut_values, predictions.cut)):
            for index in np.flatnonzero(amounts):
                counter.labels(role, config.features.fields[index]).inc(int(amounts[index]))

    def set_model(self, role: str, version: int, committed_at: float | None) -> None:
        self.model_version.labels(role).set(version)
        if committed_at is not None:
            set_age(self.model_age_seconds.labels(role), committed_at)

    def flag_drift(self, role: str, kind: str, subject: str, title: str = "") -> None:
        """Count, log and annotate a drift. The text calls it by `title`, or else by its kind."""
        text = f"drift in the {title or kind} of {subject}"
        self.drifts.labels(role, kind, subject).inc()
        set_age(self.drift_age_seconds.labels(role, kind, subject), time.time())
        self.annotations.append(Annotation(time.time(), "drift", text))
        logging.getLogger(role).warning("flagged %s", text)

    def annotate_change(self, role: str, text: str) -> None:
        """Log and annotate a change in what is served."""
        self.annotations.append(Annotation(time.time(), "change", text))
        logging.getLogger(role).info("changed: %s", text)


def values(metric: Counter | Gauge) -> dict[tuple[str, ...], float]:
    """Return the value of each of a metric's series, by its role and further labels."""
    return {tuple(sample.labels.values()): sample.value for family in metric.collect() for sample in family.samples}


def add_counts(counter: Counter, role: str, by_label: dict[str, int]) -> None:
    for label, amount in by_label.items():
        counter.labels(role, label).inc(amount)


def set_age(series: Gauge, since: float) -> None:
    """Make a gauge's series give the seconds that have passed since then, whenever it is scraped."""
    series.set_function(lambda: time.time() - since)


def set_only(gauge: Gauge, role: str, by_label: dict[str, float]) -> None:
    """Replace all of a role's series of a gauge."""
    for label, value in by_label.items():
        gauge.labels(role, label).set(value)
    for labels in values(gauge).keys() - {(role, label) for label in by_label}:
        if labels[0] == role:
            gauge.remove(*labels)
