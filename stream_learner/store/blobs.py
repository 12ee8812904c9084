"""The bytes of checkpoints in Redis. Each is a hash of numbered chunks, with its summary in the field `note`."""

import math
from typing import NamedTuple

import msgspec

from stream_learner.checkpoints import format
from stream_learner.checkpoints.format import Checkpoint, Header
from stream_learner.core.errors import CheckpointError
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.store.connection import Connection
from stream_learner.store.history import Chain, CheckpointRef, VersionSummary

PINNED = "pinned-"  # starts the token of a pin, whose copy has a key of its own
_CHUNK_BYTES = 4 << 20  # a larger value would hold up other clients
_STAGED_SECONDS = 600
# KEYS: staged. ARGV: index, chunk, seconds. It expires, so that a writer that dies leaves nothing behind.
_STAGE = "redis.call('HSET', KEYS[1], ARGV[1], ARGV[2]) redis.call('EXPIRE', KEYS[1], ARGV[3])"


class Loaded(NamedTuple):
    """A pipeline that was restored from a chain of checkpoints."""

    pipeline: Pipeline
    header: Header  # of the last checkpoint in it
    chain: Chain  # what it was made from: the head's chain, unless that is damaged


def count_chunks(ref: CheckpointRef) -> int:
    return math.ceil(ref.size / _CHUNK_BYTES)


class Blobs:
    """Uploads and reads checkpoints. An upload is only staged: a commit or a pin renames it into place."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._stage = connection, connection.script(_STAGE)

    def key(self, ref: CheckpointRef) -> str:
        return self._connection.key("pinned" if ref.token.startswith(PINNED) else f"checkpoint:{ref.token}")

    def stage(self, ref: CheckpointRef, blob: bytes, summary: VersionSummary | None) -> str:
        """Upload a checkpoint to a key that expires, and return that key."""
        staged = self._connection.key(f"staged:{ref.token}")
        for index, start in enumerate(range(0, len(blob), _CHUNK_BYTES)):
            self._stage([staged], [index, blob[start : start + _CHUNK_BYTES], _STAGED_SECONDS])
        self._stage([staged], ["note", msgspec.json.encode(summary) if summary else "", _STAGED_SECONDS])
        return staged

    def read(self, ref: CheckpointRef) -> Checkpoint:
        with self._connection.explained() as client:
            chunks = [client.hget(self.key(ref), str(index)) for index in range(count_chunks(ref))]
        if None in chunks:
            raise CheckpointError("it is missing")
        return format.decode(b"".join(chunks))  # type: ignore[arg-type]

    def summaries(self, refs: list[CheckpointRef]) -> list[VersionSummary | None]:
        """Return each checkpoint's summary, or None for one that is gone."""
        keys = list(map(self.key, refs))
        with self._connection.explained() as client:
            batch = client.pipeline(transaction=False)
            for key in keys:
                batch.hget(key, "note")
            texts = batch.execute()
        return [self._connection.decode(text, VersionSummary, key) for key, text in zip(keys, texts, strict=True)]

    def load_chain(self, chain: Chain) -> tuple[Loaded | None, CheckpointError | None]:
        """Restore as much of a chain as is undamaged, and also return what is wrong with the rest."""
        loaded = None
        try:
            for length, checkpoint in enumerate(map(self.read, chain), 1):
                if loaded:
                    loaded.pipeline.apply(checkpoint)
                pipeline = loaded.pipeline if loaded else Pipeline.restore(checkpoint)
                loaded = Loaded(pipeline, checkpoint.header, chain[:length])
        except CheckpointError as damage:
            return loaded, damage
        return loaded, None
