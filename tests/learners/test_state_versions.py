"""A kind whose state has changed reads its older checkpoints and refuses newer ones, alone or as a member."""

import pytest

from harness import streams
from harness.streams import snapshot
from stream_learner import CheckpointError, Pipeline
from stream_learner.checkpoints import format
from stream_learner.learners.bayes.naive_bayes import NaiveBayes

BAYES = {"kind": "naive_bayes"}
pytestmark = pytest.mark.parametrize(
    "model", [BAYES, {"kind": "bagging", "of": BAYES, "members": 12}, {"kind": "boosting", "of": BAYES, "members": 2}]
)


def trained(model):
    pipeline = streams.pipeline(features=streams.FEATURES | {"bits": 8}, **model)
    pipeline.learn(streams.events(200))
    return pipeline


def stored(pipeline):
    return format.decode(pipeline.checkpoint().encode())


def test_version_2_upgrades_a_stored_version_1(model, monkeypatch):
    def upgrade_state(self, arrays, version):
        assert version == 1
        arrays["totals"] = arrays.pop("former_totals")
        return arrays

    old = trained(model)
    header, arrays = (checkpoint := stored(old)).header, checkpoint.arrays
    former = {name.replace("/totals", "/former_totals"): array for name, array in arrays.items()}
    monkeypatch.setattr(NaiveBayes, "state_version", 2)
    with pytest.raises(CheckpointError, match="version 1, which this kind can no longer read"):
        Pipeline.restore(format.Checkpoint(header, former))
    monkeypatch.setattr(NaiveBayes, "upgrade_state", upgrade_state)
    new = Pipeline.restore(format.Checkpoint(header, former))
    assert snapshot(new) == snapshot(old)
    assert stored(new).header.state_versions == {"main": 2}
    assert snapshot(Pipeline.restore(stored(new))) == snapshot(old)


def test_version_2_refuses_a_stored_version_3(model, monkeypatch):
    monkeypatch.setattr(NaiveBayes, "state_version", 3)
    newer = stored(trained(model))
    monkeypatch.setattr(NaiveBayes, "state_version", 2)
    with pytest.raises(CheckpointError, match="a newer release of its kind wrote the model 'main'"):
        Pipeline.restore(newer)
