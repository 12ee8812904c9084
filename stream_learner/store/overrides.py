"""What operators have chosen to serve: a promoted model and a pinned version. Trainers never write these."""

import time
import uuid
from contextlib import suppress

import msgspec

from stream_learner.core.errors import ConfigError
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.store.blobs import PINNED, Blobs, Loaded
from stream_learner.store.connection import Connection
from stream_learner.store.history import CheckpointRef

# KEYS: steering, staged, pinned. ARGV: the pin's JSON. A retry finds nothing staged.
_PIN = """
if redis.call('EXISTS', KEYS[2]) == 0 then return end
redis.call('HSET', KEYS[1], 'pin', ARGV[1])
redis.call('RENAME', KEYS[2], KEYS[3])
redis.call('PERSIST', KEYS[3])
"""


class Overrides(msgspec.Struct, frozen=True):
    """The departures from the default, which is that the first model of the newest version answers."""

    promoted: str | None = None
    promoted_at: float = 0.0
    pin: CheckpointRef | None = None  # a copy of one version, so that thinning cannot take it

    def set_champion(self, pipeline: Pipeline) -> None:
        """Make the promoted model the pipeline's champion if it has that model, and otherwise the first."""
        pipeline.promote(next(iter(pipeline.config.models)))
        with suppress(ConfigError):
            pipeline.promote(self.promoted or pipeline.champion)


class OverrideStore:
    """Reads and writes a pipeline's `Overrides`, which Redis holds in the hash `steering`."""

    def __init__(self, connection: Connection, blobs: Blobs) -> None:
        self._connection, self._blobs = connection, blobs
        self._key, self._pin = connection.key("steering"), connection.script(_PIN)

    def read(self) -> Overrides:
        return self.read_with_head_token()[0]

    def read_with_head_token(self) -> tuple[Overrides, str]:
        """Return the overrides and the last commit's token, in one round trip that is small enough to poll."""
        with self._connection.explained() as client:
            batch = client.pipeline(transaction=False)  # a full Redis refuses any transaction
            batch.hget(self._connection.key("head"), "token")
            batch.hgetall(self._key)
            token, fields = batch.execute()
        text = b"{%s}" % b",".join(b'"%s":%s' % field for field in fields.items())  # each value is JSON
        return self._connection.decode(text, Overrides, self._key), (token or b"").decode()

    def promote(self, model: str | None) -> None:
        """Make `model` the champion, or with None the first model again."""
        with self._connection.explained() as client:
            client.hset(self._key, mapping={"promoted": msgspec.json.encode(model), "promoted_at": time.time()})

    def pin(self, loaded: Loaded) -> None:
        """Store a copy of a version, to be served in the place of the newest."""
        original = loaded.chain[-1]
        blob = loaded.pipeline.checkpoint(original.version, loaded.header.position).encode()
        copy = CheckpointRef(PINNED + uuid.uuid4().hex, len(blob), original.version, original.committed_at)
        staged = self._blobs.stage(copy, blob, self._blobs.summaries([original])[0])
        self._pin([self._key, staged, self._blobs.key(copy)], [msgspec.json.encode(copy)])

    def unpin(self) -> None:
        with self._connection.explained() as client:
            client.hdel(self._key, "pin")
            client.unlink(self._connection.key("pinned"))
