"""Inputs at the ends of the scale: empty files, many fields, and more values than the table has slots."""

import json
import math
import tracemalloc

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

from harness import streams
from stream_learner.core import limits
from stream_learner.events.files.event_file import EventFile
from stream_learner.events.files.options import FileOptions
from stream_learner.pipeline.config import load_config
from stream_learner.pipeline.diagnostics import table_warnings


def users(count):
    return [{"user": f"u{index}", "y": ("no", "yes")[index * 7919 % 11 < 5]} for index in range(count)]


@pytest.mark.parametrize("kind", ["logistic", "naive_bayes", "tree", "mlp", "svm"])
def test_the_table_load_is_the_share_of_slots_that_values_took(kind):
    model = streams.pipeline(kind, {"category": ["user"], "bits": 12})
    model.learn(users(1000))
    assert model.table_loads()["main"] == pytest.approx(1 - math.exp(-1000 / 4096), abs=0.01)
    assert table_warnings(model) == []
    numbers_only = streams.pipeline(kind, {"number": ["a", "b", "c"], "bits": 4})
    numbers_only.learn(streams.events(300))
    assert numbers_only.table_loads() == {"main": 0}


@pytest.mark.parametrize("command", ["train", "validate"])
def test_a_full_table_gives_one_warning(command, cli, tmp_path):
    config = streams.config(features={"category": ["user"], "bits": 8}, models=streams.ALL_MODELS)
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    pd.DataFrame(users(1000)).to_csv(tmp_path / "a.csv")
    assert cli(command, tmp_path / "c.yaml", tmp_path / "a.csv").err.count("features.bits") == 1


def test_init_sizes_the_table_from_the_whole_file(cli, tmp_path, monkeypatch):
    def bits(events):
        pd.DataFrame(events).to_csv(tmp_path / "a.csv", index=False)
        cli("init", tmp_path / "a.csv", "--label", "y", "-o", tmp_path / "c.yaml", "--force")
        return load_config(tmp_path / "c.yaml").features.bits

    assert bits(users(10) * 1000) == 18
    assert bits(many := users(10) * 1000 + users(200_000)) == 20
    monkeypatch.setattr(limits, "MODEL_BYTES", 100 << 20)
    assert bits(many) == 19


def test_many_fields_take_little_memory_and_few_lines(cli, tmp_path):
    config = streams.config("naive_bayes", {"number": [f"f{index}" for index in range(2000)]})
    records = streams.records([{"f1": index, "y": ("no", "yes")[index % 2]} for index in range(20_000)])
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    (tmp_path / "a.jsonl").write_bytes(b"\n".join(records))
    tracemalloc.start()
    try:
        outcome = cli("train", tmp_path / "c.yaml", tmp_path / "a.jsonl")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 2000 * 20_000 * 0.7  # of the numbers of all events at once
    assert len((outcome.out + outcome.err).splitlines()) < 50
    assert "1,996 more fields" in outcome.err


@pytest.mark.parametrize(
    ("place", "error"),
    [("pyarrow.csv.open_csv", pa.ArrowMemoryError), ("duckdb.connect", duckdb.OutOfMemoryException)],
)
def test_running_out_of_memory_is_not_blamed_on_the_file(place, error, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise error("out of memory")

    (tmp_path / "a.csv").write_text("a,b\n1,2\n")
    monkeypatch.setattr(place, fail)
    with pytest.raises(MemoryError), EventFile(tmp_path / "a.csv", FileOptions(), ["a"]) as file:
        list(file.chunks())


@pytest.mark.parametrize("content", ["[]", " [\n]\n", "a,y\n", "a,y\n,\n"])
def test_a_file_without_events_is_explained(content, cli, tmp_path):
    config, data, model = tmp_path / "c.yaml", tmp_path / "data", tmp_path / "model"
    config.write_text(json.dumps(streams.config(features={"number": ["a"]})))
    streams.pipeline(features={"number": ["a"]}).save(model)
    data.write_text(content)
    for options in ((), ("--shuffle",), ("--passes", 2), ("--staleness", 2)):
        assert "no events" in cli("train", config, data, *options, fails=True)
    for command in (("validate", config, data), ("evaluate", model, data), ("init", data)):
        cli(*command, fails=True)
    assert cli("predict", model, data).out == ""


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_kmeans_alone_passes_on_any_label(task):
    model = streams.pipeline("kmeans", {"number": ["a"]}, {"field": "y", "task": task})
    labels = [record["label"] for record in model.learn([{"a": 1, "y": 1}, {"a": 2, "y": 100}]).to_dicts()]
    assert list(map(float, labels)) == [1, 100]


def test_running_out_of_memory_gives_one_line(cli, monkeypatch):
    monkeypatch.setattr("stream_learner.checkpoints.format.read", lambda _: bytearray(1 << 60))
    assert "out of memory" in cli("inspect", "large.model", fails=True)
