"""A pipeline knows its own model, topics and records, also when a file is copied or a topic gets another id."""

import json
from contextlib import closing

import msgspec
import pytest
from confluent_kafka import Consumer, TopicPartition

from consumers.admin import operations
from consumers.kafka.cluster import Cluster
from consumers.topics import dead_letters
from harness import streams
from harness.rig import Rig, wait_for
from stream_learner import ConfigError, Follower

EVENTS = streams.records(streams.events(500))


def started(rig, role="run", **service):
    rig.configure(streams.config(), **service)
    rig.create_topic()
    rig.produce(EVENTS[:300])
    process = rig.start(role)
    rig.await_learned(300)
    return process


def test_a_copied_file_with_the_same_name_is_refused(rig, cli):
    started(rig, "trainer")
    first = rig.content
    rig.configure(first, kafka={"events": f"{rig.name}.other"})
    rig.create_topic()
    rig.produce(EVENTS[:10])
    for process in [rig.start("scorer"), rig.start("trainer")]:
        assert "give it a name of its own" in process.failure()
    for command in (["reset"], ["migrate"], ["resume"], ["rollback", 1, "--skip"], ["pin", 1], ["promote", "main"]):
        assert "name of its own" in cli(command[0], rig.path, *command[1:], fails=True)
    assert "does not read" in cli("status", rig.path).out
    with pytest.raises(ConfigError, match="did not learn from"):
        Follower.from_config(rig.path)
    assert (rig.predictions(), rig.head().origin) == ([], "")

    rig.processes[0].stop()
    cli("resume", rig.path)
    rig.start("run")
    assert (rig.await_learned(310).events_learned, len(rig.await_predictions(10))) == (310, 10)


def test_a_scorer_stops_when_another_pipeline_commits_under_its_name(rig):
    rig.configure(streams.config(), kafka={"events": f"{rig.name}.other"})
    rig.create_topic()
    scorer = rig.start("scorer").ready()
    started(rig, "trainer")
    assert "name of its own" in scorer.failure()


def move(rig, cluster, folder, values):
    """The pipeline on another cluster, which has these events, and the scorers' offsets as a mirror copies them."""
    with closing(Cluster(rig.deployment.config.kafka)) as source:
        committed, _ = source.committed(group := f"{rig.name}.scorer")
    events = rig.deployment.events
    moved = rig.enter_context(Rig(rig.addresses | {"kafka": cluster.brokers}, folder, rig.client))
    moved.name = rig.name
    moved.configure(rig.content)
    moved.create_topic()
    moved.produce(values)
    with closing(Cluster(moved.deployment.config.kafka)) as target:
        target.commit(group, {(events, 0): committed[events, 0]}, rig.head().position.topic_ids[events])
    return moved


@pytest.fixture(scope="module")
def other_cluster(local_program):
    from consumers.local.servers import local_servers

    local_program("kafka")
    with local_servers() as servers:
        yield servers.kafka


def test_a_mirrored_topic_is_neither_learned_nor_answered_twice(each_rig, other_cluster, tmp_path_factory):
    service = started(rig := each_rig)
    rig.await_predictions(300)
    service.stop()
    mirror = move(rig, other_cluster, tmp_path_factory.mktemp("mirror"), EVENTS)
    mirror.start("trainer")
    assert mirror.await_learned(500).events_learned == 500
    mirror.start("scorer")  # after the trainer has taken up the new id
    assert [record["id"] for record in mirror.await_predictions(200)] == [f"e{index}" for index in range(300, 500)]


def test_topics_of_the_same_names_on_another_cluster_are_refused(rig, other_cluster, tmp_path_factory, cli):
    service = started(rig)
    rig.await_predictions(300)
    service.stop()
    other = move(rig, other_cluster, tmp_path_factory.mktemp("other"), streams.records(streams.events(500, seed=1)))
    for process in [other.start("scorer"), other.start("trainer")]:
        assert "other topics of the same names" in process.failure()
    cli("resume", other.path, "--same-records")
    other.start("run")
    assert (other.await_learned(500).events_learned, len(other.await_predictions(200))) == (500, 200)


def test_a_topic_that_gets_its_first_id_is_read_on(rig, cli, tmp_path):
    """As after a broker's upgrade, for a model that has no fingerprints of its topics."""

    service = started(rig)
    rig.await_predictions(300)
    service.stop()
    loaded, position = rig.stored(), rig.head().position
    position = msgspec.structs.replace(position, topic_ids=dict.fromkeys(position.topic_ids, "None"), fingerprints={})
    loaded.pipeline.save(tmp_path / "old.model", position=position)
    cli("push", rig.path, tmp_path / "old.model")
    with closing(Consumer({"bootstrap.servers": rig.addresses["kafka"], "group.id": f"{rig.name}.scorer"})) as consumer:
        consumer.commit(offsets=[TopicPartition(rig.deployment.events, 0, 300, "None")], asynchronous=False)
    rig.produce(EVENTS[300:])
    rig.start("run")
    assert rig.await_learned(500).events_learned == len(rig.await_predictions(500)) == 500


