"""Files that are sorted by their label, and records that were sent again."""

import io

import numpy as np
import pandas as pd
import pytest

from harness import streams
from harness.streams import snapshot
from stream_learner import Pipeline
from stream_learner.fitting import Schedule, folds, in_memory, validate
from stream_learner.offline.sources.chunks import Chunk
from stream_learner.offline.sources.label_order import is_grouped_by_label
from stream_learner.pipeline.config import load_config

RANDOM = np.random.default_rng(0)
USERS = streams.config(features={"category": ["user"]})


def coin_flips(size=2000):
    """Every other hundred is sent twice."""
    labels = np.random.default_rng(0).choice(["no", "yes"], size).tolist()
    events = [{"id": f"e{i}", "user": f"u{i}", "sent": i, "y": label} for i, label in enumerate(labels)]
    return [
        event for first in range(0, size, 200) for event in events[first : first + 200] + events[first : first + 100]
    ]


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.jsonl", ()), ("a.csv", ()), ("a.parquet", ()), ("a.csv", ("--shuffle",)), ("a.jsonl", ("--staleness", 70))],
)
def test_a_repeat_is_seen_counted_and_learned(name, options, write, predicted):
    events = coin_flips()
    result, records = predicted(USERS, write(name, events), *options)
    assert (result.summary["repeats"], result.summary["events_learned"]) == (1000, 3000)
    assert [record["id"] for record in records] == [event["id"] for event in events]
    assert len({record["id"] for record in records if not record.get("seen")}) == 2000
    assert sum(record.get("seen", False) for record in records) == 1000
    assert result.main["auc"] < 0.53


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_only_an_id_and_the_same_content_make_a_repeat(name, write, command):
    differing = [event | {"sent": place} for place, event in enumerate(coin_flips(200))]
    nameless = [event | {"id": None} for event in coin_flips(200)]
    assert command("train", USERS, write(name, differing + nameless)).summary["repeats"] == 0


def test_validate_tests_on_no_copy_of_what_it_learned(write, command):
    result = command("validate", USERS, write("a.csv", coin_flips()))
    assert (result.summary["repeats"], result.summary["events_tested"], result.main["auc"] < 0.53) == (1000, 2000, True)
    for events in (coin_flips(), pd.DataFrame(coin_flips())):
        cards = validate(load_config(USERS), in_memory(events), folds(2), Schedule())["main"]
        assert sum(card.events for card in cards) == 2000


def spells(size, stay):
    return np.cumsum(RANDOM.random(size) > stay) % 2


ORDERS = {
    "two classes": (True, "binary", np.repeat([1, 0], [300, 5000])),
    "three small classes": (True, "multiclass", np.repeat([2, 0, 1], 12)),
    "long runs": (True, "multiclass", np.repeat(RANDOM.integers(4, size=60), 150)),
    "sorted, with a mixed end": (True, "binary", np.r_[np.repeat([0, 1], 4000), RANDOM.integers(2, size=800)]),
    "falling values": (True, "regression", -np.sort(RANDOM.normal(size=5000))),
    "values sorted in groups": (True, "regression", np.sort(RANDOM.normal(size=(8, 300))).ravel()),
    "ratings in runs": (True, "regression", np.repeat([3, 1, 5, 2, 4], 400)),
    "spells": (False, "binary", spells(20_000, 0.97)),
    "a rare class": (False, "binary", RANDOM.random(50_000) < 0.001),
    "a rare class in bursts": (False, "binary", np.repeat(RANDOM.random(5000) < 0.01, 6)),
    "one class": (False, "binary", np.ones(500, int)),
    "a trend": (False, "regression", np.arange(5000) + RANDOM.normal(size=5000)),
    "a smooth season": (False, "regression", np.sin(np.arange(5000) / 200)),
    "mostly zeros": (False, "regression", RANDOM.exponential(size=20_000) * (RANDOM.random(20_000) < 0.002)),
}


@pytest.mark.parametrize("name", ORDERS)
def test_a_sorted_label_is_told_from_a_time_series(name):
    is_grouped, task, labels = ORDERS[name]
    config = load_config(streams.config(label={"field": "y", "task": task}) | {"models": {"m": {"kind": "tree"}}})
    events = [{"y": label} for label in labels.tolist()]
    chunks = [Chunk(events[first : first + 777]) for first in range(0, len(events), 777)]
    assert is_grouped_by_label(config, lambda: chunks) == is_grouped


def test_a_mixed_file_is_judged_by_its_first_chunk():
    chunks = iter([Chunk(streams.events(3000)), "unread"])
    assert not is_grouped_by_label(load_config(streams.config()), lambda: chunks)
    assert list(chunks) == ["unread"]


def test_events_in_the_order_of_their_times_stay_in_it():
    config = load_config(streams.config(label=streams.LABEL | {"time": "at"}))
    events = [{"y": "no" if i < 500 else "yes", "at": 1_700_000_000 + i} for i in range(1000)]
    assert not is_grouped_by_label(config, in_memory(events))
    assert is_grouped_by_label(config, in_memory([event | {"at": event["at"] % 500} for event in events]))


def test_a_sorted_file_is_learned_shuffled_unless_told(write, command, predicted, monkeypatch, tmp_path):
    events, config = sorted(streams.events(3000), key=lambda event: event["y"]), streams.config()
    path = write("a.csv", events)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    result, records = predicted(config, "-")
    assert [record["id"] for record in records] == [event["id"] for event in events]
    assert "--in-order" in result.err
    assert 0.8 < result.main["auc"] < 0.9
    assert command("validate", config, path).main["accuracy"] > 0.75
    assert "shuffled" not in command("train", config, path, "--in-order", "-o", tmp_path / "model").err
    (expected := streams.pipeline()).learn(events)
    assert snapshot(Pipeline.load(tmp_path / "model")) == snapshot(expected)
