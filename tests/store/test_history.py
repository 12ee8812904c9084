import pytest

from consumers.local.servers import HOST, redis_server
from harness.streams import snapshot
from stream_learner import CheckpointError
from stream_learner.store import writer
from stream_learner.store.history import CheckpointRef, thinned
from stream_learner.store.redis_store import RedisStore
from tests.support.training import Training

HOUR, MB = 3600, 1 << 20


@pytest.mark.parametrize(("base", "delta"), [(20 * MB, 2 * MB), (MB, MB // 10), (2000, 200)])
def test_history_fits_its_budget_and_keeps_the_last_minutes_and_yesterday(base, delta):
    history, version = [], 0
    for now in range(0, 96 * HOUR, 900):
        chain = [
            CheckpointRef("", delta if index else base, version := version + 1, now + 90 * index) for index in range(10)
        ]
        history = thinned([*history, chain], 256 * MB, now + 900)
        refs = [ref for chain in history for ref in chain]
        assert sum(ref.size for ref in refs) <= 256 * MB and len(refs) <= 2000
        assert history[-1] == chain
        assert now < 48 * HOUR or any(14 * HOUR < now - ref.committed_at < 42 * HOUR for ref in refs)
    assert all(chain[0].size == base for chain in history)


def test_every_kept_version_loads_as_it_was_and_redis_holds_nothing_else(store, rig, monkeypatch):
    monkeypatch.setattr(writer, "_MOST_DELTAS", 2)
    training = Training(store, history_bytes=600_000)
    snapshots = {training.commit().version: snapshot(training.model) for _ in range(30)}
    kept = store.kept()
    assert 6 < len(kept) < 30 and min(kept) < 10
    assert all(snapshot(store.load_version(version).pipeline) == snapshots[version] for version in kept)
    assert len(rig.redis.keys(rig.key("checkpoint:*"))) == len({ref for chain in kept.values() for ref in chain})
    assert sum(ref.size for chain in store.history() for ref in chain) <= 600_000
    with pytest.raises(CheckpointError, match="is not kept; the nearest is"):
        store.load_version(min(snapshots.keys() - kept))


def test_history_does_not_fill_a_small_redis(local_program, tmp_path, monkeypatch):
    local_program("redis-server")
    monkeypatch.setattr(writer, "_MOST_DELTAS", 0)
    server = redis_server(tmp_path, ["--maxmemory", "5mb"])
    server.start()
    try:
        training = Training(store := RedisStore(f"redis://{HOST}:{server.port}", "p"))
        assert sum(training.commit().chain[-1].size for _ in range(80)) > 5 * MB
        assert len(store.kept()) > 5
    finally:
        server.kill()


def test_a_pinned_version_outlasts_thinning(store, rig, monkeypatch):
    monkeypatch.setattr(writer, "_MOST_DELTAS", 2)
    training = Training(store, history_bytes=1)
    snapshots = {training.commit().version: snapshot(training.model) for _ in range(2)}
    store.overrides.pin(store.load_version(2))
    for _ in range(8):
        training.commit()
    store.overrides.pin(store.load_version(2))
    assert list(store.kept()) == [2, 7, 8, 9, 10]
    assert snapshot(store.load_version(2).pipeline) == snapshots[2]
    store.overrides.unpin()
    assert 2 not in store.kept() and not rig.redis.exists(rig.key("pinned"))
