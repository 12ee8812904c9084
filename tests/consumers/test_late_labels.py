import json
import random
import time
from functools import partial

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from harness import streams
from harness.rig import wait_for
from harness.streams import snapshot
from stream_learner import Pipeline
from tests.support import late


def prepare(rig, partitions=(1, 1), window=10_000, **label):
    topic = f"{rig.name}.labels"
    content = streams.config(label=late.LABEL | {"topic": topic} | label, models=streams.ALL_MODELS)
    rig.configure(content, failover_seconds=2, window=window)
    rig.create_topic(partitions=partitions[0])
    rig.create_topic(topic, partitions[1])


def send(rig, rows, topic=None, **options):
    """With their times as Kafka's timestamps too. The broker refuses those that are years ahead."""
    rows = [row for row in rows if rig.content["label"].get("time") or row["time"] < time.time() * 1000 + 3e6]
    keys, times = (
        [f"{random.random()}" for _ in rows],
        [min(row["time"], int(time.time() * 1000 + 3e6)) for row in rows],
    )
    rig.produce(streams.records(rows), keys, topic, times=times, **options)


def send_labels(rig, labels, **options):
    send(rig, labels, rig.deployment.label_topics[0], **options)


def close_all_waits(rig, events):
    for partition in rig.partitions(rig.deployment.label_topics[0]):
        send_labels(rig, [late.closing_label(events)], partition=partition)


def labels_as_stored(rig):
    messages = sorted(
        rig.read(rig.deployment.label_topics[0]), key=lambda message: (message.partition(), message.offset())
    )
    return [json.loads(message.value()) for message in messages]


def steps(events, labels, count):
    """Both streams in pieces, in the order of time."""
    size, sent = len(events) // count, 0
    for first in range(0, len(events), size):
        now, start = events[first + size - 1]["time"], sent
        while sent < len(labels) and (
            labels[sent]["time"] <= now or labels[sent]["time"] > now + late.YEARS_MS / 2 or first + size == len(events)
        ):
            sent += 1
        yield events[first : first + size], labels[start:sent]


@pytest.mark.parametrize(
    ("partitions", "kills", "time_field"), [((1, 1), True, "time"), ((3, 2), True, None), ((3, 2), False, "time")]
)
def test_class_counts_equal_a_batch_join(each_rig, cli, tmp_path, partitions, kills, time_field):
    rig, (events, labels) = each_rig, late.clicks(120_000)
    prepare(rig, partitions, time=time_field)
    trainers = [rig.start("trainer") for _ in range(1 + kills)]
    for number, (some_events, some_labels) in enumerate(steps(events, labels, 4), 1):
        send(rig, some_events)
        send_labels(rig, some_labels)
        if kills and number < 4:
            wait_for(lambda n=number: (head := rig.head()) and head.events_learned > 30_000 * (n - 1))
            active = wait_for(lambda: next((t for t in trainers if t.metric("trainer_active")), None))
            active.destroy()
            trainers.append(rig.start("trainer"))
    close_all_waits(rig, events)
    expected = late.class_counts(late.batch_join(events, labels_as_stored(rig)))
    model = rig.await_learned(expected.total())
    assert model.describe()["models"]["bayes"]["class_counts"] == expected
    assert 0.008 < expected["yes"] / 120_000 < 0.012
    if partitions == (1, 1):
        for name, rows in (("events", events), ("labels", labels_as_stored(rig))):
            (tmp_path / f"{name}.jsonl").write_bytes(b"\n".join(streams.records(rows)))
        cli(
            "train",
            rig.path,
            tmp_path / "events.jsonl",
            "--labels",
            tmp_path / "labels.jsonl",
            "-o",
            tmp_path / "model",
        )
        assert snapshot(Pipeline.load(tmp_path / "model")) == snapshot(model)


