"""Several trainers on one pipeline."""

import signal
import time
from collections import Counter

import numpy as np

from consumers.admin import operations
from consumers.admin.status import status
from harness import streams
from harness.rig import wait_for
from stream_learner import Pipeline


def spread(rig, events, partitions=4, **options):
    for partition in range(partitions):
        rig.produce(streams.records(events[partition::partitions]), partition=partition, **options)


def await_sharing(trainers):
    def is_shared():
        counts = [trainer.metric("trainer_partitions") for trainer in trainers]
        return all(counts) and sum(counts) == 4

    wait_for(is_shared, what="a rebalance")


def test_trainers_that_join_freeze_die_and_leave_learn_each_event_once(each_rig):
    rig, events = each_rig, streams.events(24_000)
    for index, event in enumerate(events):  # classes appear in two partitions at once
        event["y"] = f"new{index % 4}" if index > 4000 and index % 50 < 2 else event["y"]
    label = {"field": "y", "task": "multiclass"}
    rig.configure(streams.config(label=label, models=streams.ALL_MODELS), trainers="several", failover_seconds=2)
    rig.create_topic(partitions=4)
    first, second = rig.start("trainer"), rig.start("trainer")
    spread(rig, events[:4000])
    await_sharing([first, second])
    spread(rig, events[4000:8000])
    rig.await_learned(8000)
    assert status(rig.deployment)["trainer_active"]
    third = rig.start("trainer")
    spread(rig, events[8000:12_000])
    first.send_signal(signal.SIGSTOP)
    await_sharing([second, third])
    rig.await_learned(12_000)
    first.send_signal(signal.SIGCONT)
    spread(rig, events[12_000:18_000])
    time.sleep(0.1)
    second.destroy()
    spread(rig, events[18_000:])
    third.stop()
    merged = rig.await_learned(len(events))

    alone = Pipeline.from_config(rig.content)
    alone.labels.extend(merged.labels.classes)
    alone.learn(events)
    assert merged.describe()["models"]["bayes"]["class_counts"] == Counter(event["y"] for event in events)
    assert np.array_equal(*(model.state["models/bayes/table"].rows for model in (merged, alone)))

    first.stop()
    assert rig.head().events_learned == len(events)
    assert status(rig.deployment)["lag"] == 0


def test_an_idle_trainer_follows_a_rollback(rig):
    rig.configure(trainers="several", failover_seconds=2)
    rig.create_topic(partitions=4)
    trainer, events = rig.start("trainer"), streams.events(2000)
    spread(rig, events[:1000])
    rig.await_learned(1000)
    version = rig.head().version
    spread(rig, events[1000:])
    rig.await_learned(2000)
    rolled_back = operations.rollback(rig.deployment, version, relearn=True).version
    wait_for(lambda: rig.head().version > rolled_back and rig.head().events_learned >= 2000)
    trainer.stop()
    assert (rig.head().events_learned, "the model was replaced" in trainer.log) == (2000, True)


def test_a_damaged_checkpoint_is_learned_again(rig):
    rig.configure(trainers="several", failover_seconds=2)
    rig.create_topic(partitions=4)
    trainer, events = rig.start("trainer"), streams.events(2000)
    for end in (1000, 2000):
        spread(rig, events[end - 1000 : end])
        rig.await_learned(end)
    trainer.stop()
    damaged = rig.head()
    rig.redis.delete(rig.key(f"checkpoint:{damaged.token}"))
    rig.start("trainer")
    wait_for(lambda: rig.head().version > damaged.version and rig.head().events_learned >= 2000)
    assert rig.stored().pipeline.events_learned == 2000


def test_late_labels_reach_every_trainer_and_survive_a_restart(rig):
    events, topic, start = streams.events(8000), f"{rig.name}.labels", int(time.time() * 1000) - 40_000_000
    late = {"topic": topic, "wait": "60s", "missing": "no", "time": "at", "early": 1, "grace": 1}
    rig.configure(streams.config("naive_bayes", label=streams.LABEL | late), trainers="several", failover_seconds=2)
    rig.create_topic(partitions=4)
    rig.create_topic(topic)
    for index, event in enumerate(events):
        event["at"] = start + 4000 * index
    clicks = [{"id": e["id"], "y": "yes", "at": e["at"] + 30_000} for e in events if e["y"] == "yes"]
    ends = [{"id": "none", "y": "yes", "at": events[-1]["at"] + 200_000}] * 2
    rig.produce(streams.records(clicks + ends), topic=topic)
    unlabelled = [event | {"y": None} for event in events]
    trainers = [rig.start("trainer"), rig.start("trainer")]
    await_sharing(trainers)
    sent = [0] * 4

    def send(counts):
        for partition, count in enumerate(counts):
            rig.produce(streams.records(unlabelled[partition::4][sent[partition] : count]), partition=partition)
            sent[partition] = count

    def floors_differ():
        send([count + 1 for count in sent])  # a commit needs an event
        floors = {place.floor for place in rig.head().position.label_positions.values()} - {None}
        return time.sleep(0.5) or (floors and max(floors) - min(floors) > 3_600_000)

    send([1800, 1800, 300, 300])  # one trainer gets hours ahead of the other
    rig.await_learned(sum(sent))
    wait_for(floors_differ)
    for trainer in trainers:
        trainer.destroy()
    send([2000] * 4)
    rig.start("trainer")
    counts = rig.await_learned(8000).describe()["models"]["main"]["class_counts"]
    assert counts == Counter(event["y"] for event in events)


def test_a_kind_that_cannot_merge_keeps_one_active_trainer_and_says_so(rig):
    label = {"field": "c", "task": "regression"}
    rig.configure(streams.config("linear", {"number": ["a"]}, label, solver="exact"), trainers="several")
    rig.create_topic(partitions=4)
    trainers = [rig.start("trainer"), rig.start("trainer")]
    spread(rig, streams.events(400))
    rig.await_learned(400)
    assert sorted(trainer.ready().metric("trainer_active") for trainer in trainers) == [0, 1]
    assert all("because 'main' cannot merge" in trainer.log for trainer in trainers)
