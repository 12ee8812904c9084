"""A pipeline that the release left in Redis is served, learns on and rolls back."""

import base64
import json

import pytest

from harness import streams
from harness.rig import wait_for
from stream_learner import Follower
from tests.released import write
from tests.released.test_format1 import ANSWERS, FOLDER, assert_same_answers


@pytest.fixture
def released(rig):
    """The keys, under the rig's name. The newest version has learned 2,400 events."""
    for key, content in json.loads((FOLDER / "redis.json").read_text()).items():
        key = rig.key(key.partition("}:")[2])
        if isinstance(content, dict):
            rig.redis.hset(key, mapping={field: base64.b64decode(value) for field, value in content.items()})
        else:
            rig.redis.set(key, base64.b64decode(content))
    return rig


def test_every_version_the_pin_and_the_promotion_are_as_they_were(released, store):
    released.configure(write.SERVICE)
    assert list(store.kept()) == [1, 2, 3, 4, 5, 6]
    for version in store.kept():
        assert_same_answers(store.load_version(version).pipeline, ANSWERS["versions"][str(version)])
    with Follower.from_config(released.path) as follower:
        for version in (2, 6):
            wait_for(lambda version=version: follower.version == version)
            record, expected = follower.predict_one(ANSWERS["probes"][0], "far"), ANSWERS["versions"][str(version)]
            assert (record["model"], record["score"]) == ("bayes", pytest.approx(expected["far"]["bayes"][0][1]))
            store.overrides.unpin()


@pytest.mark.parametrize("trainers", ["one", "several"])
def test_it_learns_on_and_rolls_back(released, cli, trainers):
    rig = released
    rig.configure(write.SERVICE, kafka={"events": "released.events"}, trainers=trainers)  # as its offsets name it
    if not rig.partitions("released.events"):
        rig.create_topic()
        rig.produce(streams.records(write.events(3000, seed=5)))
    trainer = rig.start("trainer")
    learned = rig.await_learned(3000).describe()["models"]
    assert sum(learned["bayes"]["class_counts"].values()) == learned["segments"]["events_learned"] == 3000
    trainer.stop()
    cli("rollback", rig.path, 3, "--skip")
    assert_same_answers(rig.stored().pipeline, ANSWERS["versions"]["3"])
    assert json.loads(cli("status", rig.path, "--json").out)["answering"] == "bayes"
