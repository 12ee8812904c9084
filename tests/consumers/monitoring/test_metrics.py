import time

import numpy as np
import pytest

from consumers.monitoring.metrics import Metrics, set_only
from consumers.monitoring.quality import RollingQuality
from harness import streams
from stream_learner.pipeline.config import load_config

CONFIG = load_config(streams.config() | {"name": "p"})


@pytest.fixture
def metrics():
    metrics = Metrics(CONFIG)
    for role in ("trainer", "scorer"):
        metrics.start_at_zero(role)
    return metrics


def scraped(metrics, name):
    """Return a metric's values, by their labels after `pipeline`."""
    samples = [sample for family in metrics.collect() for sample in family.samples]
    return {tuple(s.labels.values())[1:]: s.value for s in samples if s.name == f"stream_learner_{name}"}


def test_counters_start_at_zero_and_undefined_gauges_are_absent(metrics):
    families = list(metrics.collect())
    samples = [sample for family in families for sample in family.samples]
    assert [family.name for family in families if family.type == "gauge"] == ["stream_learner_ready"]
    assert {(sample.labels["pipeline"], sample.value) for sample in samples} == {("p", 0)}
    assert not any(sample.name.endswith("_created") for sample in samples)
    assert scraped(metrics, "retries_total") == {("trainer",): 0, ("scorer",): 0}


def test_an_age_is_computed_at_the_scrape(metrics, monkeypatch):
    metrics.set_model("scorer", 3, committed_at=100)
    monkeypatch.setattr(time, "time", lambda: 160)
    assert scraped(metrics, "model_age_seconds") == {("scorer",): 60}


def test_a_role_replaces_and_clears_only_its_own_gauges(metrics):
    for champion in ("main", "bayes"):
        set_only(metrics.model_answering, "scorer", {champion: 1})
    metrics.lag_events.labels("trainer").set(5)
    metrics.clear_gauges("trainer", but=(metrics.ready,))
    assert scraped(metrics, "model_answering") == {("scorer", "bayes"): 1}
    assert (scraped(metrics, "lag_events"), len(scraped(metrics, "ready"))) == ({}, 2)


def test_a_histogram_counts_a_value_on_a_bound_below_it_and_a_negative_one_as_zero(metrics):
    metrics.latency_seconds.observe("scorer", np.array([-3, 0.005, 1, 1000]))
    buckets = scraped(metrics, "latency_seconds_bucket")
    assert [buckets["scorer", bound] for bound in ("0.005", "0.5", "1.0", "+Inf")] == [2, 2, 3, 4]
    assert scraped(metrics, "latency_seconds_sum") == {("scorer",): pytest.approx(1001.005)}


def test_rolling_metrics_are_exported_for_as_long_as_their_owner_keeps_the_window(metrics):
    quality = RollingQuality(CONFIG, metrics, "trainer", "prequential")
    predictions = streams.pipeline().learn(streams.events(50))
    quality.window("main").add(predictions.outputs["main"].judged(predictions.targets, np.zeros(50, np.bool_)))
    assert scraped(metrics, "rolling_events") == {("main", "prequential"): 50}
    quality.clear()
    assert scraped(metrics, "rolling_events") == {}