@pytest.mark.parametrize("trainers", ["one", "several"])
def test_a_standby_that_could_not_take_over_stops_at_once(rig, cli, trainers):
    active = started(rig, "trainer", trainers=trainers)
    standby = rig.start("trainer").ready()
    wider = streams.config(features=streams.FEATURES | {"number": ["a", "b", "c", "d"]})
    rig.configure(wider, trainers=trainers)
    assert "stream-learner migrate" in rig.start("trainer").failure()
    assert active.poll() is standby.poll() is None

    cli("migrate", rig.path)
    for refusal in (active.failure(), standby.failure()):
        assert "is outdated" in refusal and "migrate" not in refusal and "reset" not in refusal


def test_the_evaluator_leaves_out_another_pipeline_s_predictions(rig):
    rig.configure(streams.config())
    rig.create_topic()
    evaluator = rig.start("evaluator").ready()
    own = {"pipeline": rig.name, "source": f"{rig.deployment.events}/0/1", "model": "main", "version": 3}
    records = [own | {"score": score, "label": "yes" if score > 0.5 else "no"} for score in (0.1, 0.9)]
    wrong = [record | {"score": 1 - record["score"]} for record in records]
    others = [record | change for record in wrong for change in ({"pipeline": "other"}, {"source": "other/0/1"})]
    rig.produce([json.dumps(record).encode() for record in records + others], topic=rig.deployment.predictions)
    wait_for(lambda: evaluator.metric("events_total", outcome="foreign") == 4)
    wait_for(lambda: evaluator.metric("rolling_auc") == 1)


@pytest.mark.parametrize("clients", [("librdkafka", "kafka-python"), ("kafka-python", "librdkafka")])
def test_a_scorer_keeps_its_place_when_the_client_changes(rig, clients):
    rig.create_topic(partitions=20)  # what one client makes of the other's notes varies from one to the next
    for client, events in zip(clients, (EVENTS[:300], EVENTS[300:]), strict=True):
        rig.configure(streams.config(), kafka={"client": client})
        rig.produce(events, keys=events)
        scorer = rig.start("scorer")
        ids = [record["id"] for record in rig.await_predictions(300 if client == clients[0] else 500)]
        scorer.stop()
    assert sorted(ids) == sorted(f"e{index}" for index in range(500))


def test_a_scorer_serves_on_when_the_trainer_gains_a_label_topic(rig):
    trainer = started(rig, "trainer")
    scorer = rig.start("scorer").ready()
    trainer.stop()
    labels = f"{rig.name}.labels"
    rig.configure(streams.config(label=streams.LABEL | {"topic": labels, "wait": "1m", "missing": "no"}))
    rig.create_topic(labels)
    rig.start("trainer").ready()
    rig.produce(EVENTS[300:400], topic=labels)
    rig.produce(EVENTS[300:400])
    wait_for(lambda: labels in rig.head().position.topic_ids)
    version = rig.head().version
    wait_for(lambda: scorer.metric("model_version") >= version)
    rig.produce(EVENTS[400:])
    assert len(rig.await_predictions(500)) == 500


def test_a_dead_letter_is_replayed_once_and_judged_even_if_its_topic_gets_another_id(rig):
    service = started(rig)
    rig.produce(
        streams.records([event | {"c": "high"} for event in streams.events(20, first_id=500)]) + EVENTS[300:301]
    )
    rig.await_learned(301)
    rig.await_predictions(301)
    service.stop()
    rig.configure(streams.config(features=streams.FEATURES | {"number": ["a", "b"]}))
    operations.migrate(rig.deployment, [])
    assert dead_letters.replay(rig.deployment, None, {}) == (20, 0)
    service = rig.start("run")
    rig.await_learned(321)
    rig.await_predictions(321)
    assert [service.metric("resent_events_total", role=role) for role in ("trainer", "scorer")] == [0, 0]
    service.stop()

    letters = list(rig.read(topic := rig.deployment.dead_letters))
    rig.admin.delete_topics([topic])[topic].result(30)
    wait_for(lambda: topic not in rig.admin.list_topics(timeout=10).topics)
    rig.create_topic(topic)
    rig.produce([letter.value() for letter in letters], topic=topic, times=[each.timestamp()[1] for each in letters])
    assert dead_letters.replay(rig.deployment, None, {}) == (0, 0)
