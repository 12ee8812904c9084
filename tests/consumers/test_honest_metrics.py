"""The service reports only what a scorer could have answered."""

import json
import time

import numpy as np
import pytest

from harness import streams
from harness.rig import wait_for
from harness.streams import snapshot
from stream_learner import Pipeline


def coin_flips(count):
    """Only a model that has learned an event can know its label."""
    labels = np.random.default_rng(0).choice(["no", "yes"], count).tolist()
    return streams.records({"id": f"e{index}", "site": f"s{index}", "y": label} for index, label in enumerate(labels))


def test_events_that_are_sent_again_are_learned_but_judge_nothing(each_rig):
    rig, events = each_rig, coin_flips(3000)
    rig.configure(streams.config(features={"category": ["site"]}))
    rig.create_topic()
    service = rig.start("run").ready()
    rig.produce(events[:10])
    rig.await_learned(10)
    rig.produce(events[10:])
    rig.await_learned(3000), rig.await_predictions(3000)
    service.stop()

    service = rig.start("run").ready()  # it must remember across a restart
    fresh = coin_flips(6000)[3000:]
    without_ids, same_id = [b'{"site": "a", "y": "no"}'] * 2, [b'{"id": "e1", "site": "other", "y": "no"}']
    rig.produce([*events[:1500], *fresh, *fresh[:1500], *without_ids, *same_id])
    rig.await_learned(9003)
    records = rig.await_predictions(9003)
    assert all(record.get("seen") for record in records[3000:4500] + records[7500:9000])
    wait_for(lambda: service.metric("resent_events_total", role="scorer") == 3000)
    assert service.metric("resent_events_total", role="trainer") == 3000
    assert service.metric("rolling_events", stage="prequential") == 3003
    assert service.metric("rolling_auc", stage="prequential") == pytest.approx(0.5, abs=0.03)


def test_served_accuracy_counts_an_answer_that_no_label_has(rig):
    rig.configure(streams.config(label={"field": "y", "task": "multiclass"}))
    rig.create_topic()
    evaluator = rig.start("evaluator").ready()
    record = {"prediction": "a", "score": 0.9, "scores": {"a": 0.9, "b": 0.1}, "label": "b", "model": "main"}
    rig.produce([json.dumps(record | {"version": 1}).encode()] * 5, topic=rig.deployment.predictions)
    wait_for(lambda: evaluator.metric("rolling_events") == 5)
    assert evaluator.metric("rolling_accuracy") == 0
    assert evaluator.metric("rolling_log_loss") == pytest.approx(-np.log(0.1))


def test_one_busy_partition_does_not_make_a_fresh_model_look_old(rig, cli, tmp_path):
    rig.configure(streams.config())
    rig.create_topic(partitions=32)
    model = Pipeline.from_config(rig.content)
    model.learn(streams.events(1000))
    model.save(tmp_path / "trained.model")
    cli("push", rig.path, tmp_path / "trained.model")
    rig.start("scorer").ready()
    events = streams.records(streams.events(6000))
    rig.produce(events[:1000], partition=0)
    assert {record.get("horizon") for record in rig.await_predictions(1000)} == {None}
    for partition in range(1, 32):  # 5,000 more, and no partition has over 200 of them
        rig.produce(events[1000:][partition::32], partition=partition)
    rig.await_predictions(5800)
    rig.produce([b'{"id": "last"}'], partition=1)
    assert wait_for(lambda: [record for record in rig.predictions() if record["id"] == "last"])[0]["horizon"] == "far"


@pytest.mark.parametrize("trainers", ["one", "several"])
def test_with_late_labels_clusters_learn_at_once_and_the_trainer_reports_no_quality(rig, cli, trainers):
    label = streams.LABEL | {"topic": f"{rig.name}.labels", "wait": "1h", "missing": "no"}
    rig.configure(streams.config(label=label, models=streams.ALL_MODELS), trainers=trainers)
    cli("topics", rig.path)
    events, start = streams.events(2000), int(time.time() - 86_400) * 1000
    labels, times = [event.pop("y") for event in events], [start + 100 * index for index in range(2000)]

    def clustered():
        return rig.head() and rig.stored().pipeline.describe()["models"]["segments"]["events_learned"]

    for first in (0, 1000):
        trainer = rig.start("trainer")
        rig.produce(streams.records(events[first : first + 1000]), times=times[first : first + 1000])
        wait_for(lambda first=first: clustered() == first + 1000)
        assert rig.head().events_learned == 0
        trainer.destroy()

    trainer, _ = rig.start("trainer"), rig.start("scorer")
    assert {(r.get("seen"), r["others"]["segments"]["seen"]) for r in rig.await_predictions(2000)} == {(None, True)}
    late = [{"id": event["id"], "y": label} for event, label in zip(events, labels, strict=True)]
    rig.produce(streams.records(late), topic=label["topic"], times=[when + 5000 for when in times])
    expected = Pipeline.from_config(rig.content)
    expected.learn(events, labels)
    stored = rig.await_learned(2000)
    assert clustered() == 2000
    assert trainers == "several" or snapshot(stored) == snapshot(expected)
    assert trainer.metric("rolling_events", model="main") is None
    assert all(set(row["metrics"]) <= {"segments"} for row in json.loads(cli("versions", rig.path, "--json").out))


def test_counters_and_histograms_start_at_zero(rig, cli):
    label = streams.LABEL | {"topic": f"{rig.name}.labels", "wait": "1h", "missing": "no"}
    rig.configure(streams.config(label=label))
    cli("topics", rig.path)
    service = rig.start("run").ready()

    def counted():
        lines = [line.rsplit(" ", 1) for line in service.get("/metrics")[1].splitlines() if line.startswith("stream_")]
        return {name: float(value) for name, value in lines if name.split("{")[0].endswith(("_total", "_count"))}

    before = counted()
    assert set(before.values()) == {0}
    odd = [b"[]", b"{", None, b'{"a": "text"}', b'{"id": 1}', b'{"id": 1}']
    rig.produce(odd + streams.records(streams.events(10)))
    rig.produce([b"{}", *streams.records(streams.events(10))], topic=label["topic"])
    wait_for(lambda: service.metric("events_total", outcome="predicted") == 12 and service.metric("labels_waiting"))
    assert counted().keys() == before.keys()


def test_the_service_warns_of_one_class_and_a_full_table_and_judges_by_the_missing_label(rig, cli):
    events = [{"id": index, "site": index} | {"y": True} if index % 3 else {"site": index} for index in range(1000)]
    features = {"category": ["site"], "bits": 6}
    rig.configure(streams.config(features=features, label={"field": "y"}))
    rig.create_topic()
    rig.produce(streams.records(events))
    trainer = rig.start("trainer")
    wait_for(lambda: "set label.missing" in trainer.log and "features.bits" in trainer.log)
    assert {"label.missing", "features.bits"} <= set(cli("status", rig.path).out.split())
    trainer.stop()

    rig.configure(streams.config(features=features, label={"field": "y", "missing": False}))
    scorer, _ = rig.start("scorer"), rig.start("evaluator")
    rig.await_predictions(1000), scorer.ready()
    rig.produce(streams.records(event | {"new": 1} for event in events))
    wait_for(lambda: rig.processes[-1].metric("rolling_events", stage="served") == 1000)
    assert sum("label" in record for record in rig.predictions()) == 2 * 666
