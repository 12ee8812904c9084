"""No command loses what was learned, serves an untrained model, or changes which one answers, without saying so."""

import json
import time
from contextlib import closing

import pytest

from harness import streams
from harness.rig import wait_for
from stream_learner import Pipeline
from stream_learner.store.writer import Writer

MAIN, BAYES, TREE = {"main": {"kind": "logistic"}}, {"bayes": {"kind": "naive_bayes"}}, {"tree": {"kind": "tree"}}
SEGMENTS = {"segments": {"kind": "kmeans"}}
WIDER = streams.FEATURES | {"number": ["a", "b", "c", "d"]}


@pytest.fixture
def pushed(rig, cli, tmp_path):
    """Stores a trained model of a configuration, and returns its version."""
    rig.create_topic()

    def push(models):
        rig.configure(streams.config(models=models))
        model = Pipeline.from_config(rig.content)
        model.learn(streams.events(2000))
        model.save(tmp_path / "trained.model")
        cli("push", rig.path, tmp_path / "trained.model")
        return rig.head().version

    return push


def learn_on(rig, events=2000):
    with closing(rig.deployment.store()) as store:
        writer = Writer(store, 30, 1 << 28)
        writer.acquire()
        loaded = writer.load()
        loaded.pipeline.learn(streams.events(events, seed=1))
        version = writer.commit(loaded.pipeline, loaded.header.position).version
        writer.lease.release()
    return version


def answering(rig, cli):
    return json.loads(cli("explain", rig.path, "{}", "--json").out)["model"]


def test_migrate_refuses_to_lose_a_model_unless_it_is_named(rig, cli, pushed):
    version = pushed(MAIN | SEGMENTS)
    epoch = rig.redis.hget(rig.key("head"), "epoch")
    rig.configure(streams.config(features=WIDER, models=MAIN | SEGMENTS))
    for options in ([], ["--dry-run"], ["--afresh", "main"]):
        assert "give --afresh segments" in cli("migrate", rig.path, *options, fails=True)
    assert "did you mean" in cli("migrate", rig.path, "--afresh", "segments", "--afresh", "mein", fails=True)
    said = cli("migrate", rig.path, "--afresh", "segments", "--dry-run").err
    assert "Would migrate: features.number gained ['d']" in said and "start afresh: segments" in said
    assert (rig.head().version, rig.redis.hget(rig.key("head"), "epoch")) == (version, epoch)  # nobody was fenced

    cli("migrate", rig.path, "--afresh", "segments")
    learned = {name: model["events_learned"] for name, model in rig.stored().pipeline.describe()["models"].items()}
    assert learned == {"main": 2000, "segments": 0}


def test_a_new_model_answers_only_when_it_is_asked_to(rig, cli, pushed):
    pushed(MAIN)
    rig.configure(streams.config(models=BAYES | MAIN))
    assert "'bayes' would answer with 0 events learned" in cli("migrate", rig.path, fails=True)
    rig.configure(streams.config(models=MAIN | BAYES))
    cli("migrate", rig.path)
    migrated = rig.head().version
    assert "has learned nothing yet" in cli("promote", rig.path, "bayes", fails=True)
    learn_on(rig)
    cli("promote", rig.path, "bayes")
    assert "'bayes' would answer with 0 events" in cli("pin", rig.path, migrated, fails=True)
    assert "in which main answers" in cli("pin", rig.path, 1).err
    assert "in which bayes answers" in cli("unpin", rig.path).err

    rig.configure(streams.config(models=TREE))
    assert "--afresh tree" in cli("migrate", rig.path, fails=True)
    assert "tree answers, in place of bayes" in cli("migrate", rig.path, "--afresh", "tree").err
    assert "--afresh tree" in cli("rollback", rig.path, 1, "--skip", fails=True)


def test_a_promotion_ends_with_its_model(rig, cli, pushed, store):
    first = pushed(MAIN)
    expected = rig.stored().pipeline.predict_one({"a": 1})["score"]
    rig.configure(streams.config(models=MAIN | BAYES))
    cli("migrate", rig.path)
    both = learn_on(rig)
    cli("promote", rig.path, "bayes")
    assert "in place of" not in cli("rollback", rig.path, both, "--skip").err
    assert answering(rig, cli) == "bayes"

    assert "main answers, in place of bayes" in cli("rollback", rig.path, first, "--skip").err
    assert (answering(rig, cli), rig.stored().pipeline.predict_one({"a": 1})["score"]) == ("main", expected)

    learn_on(rig)
    cli("promote", rig.path, "bayes")
    rig.configure(streams.config(models=MAIN))
    assert "main answers, in place of bayes" in cli("migrate", rig.path).err
    rig.configure(streams.config(models=MAIN | BAYES))
    cli("migrate", rig.path)
    assert answering(rig, cli) == "main"  # not its namesake, which knows nothing


def test_an_empty_file_is_not_pushed_over_a_trained_model(rig, cli, pushed, tmp_path):
    pushed(MAIN)
    Pipeline.from_config(rig.content).save(tmp_path / "empty.model")
    assert "--afresh main" in cli("push", rig.path, tmp_path / "empty.model", fails=True)
    assert rig.head().events_learned == 2000


def test_relearning_is_refused_once_compaction_has_taken_the_events(rig, cli):
    rig.configure(streams.config())
    settings = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0.01"}
    rig.create_topic(**settings, **{"min.compaction.lag.ms": "3600000"})
    trainer, events = rig.start("trainer"), streams.records(streams.events(600))
    rig.produce(events[:100], [b"user"] * 100)
    rig.await_learned(100)
    version = rig.head().version
    rig.produce(events[100:], [b"user"] * 500)
    rig.await_learned(600)
    cli("rollback", rig.path, version, "--relearn")  # nothing is compacted yet
    wait_for(lambda: rig.head().origin and rig.head().events_learned == 600)
    trainer.stop()

    rig.set_topic(rig.deployment.events, {"min.compaction.lag.ms": "0"})
    wait_for(lambda: rig.produce(events[:1], [b"user"]) or len(list(rig.read(rig.deployment.events))) < 300)
    assert "compaction has left" in cli("rollback", rig.path, version, "--relearn", fails=True)
    assert rig.head().events_learned == 600


def test_tail_gives_the_newest_predictions_of_all_partitions(each_rig, cli):
    rig = each_rig
    rig.create_topic(topic := rig.deployment.predictions, partitions=3)
    producer = rig.producer(**{"transactional.id": rig.name})
    producer.init_transactions(60)
    for number in range(30):
        producer.begin_transaction()
        producer.produce(topic, b"%d" % number, partition=number % 2, timestamp=int(time.time() * 1000) + number)
        producer.flush(60)
        (producer.commit_transaction if number < 20 else producer.abort_transaction)(60)
    assert cli("tail", rig.path, "-n", 3).out.split() == ["17", "18", "19"]
    assert len(cli("tail", rig.path, "-n", 20).out.split()) == 20


def test_an_empty_version_is_neither_pinned_nor_brought_back_unasked(rig, cli, pushed):
    pushed(MAIN)
    cli("reset", rig.path)
    empty = rig.head().version
    learn_on(rig)
    assert "'main' would answer with 0 events" in cli("pin", rig.path, empty, fails=True)
    assert "--afresh main" in cli("rollback", rig.path, empty, "--skip", fails=True)
