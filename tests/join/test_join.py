import json
import math
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import streams
from harness.streams import snapshot
from stream_learner import ConfigError, Pipeline
from stream_learner.config.label import Label
from stream_learner.events.formats.arrow_columns import PROBLEM_COLUMN
from stream_learner.join.decoder import JoinDecoder
from stream_learner.join.table import EVENT_OUTCOMES, LabelTable, TableFull
from stream_learner.offline.fitting.prequential import prequential
from stream_learner.offline.sources.chunks import Chunk
from tests.support import late

DECODER, START = JoinDecoder("id", "time", "y"), 1_700_000_000_000


def table(**settings):
    return LabelTable(Label(**late.LABEL | settings))


def columns(*rows):
    """From (id, minutes, label)."""
    return DECODER.decode([{"id": key, "time": START + minutes * 60_000, "y": label} for key, minutes, label in rows])


def join(labels, *events, clock=math.inf, settled=0):
    keys, times, _ = columns(*((key, minutes, None) for key, minutes in events))
    return labels.join(keys, times, START + clock * 60_000, settled)


ROWS = st.tuples(st.integers(0, 5), st.integers(-5, 40), st.sampled_from(["no", "yes"]))


@given(st.lists(st.tuples(st.integers(0, 2), ROWS), max_size=25), st.lists(st.integers(-3, 10), min_size=6, max_size=6))
def test_the_table_agrees_with_a_batch_join(rows, minutes):
    labels = table()
    for partition, row in rows:
        labels.add(columns(row), partition)
    ordered = [{"id": key, "time": at * 60_000, "y": y} for _, (key, at, y) in sorted(rows, key=lambda row: row[0])]
    expected = late.batch_join([{"id": key, "time": at * 60_000} for key, at in enumerate(minutes)], ordered)
    assert join(labels, *enumerate(minutes)).labels == list(expected.values())


def test_events_go_in_order_and_none_is_missing_before_its_wait_is_over():
    labels, events = table(), [("a", 0), ("b", 1), ("c", 2)]
    labels.add(columns(("a", 5, "yes"), ("c", 3, "yes")))
    assert join(labels, *events, clock=4).labels == []
    assert join(labels, *events, clock=4, settled=1).labels == ["yes"]
    assert join(labels, *events, clock=30.9).labels == ["yes"]
    assert join(labels, *events, clock=31).labels == ["yes", "no", "yes"]


def test_each_label_is_counted_once_by_what_became_of_it():
    labels = table()
    labels.add(
        columns(("a", 1, "yes"), ("a", 2, "yes"), ("b", -1, "yes"), ("c", -3, "yes"), ("d", 31, "yes"), ("x", 0, "yes"))
    )
    labels.add(columns((None, 0, "yes"), ("a", 0, None), ("a", 1e7, "yes")))
    join(labels, *((key, 0) for key in "abcde"))
    labels.add(columns(("e", 40, "yes"), ("a", 40, "yes")))
    labels.forget_before(math.inf)
    expected = {"joined": 1, "joined_early": 1, "duplicate": 2, "late": 2, "too_early": 1, "orphan": 1}
    assert (labels.take_counts(), labels.size) == (expected | {"unreadable": 2, "bad_time": 1}, 0)


def test_an_event_that_cannot_be_joined_is_never_taken_for_missing():
    labels = table()
    labels.forget_before(START - 10 * 60_000)
    joined = join(labels, (None, 0), ("ahead", 1e7), ("no time", math.nan), ("old", -9), clock=0)
    assert joined.labels == [None] * 4
    assert [EVENT_OUTCOMES[outcome] for outcome in joined.outcomes] == ["no_id", "bad_time", "bad_time", "too_old"]


def test_ids_match_across_types_and_every_task_joins():
    labels = table(task="regression", classes=None, missing=0, prior=None)
    labels.add(columns(("17", 1, "2.5"), (1.5, 1, 7), ("bad", 1, "much")))
    assert join(labels, (17, 0), ("1.5", 0), ("bad", 0), ("none", 0)).labels == [2.5, 7, {}, 0]
    labels = table(task="multiclass", missing="skip", prior=None)
    labels.add(columns(("a", 1, "third")))
    assert join(labels, ("a", 0), ("b", 0)).labels == ["third", None]


def test_the_table_has_a_cap_and_one_id_cannot_slow_it():
    labels = table(max_labels=200_000)
    labels.add(columns(*[("same", 1, "yes")] * 150_000))
    assert join(labels, *[("same", 0)] * 10_000).labels == ["yes"] * 10_000
    with pytest.raises(TableFull, match=r"label\.max_labels"):
        labels.add(columns(*[("same", 1, "yes")] * 60_000))


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ({"topic": "t", "wait": "1m"}, "missing"),
        ({"wait": "soon", "missing": "no"}, "30m"),
        (late.LABEL | {"missing": "nope"}, "skip"),
    ],
)
def test_settings_are_checked(label, message):
    with pytest.raises(ConfigError, match=message):
        streams.pipeline(label=streams.LABEL | label)


