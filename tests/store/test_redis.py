import time

import pytest

from consumers.local.servers import HOST, redis_server
from harness import streams
from harness.rig import wait_for
from harness.streams import snapshot
from stream_learner import CheckpointError, ConfigError
from stream_learner.checkpoints import format
from stream_learner.checkpoints.position import Position
from stream_learner.core.errors import Unavailable
from stream_learner.store import blobs, writer
from stream_learner.store.history import VersionSummary
from stream_learner.store.lease import Fenced
from stream_learner.store.redis_store import RedisStore
from stream_learner.store.writer import TrainerStats
from tests.support.training import Training


def test_a_chain_restores_the_model_and_old_chains_are_dropped(store, rig, monkeypatch):
    monkeypatch.setattr(writer, "_MOST_DELTAS", 3)
    monkeypatch.setattr(blobs, "_CHUNK_BYTES", 1000)
    training = Training(store, history_bytes=1)
    assert store.load() is None
    assert [len(training.commit().chain) for _ in range(10)] == [1, 2, 3, 1, 2, 3, 1, 2, 3, 1]
    loaded = store.load()
    assert snapshot(loaded.pipeline) == snapshot(training.model)
    assert (loaded.header.version, loaded.header.position.offsets) == (10, {"topic": {0: 1000}})
    assert [rig.redis.ttl(key) for key in rig.redis.keys(rig.key("checkpoint:*"))] == [-1] * 5


def test_a_prepared_commit_is_sent_as_it_was_while_the_model_learns_on(store, monkeypatch):
    monkeypatch.setattr(writer, "_MOST_DELTAS", 1)
    training = Training(store)
    training.commit()
    training.model.learn(streams.events(50))
    prepared, expected = training.writer.prepare(training.model, Position(), TrainerStats()), snapshot(training.model)
    training.model.learn(streams.events(50, seed=1))
    assert len(training.writer.send(prepared).chain) == 1
    assert snapshot(store.load().pipeline) == expected
    training.commit()
    assert snapshot(store.load().pipeline) == snapshot(training.model)


def test_a_damaged_chain_is_replaced_from_the_live_model(store, rig, monkeypatch):
    monkeypatch.setattr(writer, "_MOST_DELTAS", 2)
    training = Training(store)
    rig.redis.delete(rig.key(f"checkpoint:{training.commit().token}"))
    assert [len(training.commit().chain) for _ in range(3)] == [2, 3, 1]
    assert snapshot(store.load().pipeline) == snapshot(training.model)


def test_a_takeover_fences_the_old_writer(store, rig):
    old = Training(store, seconds=0.2)
    old.commit()
    assert not Training(store).is_active
    wait_for(lambda: Training(store).is_active)
    for attempt in (old.commit, lambda: old.writer.renew([])):
        with pytest.raises(Fenced):
            attempt()
    assert store.head().version == 1
    assert rig.redis.keys(rig.key("staged:*")) == []


def test_a_kept_lease_outlasts_its_term_until_it_is_released(store):
    holder = Training(store, seconds=0.4)
    holder.writer.lease.keep_alive()
    time.sleep(1)
    assert not Training(store).is_active
    holder.writer.lease.release()
    assert Training(store).is_active


def test_a_repeated_commit_is_harmless_and_a_stale_parent_is_refused(store):
    training = Training(store)
    first = training.commit()
    repeated = (
        1,
        None,
        first,
        training.model.checkpoint(1, first.position).encode(),
        VersionSummary(100, "", None, {}),
    )
    store.commit(*repeated, pruning=None)
    second = training.commit()
    with pytest.raises(Fenced):
        store.commit(*repeated, pruning=None)
    assert store.head() == second


def test_damage_falls_back_to_the_last_good_checkpoint_with_its_own_offsets(store, rig, monkeypatch, caplog):
    monkeypatch.setattr(writer, "_MOST_DELTAS", 3)
    training = Training(store)
    head = [training.commit() for _ in range(6)][-1]
    for ref, offset in ((head.chain[2], 500), (head.chain[0], 400)):
        rig.redis.hset(rig.key(f"checkpoint:{ref.token}"), "0", format.MAGIC + b"damaged")
        loaded = store.load()
        assert loaded.header.position.offsets["topic"][0] == loaded.pipeline.events_learned == offset
    assert "using version 4, the last good one" in caplog.text
    rig.redis.delete(rig.key(f"checkpoint:{store.history()[0][0].token}"))
    with pytest.raises(CheckpointError, match="stream-learner push"):
        store.load()


def test_a_full_redis_is_named_and_keeps_its_checkpoint(local_program, tmp_path):
    local_program("redis-server")
    server = redis_server(tmp_path, ["--requirepass", "hunter2"])
    server.start()
    try:
        with pytest.raises(ConfigError, match="refused the user or password") as raised:
            RedisStore(f"redis://:wrong-secret@{HOST}:{server.port}", "p").head()
        assert "wrong-secret" not in str(raised.value)
        store = RedisStore(f"redis://:hunter2@{HOST}:{server.port}", "p")
        training = Training(store)
        training.commit()
        store.connection.client.config_set("maxmemory", 1)
        with pytest.raises(Unavailable, match="is full"):
            training.commit()
        store.connection.client.script_flush()  # as a restart does
        with pytest.raises(Unavailable, match="is full"):
            training.commit()
        training.writer.lease.release()
        assert not store.heartbeats.has_trainer()
        assert store.load().pipeline.events_learned == 100
        assert store.overrides.read_with_head_token()[1] == store.head().token
    finally:
        server.kill()


def test_a_writer_goes_on_once_redis_has_forgotten_its_scripts(store, rig):
    training = Training(store)
    training.commit()
    rig.redis.script_flush()  # as a restart does
    assert training.commit().version == 2


def test_a_missing_right_is_named_and_the_documented_ones_suffice(store, rig):
    url, keys = rig.addresses["redis"].replace("//", f"//{rig.name}:secret@"), f"~{rig.key('*')}"
    rights = ["+@read", "+@write", "+@scripting", "+@connection"]
    for lacking, named in (
        ("-evalsha", "'evalsha'"),
        ("-script|load", "'script.load'"),
        ("-hincrby", "lacks a right"),
        ("resetkeys", "lacks a right"),
    ):
        rig.redis.script_flush()
        rig.redis.execute_command("ACL", "SETUSER", rig.name, "reset", "on", ">secret", keys, *rights, lacking)
        with pytest.raises(ConfigError, match=named) as raised:
            Training(RedisStore(url, rig.name))
        assert "password" not in str(raised.value) and " ".join([keys, *rights]) in str(raised.value)
    rig.redis.execute_command("ACL", "SETUSER", rig.name, "reset", "on", ">secret", keys, *rights)
    rig.redis.delete(rig.key("lease"))
    for _ in range(2):
        rig.redis.script_flush()
        training = Training(limited := RedisStore(url, rig.name))
        limited.overrides.pin(limited.load_version(training.commit().version))
        limited.overrides.promote("bayes"), limited.heartbeats.send(1, ["a"]), limited.overrides.unpin()
        training.writer.lease.release()
    assert limited.load().header.version == 2


@pytest.mark.parametrize(
    "url", ["cache:6379", "redis://app:12/secret@cache/0", "redis://:#secret@cache", "redis://cache?ssl_ca_certs=a"]
)
def test_a_url_that_would_be_misread_is_refused(url):
    with pytest.raises(ConfigError, match="expected a URL"):
        RedisStore(url, "p")
