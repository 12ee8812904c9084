"""No single event, and no odd field, may harm a model."""

import numpy as np
import pytest

from harness import streams
from harness.streams import auc
from stream_learner.core import hashing
from stream_learner.features import scaling

KINDS = ["logistic", "naive_bayes"]
CROSSED = streams.FEATURES | {"cross": [["a", "site"]], "polynomial": 2}
EVENTS = streams.events(8000)
ODD = [{"a": value} for value in (1e4, 1e12, 1e308, -1e308, 1e-45)]
ODD += [{"query": "w1 w2 w3 " * 110_000}, {"site": list(range(100_000))}]


def quality(kind, events, features=streams.FEATURES, last=5000):
    return auc(events[-last:], streams.pipeline(kind, features).learn(events).score[-last:])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("position", [0, 1, 2, 10, 3000])
@pytest.mark.parametrize("features", [streams.FEATURES, CROSSED], ids=["plain", "crossed"])
def test_one_odd_event_does_no_harm(kind, position, features):
    before, after = EVENTS[:position], EVENTS[position : position + 5000]
    clean = quality(kind, before + after, features)
    for change in ODD:
        assert quality(kind, [*before, EVENTS[0] | change, *after], features) > clean - 0.005, str(change)[:30]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "extra", [lambda index: 1.7e12 + 37 * index, lambda index: 4.2, lambda index: int(index > 6000)]
)
def test_a_useless_field_costs_little(kind, extra):
    events = [event | {"extra": extra(index)} for index, event in enumerate(EVENTS)]
    features = streams.FEATURES | {"number": ["a", "b", "c", "extra"]}
    assert quality(kind, events, features, last=1500) > quality(kind, EVENTS, last=1500) - 0.01


@pytest.mark.parametrize("kind", KINDS)
def test_units_do_not_matter(kind):
    shifted = [event | {"a": 5000 + 70 * event["a"], "b": event["b"] * 1e-20} for event in EVENTS]
    assert quality(kind, shifted) == pytest.approx(quality(kind, EVENTS), abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("factor", "shift"), [(1000, 0), (0.001, 0), (1, 1e6)])
def test_a_scale_that_changes_for_good_is_followed(kind, factor, shift):
    later = streams.events(12_000, seed=1)
    changed = [event | {"a": event["a"] * factor + shift} for event in later]
    assert quality(kind, EVENTS + changed, last=4000) > quality(kind, EVENTS + later, last=4000) - 0.01


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("outlier", [1e12, 1e-45])
def test_an_outlier_in_a_field_that_was_constant_does_no_harm(kind, outlier):
    start = [event | {"a": 0} for event in EVENTS[:1000]]
    spoiled = [*start[:500], start[500] | {"a": outlier}, *start[501:]]
    assert quality(kind, spoiled + EVENTS[1000:6000]) > quality(kind, start + EVENTS[1000:6000]) - 0.005


@pytest.mark.parametrize("seed", range(3))
def test_a_speck_in_a_rare_flag_does_no_harm(seed):
    flags = np.random.default_rng(seed).random(5000) < 0.05
    start = [event | {"c": 0} for event in streams.events(6000, seed)]
    after = [event | {"c": int(flag)} for event, flag in zip(EVENTS, flags, strict=False)]
    assert (
        quality("naive_bayes", [*start, start[0] | {"c": 1e-45}, *after])
        > quality("naive_bayes", start + after) - 0.005
    )


def test_scaling_is_the_mean_and_deviation_of_all_but_the_two_extremes():
    values = np.random.default_rng(0).normal(50, 7, (500, 1))
    stats = scaling.new_statistics(1)
    scaled = streams.scaled(stats, values, np.ones(500, bool))
    kept = np.sort(values[:-1, 0])[1:-1]
    assert scaled.z[-1, 0] == pytest.approx((values[-1, 0] - kept.mean()) / kept.std())


def test_the_hash_never_changes():
    assert hashing.field_seeds(["site", "é"]).tolist() == [13245443506068261493, 2536656207217688990]
    model = streams.pipeline("naive_bayes", {"category": ["site"], "text": ["query"], "cross": [["site", "query"]]})
    model.learn([{"site": "news", "query": "Straße", "y": "yes"}])
    assert model.state["models/main/table"].changed_since(0).tolist() == [5131, 93548, 199656]