@pytest.mark.parametrize("keep", [1, 0.1])
def test_served_scores_are_calibrated_and_judged_by_the_same_labels(rig, keep):
    events, labels = late.clicks(400_000, hours=10)
    prepare(rig, window=100_000, keep_negatives=keep)
    service, evaluator = [rig.start(role) for role in ("trainer", "scorer")], rig.start("evaluator")
    sent, positives_by_version = 0, {}
    for some_events, some_labels in steps(events, labels, 20):
        send(rig, some_events)
        sent += len(some_events)
        wait_for(lambda sent=sent: service[1].metric("events_total", outcome="predicted") == sent)
        send_labels(rig, some_labels)
        wait_for(
            lambda sent=sent: (service[0].metric("joined_events_total", outcome="missing") or 0) >= 0.98 * sent - 23_000
        )
        if loaded := rig.stored():
            positives_by_version[loaded.header.version] = loaded.pipeline.describe()["models"]["main"]["class_counts"][
                "yes"
            ]
    close_all_waits(rig, events)
    served, joined = rig.predictions(), late.batch_join(events, labels_as_stored(rig))
    assert {record["score"] for record in served[:20_000]} == {0.01}  # the first window
    assert max(np.mean([record["score"] for record in served[at : at + 5000]]) for at in range(0, sent, 5000)) < 0.02
    trained = min(version for version, positives in positives_by_version.items() if positives >= 2000)
    scores, clicked = np.array([(r["score"], joined[r["id"]] == "yes") for r in served if r["version"] >= trained]).T
    print(f"keep_negatives {keep}: mean score / rate = {scores.mean() / clicked.mean():.3f} in {len(scores)}")
    assert scores.mean() == pytest.approx(clicked.mean(), rel=0.1)

    window = [r for r in served if r["version"] and not r.get("seen") and joined[r["id"]] != "maybe"][-100_000:]
    truth = [joined[record["id"]] == "yes" for record in window]
    answers = {"main": window, "bayes": [record["others"]["bayes"] for record in window]}
    expected = [roc_auc_score(truth, [answer["score"] for answer in found]) for found in answers.values()]
    for _ in range(2):
        scrape = partial(evaluator.metric, "rolling_auc")
        wait_for(lambda s=scrape: [s(model=model) for model in answers] == pytest.approx(expected, abs=1e-12))
        assert evaluator.metric("rolling_predicted_over_actual", model="main") == pytest.approx(1, abs=0.15)
        assert evaluator.metric("label_coverage_ratio") == pytest.approx(0.01, rel=0.3)
        assert evaluator.metric("label_delay_seconds_sum") / evaluator.metric(
            "label_delay_seconds_count"
        ) == pytest.approx(850, rel=0.15)
        assert wait_for(lambda e=evaluator: e.metric("label_age_seconds")) > 3600
        evaluator.destroy()
        evaluator = rig.start("evaluator")


def test_a_silent_partition_pauses_learning_until_it_counts_as_idle(each_rig, cli):
    rig, (events, _) = each_rig, late.clicks(1000, hours=1)
    prepare(rig, (1, 2), idle="3h")
    send(rig, events)
    send_labels(rig, [late.closing_label(events)], partition=0)
    trainer = rig.start("trainer")
    wait_for(lambda: "learning is paused" in cli("status", rig.path).out)
    assert (rig.head() is None or rig.head().events_learned == 0) and trainer.metric("labels_overdue_seconds") > 300
    send_labels(rig, [{"id": "tick", "y": "yes", "time": events[0]["time"] + 4 * 3_600_000}], partition=0)
    assert rig.await_learned(1000).events_learned == 1000
    assert trainer.metric("label_partitions_idle") == 1


def test_wild_times_neither_flush_the_window_nor_block_a_partition(rig):
    events, labels = late.clicks(20_000, bias=-3)
    events[100]["time"] += late.YEARS_MS
    labels.insert(50, {"id": "wild", "y": "yes", "time": events[-1]["time"] + 10 * 3_600_000})  # ahead, yet in the past
    prepare(rig, time="time")
    send(rig, events)
    for first in range(0, len(labels), 200):
        send_labels(rig, labels[first : first + 200])
    close_all_waits(rig, events)
    trainer = rig.start("trainer")
    expected = late.class_counts(late.batch_join(events[:100] + events[101:], labels))
    assert rig.await_learned(expected.total()).describe()["models"]["bayes"]["class_counts"] == expected
    assert trainer.metric("joined_events_total", outcome="bad_time") == 1


def test_partitions_that_run_far_apart_in_time_are_all_joined(each_rig):
    """More events than the trainer buffers, so it has to hold some partitions back."""
    rig, (events, labels) = each_rig, late.clicks(150_000, hours=20)
    prepare(rig, (3, 1))
    for partition, part in enumerate((events[:50_000], events[50_000:100_000], events[100_000:])):
        send(rig, part, partition=partition)
    send_labels(rig, labels)
    close_all_waits(rig, events)
    rig.start("trainer")
    expected = late.class_counts(late.batch_join(events, labels))
    assert rig.await_learned(expected.total()).describe()["models"]["bayes"]["class_counts"] == expected


def test_labelled_events_are_learned_without_waiting_for_the_clock(rig):
    prepare(rig, missing="skip")
    events, now = streams.events(100), int(time.time() * 1000)
    send_labels(rig, [{"id": event["id"], "y": event.pop("y"), "time": now} for event in events])
    send(rig, [event | {"time": now} for event in events])
    rig.start("trainer")
    assert rig.await_learned(100, seconds=25).events_learned == 100


def test_short_retention_is_refused(rig):
    rig.configure(streams.config(label=late.LABEL | {"topic": f"{rig.name}.labels"}))
    rig.create_topic()
    assert "label.topic" in rig.start("trainer").failure()
    rig.create_topic(f"{rig.name}.labels", **{"retention.ms": late.WAIT_MS})
    assert f"'{rig.name}.labels' keeps records for 1,800 seconds" in rig.start("trainer").failure()