@pytest.fixture
def train(tmp_path, cli):
    def run(events, labels, *options, time="time"):
        config = streams.config(label=late.LABEL | {"time": time}, models=streams.ALL_MODELS)
        (tmp_path / "c.yaml").write_text(json.dumps(config))
        pd.DataFrame(events).to_csv(tmp_path / "events.csv")
        (tmp_path / "labels.jsonl").write_bytes(b"\n".join(streams.records(labels)))
        files = tmp_path / "c.yaml", tmp_path / "events.csv", "--labels", tmp_path / "labels.jsonl"
        outcome = cli("train", *files, "-o", tmp_path / "model", "--json", *options)
        return Pipeline.load(tmp_path / "model"), json.loads(outcome.out), outcome.err

    return run


@pytest.mark.parametrize(
    "spell", [int, lambda ms: ms / 1000, lambda ms: datetime.fromtimestamp(ms / 1000, UTC).isoformat()]
)
def test_files_join_like_a_batch_join_in_any_order_and_spelling_of_time(train, spell):
    events, labels = late.clicks(20_000, bias=-4)
    joined, expected = late.batch_join(events, labels), streams.pipeline(models=streams.ALL_MODELS)
    expected.learn(events, list(joined.values()))
    labels = [label | {"time": spell(label["time"])} for label in [late.closing_label(events), *labels[::-1]]]
    model, report, _ = train([event | {"time": spell(event["time"])} for event in events], labels)
    assert snapshot(model) == snapshot(expected)
    assert sum(report["join"]["labels"].values()) == len(labels)


def test_events_whose_labels_may_yet_come_are_not_learned(train):
    events, labels = late.clicks(20_000, bias=-3)
    labels = [label for label in labels if label["time"] < events[-1]["time"]]
    model, report, warnings = train(events, labels)
    assert report["join"]["events"]["still_open"] == pytest.approx(20_000 / 12, rel=0.05)
    assert "--labels-complete" in warnings
    assert train(events, labels, "--labels-complete")[0].events_learned > model.events_learned + 1500
    assert "by id alone" in train(events, labels, time=None)[2]


def test_sampling_depends_on_the_event_and_keeps_every_positive():
    events, label = streams.events(20_000, bias=-3), streams.LABEL | {"keep_negatives": 0.1}
    counts = []
    for order in (events, events[::-1], [event | {"id": None} for event in events]):
        whole, parts = streams.pipeline(label=label), streams.pipeline(label=label)
        whole.learn(order)
        for first in range(0, len(order), 777):
            parts.learn(order[first : first + 777])
        assert snapshot(whole) == snapshot(parts)
        counts.append(whole.describe()["models"]["main"]["class_counts"])
    positives = sum(event["y"] == "yes" for event in events)
    assert counts[0] == counts[1]
    assert [count["yes"] for count in counts] == [positives] * 3
    assert [count["no"] for count in counts] == pytest.approx([(20_000 - positives) / 10] * 3, rel=0.08)


@pytest.mark.parametrize("keep", [1, 0.1])
@pytest.mark.parametrize("staleness", [2000, 20_000])
def test_stale_scores_stay_calibrated_on_rare_clicks(keep, staleness):
    model, events = (
        streams.pipeline(label=late.LABEL | {"keep_negatives": keep}),
        pd.DataFrame(streams.events(400_000, 2, bias=-6.55)),
    )
    scores = np.concatenate([part.score for part, _ in prequential(model, [Chunk(events)], staleness)])
    assert scores[200_000:].mean() == pytest.approx((events["y"][200_000:] == "yes").mean(), rel=0.1)


@pytest.mark.parametrize("kind", ["logistic", "naive_bayes"])
def test_a_weight_counts_like_repeats_and_a_bad_one_is_not_learned(kind):
    model = streams.pipeline(kind, {"category": ["site"]}, streams.LABEL | {"weight": "w"})
    random = np.random.default_rng(0)
    model.learn(
        [{"site": "a"} | ({"y": "yes", "w": "3"} if flip else {"y": "no"}) for flip in random.random(20_000) < 0.5]
    )
    assert model.predict_one({"site": "a"})["score"] == pytest.approx(0.75, abs=0.02)
    results = model.learn([{"y": "yes", "w": weight} for weight in (-1, "much", 1e300, 0)])
    assert (results.bad_labels, model.events_learned) == (3, 20_000)


def test_the_prior_answers_until_enough_is_learned():
    model = streams.pipeline(label=late.LABEL, models=streams.ALL_MODELS)
    assert model.predict_one({})["score"] == model.predict_one({})["others"]["bayes"]["score"] == 0.01
    assert model.learn([{"y": "yes"}] * 3).score.max() < 0.02
    assert model.predict_one({})["score"] < 0.02


def test_a_rejected_row_of_a_table_keeps_its_time_but_has_no_key():
    rows = pa.table({"id": ["a", "b"], "time": [START, START + 1], "y": [1, 0], PROBLEM_COLUMN: ["too long", None]})
    keys, times, labels = DECODER.decode(rows)
    assert ((keys != 0).tolist(), times.tolist(), labels) == ([False, True], [START, START + 1], [1, 0])
