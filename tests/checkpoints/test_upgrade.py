"""A chain that began in format 1 opens whole, and goes on in the present format."""

import base64
import json

import numpy as np
import pytest

from harness import streams
from harness.streams import snapshot
from stream_learner import CheckpointError, Pipeline
from stream_learner.checkpoints import format
from tests.released import write
from tests.released.test_format1 import ANSWERS, FOLDER, assert_same_answers


@pytest.fixture(scope="module")
def checkpoints():
    """Those of the Redis dump, by version."""
    keys = json.loads((FOLDER / "redis.json").read_text())
    found = [format.decode(base64.b64decode(fields["0"])) for key, fields in keys.items() if ":checkpoint:" in key]
    assert {(each.header.format_version, each.header.is_delta) for each in found} == {(1, False), (1, True)}
    return sorted(found, key=lambda each: each.header.version)


def replay(checkpoints):
    pipeline = None
    for checkpoint in checkpoints:
        if checkpoint.header.is_delta:
            pipeline.apply(checkpoint)
        else:
            pipeline = Pipeline.restore(checkpoint)
        yield pipeline


@pytest.mark.parametrize("is_encoded_again", [False, True])
def test_each_version_gives_its_answers(checkpoints, is_encoded_again):
    chain = [format.decode(each.encode()) for each in checkpoints] if is_encoded_again else checkpoints
    for checkpoint, pipeline in zip(chain, replay(chain), strict=True):
        assert_same_answers(pipeline, ANSWERS["versions"][str(checkpoint.header.version)])


def test_deltas_of_the_present_format_continue_an_old_chain(checkpoints):
    (*_, trainer), deltas = replay(checkpoints), []
    for seed in range(3):
        clocks = trainer.clocks()
        trainer.learn([*write.events(1500, seed), write.events(1, seed)[0] | {"a": 50}])
        deltas.append(format.decode(trainer.checkpoint(since=clocks).encode()))
    *_, reader = replay([*checkpoints, *deltas])
    assert deltas[0].header.format_version == format.FORMAT_VERSION
    assert snapshot(reader) == snapshot(trainer)


@pytest.mark.parametrize(("name", "array"), [("logistic", "blends"), ("mlp", "far/calibration_slope")])
def test_the_far_fit_of_a_long_stream_keeps_its_weights_and_loses_evidence(name, array):
    old = format.decode((FOLDER / f"{name}-binary.model").read_bytes())
    old.arrays["models/main/table/clock"] = np.array([1_000_000])
    before, after = old.arrays[f"models/main/{array}"], Pipeline.restore(old).state[f"models/main/{array}"]
    weights, evidence = (np.s_[2, 6], np.s_[2, :6]) if name == "logistic" else (0, 1)
    assert np.array_equal(after[weights], before[weights])
    np.testing.assert_allclose(after[evidence], before[evidence] / 10)


@pytest.mark.parametrize("name", ["models/main/table/clock", "models/main/blends"])
def test_an_old_checkpoint_that_lacks_an_array_is_refused(checkpoints, name):
    arrays = {key: array for key, array in checkpoints[0].arrays.items() if key != name}
    with pytest.raises(CheckpointError, match="not those of its configuration"):
        Pipeline.restore(format.Checkpoint(checkpoints[0].header, arrays))


def test_a_wide_ensemble_that_fitted_format_1_is_not_refused_for_its_tails():
    features, label = {"number": [f"pixel{index}" for index in range(784)]}, {"field": "y", "task": "multiclass"}
    model = Pipeline.from_config(streams.config("bagging", features, label, of={"kind": "logistic"}))
    assert model.learners["main"].most_bytes(256) > 8 << 30
