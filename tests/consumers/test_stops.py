"""Each stop names the command that goes on from it, and that command works."""

import json
import re
import signal
from contextlib import closing
from pathlib import Path

from confluent_kafka import Consumer, TopicCollection, TopicPartition
from confluent_kafka.admin import NewPartitions

from harness import streams
from harness.rig import wait_for
from harness.streams import snapshot


def feed(rig, count, seed=0, **options):
    rig.produce(streams.records(streams.events(count, seed, **options)))


def started(rig, role="run"):
    rig.create_topic()
    feed(rig, 300)
    process = rig.start(role)
    rig.await_learned(300)
    return process


def test_retention_passed_the_offsets(each_rig, cli):
    rig, service = each_rig, started(each_rig)
    rig.await_predictions(300)
    service.stop()
    feed(rig, 200)
    for deletion in rig.admin.delete_records([TopicPartition(rig.deployment.events, 0, 450)]).values():
        deletion.result(30)
    for process in [rig.start("trainer"), rig.start("scorer")]:
        assert "stream-learner resume" in process.failure()
    assert "Skipped 150 offsets for the trainer and 150 for the scorers" in cli("resume", rig.path).err
    rig.start("run")
    assert rig.await_learned(350).events_learned == len(rig.await_predictions(350)) == 350


def test_the_topic_was_created_again(each_rig, cli):
    rig, trainer = each_rig, started(each_rig, "trainer")
    trainer.send_signal(signal.SIGSTOP)
    rig.admin.delete_topics([rig.deployment.events])[rig.deployment.events].result(30)
    wait_for(lambda: not rig.partitions(rig.deployment.events))
    rig.create_topic()
    feed(rig, 500, seed=1)
    trainer.send_signal(signal.SIGCONT)
    assert "stream-learner resume" in trainer.failure()
    assert rig.head().events_learned == 300
    cli("resume", rig.path)
    rig.start("trainer")
    assert rig.await_learned(800).events_learned == 800


def test_a_scorer_reads_a_topic_that_was_created_again_from_its_start(each_rig):
    rig = each_rig
    rig.create_topic()
    feed(rig, 300)
    scorer = rig.start("scorer")
    rig.await_predictions(300)
    old_id = (
        rig.admin.describe_topics(TopicCollection([rig.deployment.events]))[rig.deployment.events].result().topic_id
    )
    rig.admin.delete_topics([rig.deployment.events])[rig.deployment.events].result(30)
    wait_for(lambda: "will try again" in scorer.log)
    scorer.send_signal(signal.SIGSTOP)
    rig.create_topic()
    feed(rig, 500, seed=1)
    # As if a transaction for the old topic had landed late.
    late = TopicPartition(rig.deployment.events, 0, 300, str(old_id))
    with closing(Consumer({"bootstrap.servers": rig.addresses["kafka"], "group.id": f"{rig.name}.scorer"})) as consumer:
        wait_for(
            lambda: (
                not rig.admin.describe_consumer_groups([f"{rig.name}.scorer"])[f"{rig.name}.scorer"].result().members
            )
        )
        consumer.commit(offsets=[late], asynchronous=False)
    scorer.send_signal(signal.SIGCONT)
    assert len(rig.await_predictions(800)) == 800


def test_added_partitions_are_picked_up(each_rig):
    rig = each_rig
    started(rig)
    rig.admin.create_partitions([NewPartitions(rig.deployment.events, 2)])[rig.deployment.events].result(30)
    wait_for(lambda: len(rig.partitions(rig.deployment.events)) == 2)
    rig.produce(streams.records(streams.events(100)), partition=1)
    assert rig.await_learned(400).events_learned == len(rig.await_predictions(400)) == 400


def test_redis_lost_everything(rig, cli):
    trainer = started(rig, "trainer")
    scorer, version = rig.start("scorer").ready(), rig.head().version
    rig.redis.delete(*rig.redis.keys(rig.key("*")))
    rescued = Path(re.search(r"stream-learner push CONFIG (\S+\.model)", trainer.failure())[1])
    assert "stream-learner reset" in rig.start("trainer").failure()
    feed(rig, 100, seed=1)
    assert {record["version"] for record in rig.await_predictions(400)} == {version}
    wait_for(lambda: scorer.metric("model_source_up") == 0)
    newcomer = rig.start("scorer")
    wait_for(lambda: newcomer.get("/readyz") == (503, "scorer is waiting for a model\n"))
    assert newcomer.get("/healthz")[0] == 200
    assert "has lost" in cli("status", rig.path).out

    cli("push", rig.path, rescued)
    rescued.unlink()
    rig.start("trainer")
    assert rig.await_learned(400).events_learned == 400
    assert rig.head().version > version
    newcomer.ready()


def test_redis_came_back_with_an_older_version(rig):
    trainer = started(rig, "trainer")
    backup = {key: rig.redis.dump(key) for key in rig.redis.keys(rig.key("*")) if not key.endswith(b"lease")}
    feed(rig, 200, seed=1)
    expected, version = snapshot(rig.await_learned(500)), rig.head().version
    restoring = rig.redis.pipeline().delete(*rig.redis.keys(rig.key("*")))
    for key, value in backup.items():
        restoring.restore(key, 0, value)
    restoring.execute()
    assert snapshot(rig.await_learned(500)) == expected
    assert rig.head().version > version
    assert "Redis went back" in trainer.log


def test_a_frozen_trainer_cannot_undo_its_successor(each_rig):
    rig, first = each_rig, started(each_rig, "trainer")
    rig.start("trainer")
    first.send_signal(signal.SIGSTOP)
    feed(rig, 200, seed=1)
    expected = snapshot(rig.await_learned(500))
    first.send_signal(signal.SIGCONT)
    wait_for(lambda: "standing by" in first.log)
    assert snapshot(rig.stored().pipeline) == expected


def test_push_and_reset_hold_against_a_live_trainer(rig, cli, tmp_path):
    started(rig)
    opposite = streams.pipeline(models=streams.ALL_MODELS)
    opposite.learn(streams.events(5000, flipped=True))
    opposite.save(tmp_path / "opposite.model")
    probe, before = {"a": 3, "b": -3}, rig.head().version
    rig.await_predictions(300)
    cli("push", rig.path, tmp_path / "opposite.model")
    wait_for(lambda: rig.processes[0].metric("model_version", role="scorer") > before)
    rig.produce([json.dumps(probe).encode()])
    answer = rig.await_predictions(301)[-1]
    assert answer["version"] > before and answer["score"] < 0.05
    feed(rig, 100)
    assert rig.await_learned(5100).events_learned == 5100

    cli("reset", rig.path, "--from", "latest")
    feed(rig, 50)
    assert rig.await_learned(50).events_learned == 50
    streams.pipeline().save(tmp_path / "other.model")
    assert "models.bayes" in cli("push", rig.path, tmp_path / "other.model", fails=True)
