"""A pipeline's versions in Redis: a chain of a base and its deltas, behind one head that a script swaps atomically."""

import logging
from contextlib import AbstractContextManager

import msgspec

from stream_learner.checkpoints.format import Checkpoint
from stream_learner.checkpoints.position import Position
from stream_learner.core.errors import CheckpointError
from stream_learner.store.blobs import Blobs, Loaded, count_chunks
from stream_learner.store.connection import Connection
from stream_learner.store.heartbeats import Heartbeats
from stream_learner.store.history import Chain, Pruning, VersionSummary
from stream_learner.store.lease import Fenced
from stream_learner.store.overrides import OverrideStore

log = logging.getLogger(__name__)

# KEYS: head, staged, blob, history, then the blobs to drop.
# ARGV: epoch, parent token, token, staged fields, head's JSON, history's JSON or "" if it has not changed.
# Scripts do not roll back, so all checks come first, and the first write is the one that a full Redis refuses.
_COMMIT = """
local head = redis.call('HMGET', KEYS[1], 'epoch', 'token')
if head[2] == ARGV[3] then return 1 end
if head[1] ~= ARGV[1] or (head[2] or '') ~= ARGV[2] then return 0 end
if redis.call('HLEN', KEYS[2]) ~= tonumber(ARGV[4]) then return 0 end
redis.call('HSET', KEYS[1], 'token', ARGV[3], 'json', ARGV[5])
redis.call('RENAME', KEYS[2], KEYS[3])
redis.call('PERSIST', KEYS[3])
if ARGV[6] ~= '' then redis.call('SET', KEYS[4], ARGV[6]) end
for index = 5, #KEYS do redis.call('UNLINK', KEYS[index]) end
return 1
"""


class Head(msgspec.Struct, frozen=True):
    """The newest commit: the checkpoints that make up its model, and where that stands in Kafka."""

    chain: Chain
    position: Position
    events_learned: int
    origin: str  # the last command that replaced the model
    lag: int | None  # the events that its trainer had still to learn; None after a command

    @property
    def version(self) -> int:
        return self.chain[-1].version

    @property
    def committed_at(self) -> float:
        return self.chain[-1].committed_at

    @property
    def token(self) -> str:
        return self.chain[-1].token


class RedisStore(AbstractContextManager["RedisStore"]):
    """Commits and loads versions. Its `blobs`, `overrides` and `heartbeats` do the other jobs, over one connection."""

    def __init__(self, url: str, name: str) -> None:
        self.connection = Connection(url, name)
        self.blobs, self.heartbeats = Blobs(self.connection), Heartbeats(self.connection)
        self.overrides = OverrideStore(self.connection, self.blobs)
        self._head_key, self._history_key = self.connection.key("head"), self.connection.key("history")
        self._commit = self.connection.script(_COMMIT)

    def close(self) -> None:
        self.connection.client.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def head(self) -> Head | None:
        with self.connection.explained() as client:
            return self.connection.decode(client.hget(self._head_key, "json"), Head, self._head_key)

    def history(self) -> list[Chain]:
        """Return what is kept of the chains before the head's, oldest first."""
        with self.connection.explained() as client:
            return self.connection.decode(client.get(self._history_key), list[Chain], self._history_key) or []

    def commit(
        self, epoch: int, parent: Head | None, head: Head, blob: bytes, summary: VersionSummary, pruning: Pruning | None
    ) -> None:
        """Make `head` current, with `blob` as its last checkpoint. Raise `Fenced` if the epoch or `parent` is stale."""
        ref = head.chain[-1]
        staged = self.blobs.stage(ref, blob, summary)
        history, dropped = (msgspec.json.encode(pruning.history), pruning.dropped) if pruning else (b"", [])
        keys = [self._head_key, staged, self.blobs.key(ref), self._history_key, *map(self.blobs.key, dropped)]
        parent_token, fields = parent.token if parent else "", count_chunks(ref) + 1  # the summary is a field too
        if not self._commit(keys, [epoch, parent_token, ref.token, fields, msgspec.json.encode(head), history]):
            with self.connection.explained() as client:
                client.unlink(staged)
            raise Fenced("the stored model is no longer this trainer's, so its commit was refused")

    def load(self) -> Loaded | None:
        """Return the newest model that is undamaged, or None if nothing was ever committed."""
        while head := self.head():
            loaded, damage = self.blobs.load_chain(head.chain)
            if not damage:
                return loaded
            if (newer := self.head()) and newer.chain[0] != head.chain[0]:
                continue  # it was replaced while we read
            loaded = loaded or self._load_from_history(damage)
            version = loaded.header.version
            log.error("a checkpoint cannot be read (%s); using version %d, the last good one", damage, version)
            return loaded
        return None

    def _load_from_history(self, damage: CheckpointError) -> Loaded:
        for chain in reversed(self.history()):
            if loaded := self.blobs.load_chain(chain)[0]:
                return loaded
        raise CheckpointError(
            f"no checkpoint in Redis can be read ({damage}); "
            "`stream-learner push` puts a saved model in its place, and `stream-learner reset` an empty one"
        )

    def kept(self) -> dict[int, Chain]:
        """Return the chain that each kept version is a part of, by version."""
        head, pin = self.head(), self.overrides.read().pin  # the head first: chains move from it to the history
        chains = [head.chain if head else [], *self.history(), [pin] if pin else []]
        return dict(sorted({ref.version: chain for chain in chains for ref in chain}.items()))

    def load_version(self, version: int) -> Loaded:
        kept = self.kept()
        if version not in kept:
            nearest = f"; the nearest is {min(kept, key=lambda other: abs(other - version))}" if kept else ""
            raise CheckpointError(f"version {version} is not kept{nearest}. `stream-learner versions` lists them")
        loaded, damage = self.blobs.load_chain([ref for ref in kept[version] if ref.version <= version])
        if damage or not loaded:
            raise CheckpointError(f"version {version} cannot be read: {damage}")
        return loaded

    def deltas_since(self, chain: Chain, head: Head) -> list[Checkpoint] | None:
        """Return the deltas that turn the model of `chain` into the head's, or None if that must be loaded whole."""
        refs = head.chain
        # A new base repeats the version that ends the chain before it, so a reader of that chain passes over it.
        if chain and refs[0] != chain[0] and (history := self.history()):
            refs = [*history[-1], *refs[1:]] if history[-1][-1].version == refs[0].version else []
        return list(map(self.blobs.read, refs[len(chain) :])) if chain and refs[: len(chain)] == chain else None
