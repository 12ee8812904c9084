"""With labels that come late, a file's figures are only what a scorer could have answered."""

import numpy as np
import pytest

from harness import streams
from harness.streams import snapshot
from stream_learner import Pipeline
from stream_learner.fitting import in_memory, time_folds
from stream_learner.offline.sources import reordering
from stream_learner.offline.sources.chunks import METADATA, Chunk, subset
from stream_learner.offline.sources.metadata import with_metadata
from stream_learner.offline.sources.spill import SpillFile, as_chunk, as_table
from stream_learner.pipeline.config import load_config

START, HOUR, SIZE = 1_700_000_000, 3600, 3000
LABEL = {"field": "y", "classes": ["no", "yes"], "time": "at", "wait": "2h", "missing": "no"}
MODELS = {"main": {"kind": "logistic"}, "segments": {"kind": "kmeans", "k": 3}}


def config(**label):
    return streams.config(features={"category": ["card", "shop"]}, label=LABEL | label, models=MODELS)


def bursts():
    """An event a minute. Each card is used for ten minutes, always with one outcome, which its shop does not tell."""
    random = np.random.default_rng(0)
    is_bad = random.random(SIZE // 10) < 0.4
    return [
        {"id": f"e{i}", "at": START + 60 * i, "card": f"c{i // 10}", "shop": f"s{random.integers(3)}"}
        | {"y": "yes" if is_bad[i // 10] else "no"}
        for i in range(SIZE)
    ]


@pytest.fixture
def files(write):
    """The events without their labels, and the option that joins the positive ones an hour later."""

    def files(events, name="events.csv"):
        labels = [{"id": e["id"], "at": e["at"] + HOUR, "y": "yes"} for e in events if e["y"] == "yes"]
        bare = [{key: value for key, value in event.items() if key != "y"} for event in events]
        return write(name, bare), "--labels", write("labels.jsonl", labels), "--labels-complete"

    return files


@pytest.mark.parametrize("options", [(), ("--staleness", 50), ("--shuffle",), ("--passes", 2)])
def test_train_knows_no_label_before_it_came(options, files, predicted):
    events = bursts()
    result, records = predicted(config(), *files(events), *options)
    assert [record["id"] for record in records] == [event["id"] for event in events]
    assert result.main["auc"] == pytest.approx(streams.auc(events, [record["score"] for record in records]))
    assert result.main["auc"] < 0.56
    assert result.summary["events"] == SIZE


def test_labels_that_come_in_time_do_count(write, command):
    prompt = command("train", config(wait=None, missing=None), write("a.csv", bursts()), "--staleness", 2).main["auc"]
    assert command("train", config(wait="30s"), write("a.csv", bursts())).main["auc"] > prompt - 0.02 > 0.7
    assert command("train", config(), write("a.csv", bursts())).main["auc"] < 0.56


@pytest.mark.parametrize("name", ["events.jsonl", "events.parquet"])
def test_the_order_of_the_file_changes_no_answer_and_the_model_is_the_services(name, files, predicted, tmp_path):
    events = bursts()
    mixed = [events[place] for place in np.random.default_rng(0).permutation(SIZE)]
    answers = []
    for order in (events, mixed):
        records = predicted(config(), *files(order, name), "-o", tmp_path / "model")[1]
        assert [record["id"] for record in records] == [event["id"] for event in order]
        answers.append({record["id"]: record for record in records})
        (expected := Pipeline.from_config(config())).learn(order)
        assert snapshot(Pipeline.load(tmp_path / "model")) == snapshot(expected)
    assert answers[0] == answers[1]
    assert answers[0]["e100"]["others"]["segments"]["score"] > 0  # within the first wait: k-means needs no label


def test_a_class_is_not_known_before_its_first_label(write, predicted):
    events = [{"id": i, "at": START + 60 * i, "card": "c", "shop": "s", "y": "ab"[i % 2]} for i in range(400)]
    events[200]["y"] = "late"
    result, records = predicted(config(task="multiclass", classes=None, missing="skip"), write("a.csv", events))
    assert (records[200]["label"], result.summary["bad_labels"]) == ("late", 0)
    assert 320 < next(i for i, record in enumerate(records) if "late" in record["scores"]) < 335


def test_without_a_time_no_figure_is_shown(files, write, command, tmp_path):
    for inputs in (files(bursts()), [write("a.csv", bursts())]):
        result = command("train", config(time=None), *inputs)
        assert (result.main, result.summary["events_learned"]) == ({}, SIZE)
        assert result.summary["models"]["segments"]
        assert "no metrics are shown" in result.err
        assert "label.time" in command("train", config(time=None), *inputs, "--predictions", tmp_path / "p", fails=True)
        assert "label.time" in command("validate", config(time=None), *inputs, fails=True)


def test_events_without_a_time_are_learned_but_judge_nothing(write, command):
    events = [event | {"at": None} if i % 2 else event for i, event in enumerate(bursts())]
    result = command("train", config(), write("a.jsonl", events))
    assert (result.summary["events_learned"], result.main["auc"] < 0.56) == (SIZE, True)
    assert "leave out 1,500 events" in result.err


@pytest.mark.parametrize("options", [(), ("--folds", 3), ("--holdout", 0.5), ("--grid", "lambda=0,1")])
def test_validate_splits_by_time(options, files, command):
    assert command("validate", config(), *files(bursts()[::-1]), *options).main["auc"] < 0.58


def test_random_folds_have_to_be_asked_for(files, command):
    result = command("validate", config(), *files(bursts()), "--random")
    assert result.main["auc"] > 0.9
    assert "too good" in result.err


def test_a_split_by_time_leaves_a_gap_of_the_wait(write, command):
    settings, source = load_config(config()), in_memory(bursts())
    for split in time_folds(4, settings, source):
        learned, tested = (
            [
                event["at"]
                for chunk in subset(lambda: with_metadata(settings, source()), split, keep)()
                for event in chunk.events
            ]
            for keep in (False, True)
        )
        assert (min(learned), min(tested) - max(learned)) == (START, 2 * HOUR + 60)
    # Only the gap keeps the model from learning the card that is tested on.
    events = [
        event | {"card": "last", "y": "yes"} if i >= 2900 and i % 2 else event for i, event in enumerate(bursts())
    ]
    events = [event | {"y": "no"} if i >= 2900 and i % 2 == 0 else event for i, event in enumerate(events)]
    for option in (("--last", 0.01), ("--after", START + 60 * 2970)):
        assert command("validate", config(wait="0s"), write("a.csv", events), *option).main["auc"] > 0.95
        assert command("validate", config(), write("a.csv", events), *option).main["auc"] < 0.8


def test_a_sort_on_disk_is_stable_and_loses_nothing(monkeypatch):
    monkeypatch.setattr(reordering, "_MEMORY_BYTES", 20_000)
    monkeypatch.setattr(reordering, "_PIVOTS", 3)  # so that buckets are divided again
    random, metadata = np.random.default_rng(0), np.zeros(10_000, METADATA)
    metadata["time"] = np.where(random.random(10_000) < 0.3, np.inf, random.integers(500, size=10_000))
    whole = Chunk([b"%d" % n for n in range(10_000)], None, metadata)
    with SpillFile() as spill:
        for first in range(0, 10_000, 700):
            spill.add(as_table(whole.between(first, first + 700)))
        found = [int(n) for table in reordering.sorted_tables(spill, "time") for n in as_chunk(table).events]
    assert found == np.argsort(metadata["time"], kind="stable").tolist()
