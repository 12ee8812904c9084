import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import streams
from harness.rig import wait_for
from harness.streams import snapshot
from stream_learner import Follower, Pipeline, StreamLearnerError
from stream_learner.store import writer
from stream_learner.store.writer import TrainerStats
from tests.support.training import Training

(EVENT,) = streams.events(1, seed=7)


@pytest.fixture
def training(store, monkeypatch):
    monkeypatch.setattr(writer, "_MOST_DELTAS", 3)
    training = Training(store)
    training.commit()
    return training


@pytest.fixture
def follower(rig, training):
    with Follower.from_config(rig.path) as follower:
        yield follower


def test_it_keeps_up_through_deltas_and_bases_and_outlasts_an_empty_redis(follower, training, rig):
    with follower.holding() as first:
        pass
    for _ in range(5):
        version = training.commit().version
        wait_for(lambda version=version: follower.version == version)
        with follower.holding() as served:
            assert snapshot(served.pipeline) == snapshot(training.model)
            assert served.pipeline is first.pipeline  # a new base costs it no reload
    rig.redis.delete(*rig.redis.keys(rig.key("*")))
    assert "lost" in wait_for(lambda: follower.problem)
    assert follower.predict_one(EVENT) == training.model.predict_one(EVENT, "near") | {"version": 6}


def test_threads_get_the_whole_version_that_their_answer_names(follower, training):
    expected, done = {1: training.model.predict_one(EVENT, "near")["score"]}, threading.Event()

    def ask():
        answers = set()
        while not done.wait(0.001):
            answers |= {(record["version"], record["score"]) for record in follower.predict([EVENT] * 50).to_dicts()}
        return answers

    with ThreadPoolExecutor(3) as threads:
        asking = [threads.submit(ask) for _ in range(3)]
        for version in range(2, 12):
            training.commit()
            expected[version] = training.model.predict_one(EVENT, "near")["score"]
            wait_for(lambda version=version: follower.version == version)
        done.set()
    answers = set().union(*(thread.result() for thread in asking))
    assert len(answers) > 5 and answers <= expected.items()


def test_a_model_that_is_behind_or_was_pushed_answers_for_the_far_horizon(follower, training):
    writer, model = training.writer, training.model
    for lag, command, horizon in ((10**6, "", "far"), (10, "", None), (0, "push", "far")):
        version = writer.send(writer.prepare(model, writer.head.position, TrainerStats(lag), command)).version
        wait_for(lambda version=version: follower.version == version)
        assert follower.predict_one(EVENT).get("horizon") == horizon


def test_it_obeys_pins_and_promotions(follower, training, store):
    first = training.model.predict_one(EVENT, "far")
    training.commit()
    store.overrides.pin(store.load_version(1))
    store.overrides.promote("bayes")
    training.commit()
    wait_for(lambda: follower.predict_one(EVENT)["model"] == "bayes" and follower.version == 1)
    record = follower.predict_one(EVENT, "far")
    assert (record["score"], record["others"]["main"]["score"]) == (first["others"]["bayes"]["score"], first["score"])
    store.overrides.unpin()
    wait_for(lambda: follower.version == 3)
    assert follower.predict_one(EVENT)["model"] == "bayes"


def test_it_goes_on_following_in_a_forked_worker(follower, training):
    worker = multiprocessing.get_context("fork").Process(target=wait_for, args=(lambda: follower.version == 2, 20))
    worker.start()
    training.commit()
    worker.join()
    assert worker.exitcode == 0


def test_it_serves_no_empty_model_and_takes_its_address_from_the_environment(rig, monkeypatch):
    monkeypatch.setenv("STREAM_LEARNER_REDIS", rig.addresses["redis"])
    with pytest.raises(StreamLearnerError, match="holds no model"):
        Follower.from_config(rig.content | {"redis": "not an address"}, wait_seconds=0.1)


def test_an_unforeseen_error_is_reported_and_does_not_end_the_following(follower, training, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Pipeline, "apply", lambda *_: 1 / 0)
        training.commit()
        assert "ZeroDivisionError" in wait_for(lambda: follower.problem)
    wait_for(lambda: (follower.version, follower.problem) == (2, None))
