"""Clusterings read ahead of the models that wait for labels, and still learn each event once."""

import time

from consumers.admin import operations, serving
from consumers.topics import dead_letters
from harness import streams
from harness.rig import wait_for

SEGMENTS = {"segments": {"kind": "kmeans", "k": 3}}
BOTH = {"main": {"kind": "logistic"}} | SEGMENTS


def configure(rig, models, features=streams.FEATURES, **service):
    label = streams.LABEL | {"topic": f"{rig.name}.labels", "wait": "1h", "missing": "no"}
    rig.configure(streams.config(features=features, label=label, models=models), **service)


def send(rig, first, count, **where):
    rig.produce(streams.records(streams.events(count, first_id=first)), **where)


def await_clustered(rig, count):
    def clustered():
        return serving.events_learned(rig.stored().pipeline)["segments"] if rig.head() else 0

    wait_for(lambda: clustered() >= count)
    time.sleep(1)  # for events that it would learn twice
    assert clustered() == count


def test_one_trainer_s_commit_keeps_another_s_place_in_the_retries(rig):
    configure(rig, BOTH, trainers="several")
    rig.create_topic(partitions=2)
    rig.create_topic(f"{rig.name}.labels")
    trainers = [rig.start("trainer"), rig.start("trainer")]
    wait_for(lambda: all(trainer.metric("trainer_partitions") == 1 for trainer in trainers))
    send(rig, 0, 50, topic=rig.deployment.retries)
    await_clustered(rig, 50)
    for count, partition in enumerate((0, 1, 0), 50):
        send(rig, count, 1, partition=partition)
        await_clustered(rig, count + 1)


def test_commands_keep_the_clusterings_place(rig):
    configure(rig, BOTH)
    rig.create_topic()
    rig.create_topic(f"{rig.name}.labels")
    trainer = rig.start("trainer")
    send(rig, 0, 100)
    await_clustered(rig, 100)
    loaded = rig.stored()
    operations.push(rig.deployment, loaded.pipeline, loaded.header.position, "current", [])
    send(rig, 100, 1)
    await_clustered(rig, 101)
    trainer.stop()

    configure(rig, SEGMENTS)
    operations.resume(rig.deployment)
    operations.migrate(rig.deployment, [])
    rig.start("trainer")
    send(rig, 101, 1)
    await_clustered(rig, 102)


def test_a_replay_teaches_the_clusterings_that_had_passed_its_original(rig):
    configure(rig, BOTH)
    rig.create_topic()
    rig.create_topic(f"{rig.name}.labels")
    service = rig.start("run")
    rig.produce(streams.records([event | {"c": "high"} for event in streams.events(20, first_id=100)]))
    send(rig, 0, 100)
    await_clustered(rig, 100)
    rig.await_predictions(100)
    service.stop()

    configure(rig, BOTH, streams.FEATURES | {"number": ["a", "b"]})
    operations.migrate(rig.deployment, ["segments"])
    assert dead_letters.replay(rig.deployment, None, {}) == (20, 0)
    rig.start("trainer")
    await_clustered(rig, 20)
