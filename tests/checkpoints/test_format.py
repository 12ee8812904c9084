import json
import os

import numpy as np
import pytest
import safetensors.numpy
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from harness import streams
from harness.streams import snapshot
from stream_learner import CheckpointError, ConfigError, Pipeline
from stream_learner.checkpoints import format
from stream_learner.core import limits
from stream_learner.pipeline.config import load_config
from stream_learner.pipeline.migration import differences, migrate


@pytest.fixture(scope="module")
def trained():
    content = streams.config(models=streams.ALL_MODELS) | {
        "redis": "redis://:hunter2@cache",
        "kafka": {"brokers": "inner:9"},
    }
    model = Pipeline.from_config(content)
    model.learn(streams.events(2000))
    return model


def unpacked(blob):
    return format._joined_parts(zstandard.decompress(blob[len(format.MAGIC) :]))


def test_large_arrays_go_in_parts(trained, monkeypatch):
    monkeypatch.setattr(format, "_PART_BYTES", 1000)
    assert snapshot(Pipeline.restore(format.decode(trained.checkpoint().encode()))) == snapshot(trained)


def test_addresses_and_secrets_are_not_stored(trained):
    header = json.loads(unpacked(trained.checkpoint().encode())["header"].tobytes())
    assert set(header["config"]) == {"name", "id", "features", "label", "models"}
    assert header["format_version"] == 2


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7), st.booleans())
def test_damage_is_never_loaded(trained, place, bit, cut):
    blob = bytearray(trained.checkpoint().encode())
    blob[int(place * len(blob))] ^= 1 << bit
    with pytest.raises(CheckpointError):
        format.decode(bytes(blob[: int(place * len(blob))] if cut else blob))


def with_header(arrays, **changes):
    header = json.loads(arrays["header"].tobytes())
    return {"header": np.frombuffer(json.dumps(header | changes).encode(), np.uint8)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: {"models/main/table/index": a["models/main/table/index"] + (1 << 20)}, "outside the table"),
        (lambda a: {"models/main/table/index": a["models/main/table/index"] - (1 << 20)}, "outside the table"),
        (lambda a: {"models/main/table/rows": a["models/main/table/rows"][1:]}, "wrong shape"),
        (lambda a: {"models/segments/centres": a["models/segments/centres"][:2]}, "wrong shape"),
        (lambda a: {"models/main/blends": a["models/main/blends"] * np.nan}, "not finite"),
        (lambda a: {"stranger": np.zeros(1)}, "not those of its configuration"),
        (lambda a: with_header(a, classes=["no", "yes", "third"]), "more classes"),
        (lambda a: with_header(a, format_version=3, position=None), "upgrade stream-learner"),
        (lambda a: with_header(a, hash_seed=1), "unknown hash"),
        (lambda a: with_header(a, is_delta=True), "not a whole model"),
        (lambda a: with_header(a, config=streams.config(features={"text": ["t"], "bits": 50})), "bits"),
    ],
)
def test_a_well_formed_file_with_wrong_contents_is_refused(trained, tmp_path, change, message):
    arrays = unpacked(trained.checkpoint().encode())
    part = safetensors.numpy.save(arrays | change(arrays))
    body = zstandard.ZstdCompressor(write_checksum=True).compress(len(part).to_bytes(8, "little") + part)
    (tmp_path / "model").write_bytes(format.MAGIC + body)
    with pytest.raises(CheckpointError, match=message):
        Pipeline.load(tmp_path / "model")


def test_an_oversized_or_foreign_file_is_refused_unread(tmp_path):
    (path := tmp_path / "model").write_bytes(format.MAGIC)
    os.truncate(path, 100 * limits.MODEL_BYTES)
    with pytest.raises(CheckpointError, match="larger than any model"):
        Pipeline.load(path)
    path.write_text("a,b\n")
    with pytest.raises(CheckpointError, match="not a stream-learner model"):
        Pipeline.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    model = streams.pipeline()
    model.save(tmp_path / "model")
    before = (tmp_path / "model").read_bytes()
    model.state["models/main/blends"][0] = np.inf
    with pytest.raises(CheckpointError, match="not finite"):
        model.save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_delta_holds_only_the_rows_that_changed():
    model = streams.pipeline(features={"category": ["id"]})
    model.learn(streams.events(5000))
    clocks = model.clocks()
    model.learn(streams.events(10))
    assert len(format.decode(model.checkpoint(since=clocks).encode()).arrays["models/main/table/index"]) == 11


def test_migration_keeps_what_was_learned(trained):
    features = {"number": ["new", "c", "b", "a"], "category": ["fresh", "site"], "text": ["query"]}
    config = load_config(streams.config(features=features, models=streams.ALL_MODELS | {"added": {"kind": "logistic"}}))
    assert differences(trained.config, config) == [
        "features.number gained ['new']",
        "features.category gained ['fresh']",
        "models.added was added",
    ]
    moved, afresh = migrate(trained, config)
    probes = streams.events(200, seed=1)
    assert afresh == ["segments", "added"]
    assert moved.events_learned == 2000
    for name in ("main", "bayes"):
        np.testing.assert_allclose(
            moved.predict(probes).outputs[name].rows, trained.predict(probes).outputs[name].rows, atol=1e-5
        )


def test_dropping_a_feature_or_a_model_keeps_the_rest(trained):
    probes = streams.events(2000, seed=1)
    moved, afresh = migrate(trained, load_config(streams.config(features={"number": ["b", "a"], "category": ["site"]})))
    assert (afresh, streams.auc(probes, moved.predict(probes).score) > 0.8) == ([], True)
    moved, afresh = migrate(trained, load_config(streams.config(models={"segments": streams.ALL_MODELS["segments"]})))
    assert afresh == []
    assert snapshot(moved)["models/segments/centres"] == snapshot(trained)["models/segments/centres"]


def test_migration_refuses_to_swap_classes(trained):
    with pytest.raises(ConfigError, match="in their order"):
        migrate(trained, load_config(streams.config(label={"field": "y", "classes": ["yes", "no"]})))
