"""An operator's day, on one running pipeline."""

import json
from collections import Counter

import pytest

from harness import streams
from harness.rig import wait_for
from harness.streams import snapshot
from tests.support.running import Running


def weights(pipeline):
    return {name: digests for name, digests in snapshot(pipeline).items() if name != "counts"}


def test_a_drill_with_inverted_labels(rig, store, cli):
    stream = Running(rig, reasons=2)
    service = stream.service

    def served_auc():
        return service.metric("rolling_auc", model="main", stage="served")

    good = stream.send(8)
    wait_for(lambda: (served_auc() or 0) > 0.8)
    assert service.metric("drifts_total", kind="loss", subject="main") == 0
    good_weights = weights(rig.stored().pipeline)

    stream.send(1, invert=True)
    wait_for(lambda: served_auc() < 0.65)
    stream.send(2, invert=True)
    assert all(
        service.metric("drifts_total", role=role, kind="loss", subject="main") for role in ("trainer", "evaluator")
    )
    versions = json.loads(cli("versions", rig.path, "--json").out)
    assert next(row["version"] for row in versions if "drift flagged" in row["notes"]) > good
    (good_row,) = [row for row in versions if row["version"] == good]
    assert good_row["events_learned"] == 4000 and good_row["metrics"]["main"]["auc"] > 0.8

    assert "--skip" in cli("rollback", rig.path, good, fails=True)
    assert "is not kept" in cli("rollback", rig.path, 9999, "--skip", fails=True)
    cli("pin", rig.path, good + 1)
    cli("rollback", rig.path, good, "--skip")
    stream.await_version(back := rig.head().version)
    assert weights(rig.stored().pipeline) == good_weights
    rig.produce([None])  # moves the offset, so the live trainer commits
    stream.await_version(back + 1)
    assert weights(rig.stored().pipeline) == good_weights
    assert f"rollback to {good}" in cli("versions", rig.path).out

    stream.send(2)
    wait_for(lambda: served_auc() > 0.8)
    predictions = rig.await_predictions(len(stream.events))
    assert Counter(record["id"] for record in predictions) == Counter(event["id"] for event in stream.events)
    assert rig.await_learned(5000).events_learned == 5000
    old = store.load_version(good).pipeline
    assert predictions[5500]["score"] == old.predict_one(stream.events[5500], "near")["score"]

    by_version = {}
    for record, event in zip(predictions, stream.events, strict=True):
        by_version.setdefault((record["version"], record.get("horizon", "near")), []).append((record, event))
    for (version, horizon), pairs in by_version.items():
        records, events = zip(*pairs, strict=True)
        model = store.load_version(version).pipeline if version else streams.pipeline()
        assert model.predict(events, horizon).score.tolist() == [record["score"] for record in records]
        options = ["--version", version, "--horizon", horizon, "--top", 2, "--json"]
        again = json.loads(cli("explain", rig.path, json.dumps(events[-1]), *options).out)
        assert (again["score"], again["reasons"]) == (records[-1]["score"], pytest.approx(records[-1]["reasons"]))
    again = json.loads(cli("explain", rig.path, "--prediction", json.dumps(predictions[4200]), "--json").out)
    assert (again["id"], again["score"]) == ("e4200", predictions[4200]["score"])
    assert "is rejected" in cli("explain", rig.path, '{"a": "text"}', fails=True)
    gone = json.dumps(predictions[0] | {"source": f"{rig.deployment.events}/0/99999"})
    assert "no longer has" in cli("explain", rig.path, "--prediction", gone, fails=True)

    cli("rollback", rig.path, good, "--relearn")
    from_file = streams.pipeline(models=streams.ALL_MODELS)
    from_file.learn(stream.events)
    assert weights(rig.await_learned(len(stream.events))) == weights(from_file)


def test_pins_and_promotions_by_hand_and_by_rule(rig, cli, tmp_path):
    models = {"weak": {"kind": "naive_bayes", "half_life": 5}} | streams.ALL_MODELS
    stream = Running(rig, streams.config(models=models), promotion={"windows": 2})
    early = stream.send(1)
    stream.send(6)
    wait_for(lambda: stream.service.metric("model_answering", model="weak") is None)
    winner = json.loads(cli("status", rig.path, "--json").out)["answering"]
    assert winner in ("main", "bayes")

    assert "did you mean" in cli("promote", rig.path, "week", fails=True)
    assert "cannot answer" in cli("promote", rig.path, "segments", fails=True)
    assert f"in place of {winner}" in cli("promote", rig.path, "weak").err
    wait_for(lambda: stream.service.metric("model_answering", model="weak"))
    stream.send(4)
    record = stream.last_prediction()
    assert (record["model"], list(record["others"])) == ("weak", ["main", "bayes", "segments"])

    cli("pin", rig.path, early)
    stream.await_version(early)
    newest = stream.send(1)
    status = json.loads(cli("status", rig.path, "--json").out)
    assert (stream.last_prediction()["version"], status["pinned"], status["events_learned"]) == (early, early, 6000)
    cli("unpin", rig.path)
    stream.await_version(newest)
    cli("pull", rig.path, "-o", tmp_path / "early.model", "--version", early)
    assert json.loads(cli("inspect", tmp_path / "early.model", "--json").out)["events_learned"] == 500
