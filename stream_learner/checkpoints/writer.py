"""The one writer of a pipeline's checkpoints: it holds the lease, and chooses between a delta and a base."""

import time
import uuid
from collections.abc import Sequence

from stream_learner.checkpoints import format
from stream_learner.checkpoints.format import Clocks, Position
from stream_learner.checkpoints.redis_store import Head, Link, Loaded, RedisStore
from stream_learner.pipeline import Pipeline

_MOST_DELTAS = 100
_SMALL_CHAIN_BYTES = 4 << 20
_VERSIONS_UNWITNESSED = 100


class Writer:
    def __init__(self, store: RedisStore, lease_seconds: float) -> None:
        self._store, self._lease_seconds = store, lease_seconds
        self._owner = uuid.uuid4().hex
        self._epoch = 0
        self._highest_version = 0
        self._good_chain: list[Link] = []
        self._continues: tuple[Pipeline, Clocks] | None = None
        self.head: Head | None = None

    def acquire(self, force: bool = False) -> bool:
        self._epoch = self._store.acquire(self._owner, self._lease_seconds, force)
        if self._epoch:
            self.head, self._continues = self._store.head(), None
            self._good_chain = self.head.chain if self.head else []
        return bool(self._epoch)

    def load(self) -> Loaded | None:
        loaded = self._store.load()
        if loaded:
            self._good_chain = loaded.chain
        return loaded

    def renew(self, warnings: Sequence[str] = ()) -> None:
        token = self.head.token if self.head else ""
        self._store.renew(self._owner, self._lease_seconds, self._epoch, token, list(warnings))

    def release(self) -> None:
        self._store.release(self._owner)

    def witness(self, version: int) -> None:
        """Note a version that existed, so that its number is not used again if Redis has lost it."""
        if version > max(self._highest_version, self.head.version if self.head else 0):
            self._highest_version = version + _VERSIONS_UNWITNESSED

    def commit(self, pipeline: Pipeline, position: Position) -> Head:
        parent = self.head
        # Counted before it is sent: a commit whose reply is lost may have been served.
        version = self._highest_version = max(self._highest_version, parent.version if parent else 0) + 1
        since = self._delta_start(pipeline)
        blob = format.encode(pipeline, version, position, since)
        link = Link(uuid.uuid4().hex, len(blob))
        chain, previous = (
            ([*parent.chain, link], parent.previous_chain)
            if parent and since is not None
            else ([link], self._good_chain)
        )
        head = Head(version, chain, previous, position, pipeline.events_learned, time.time())
        self._store.commit(self._epoch, parent, head, blob)
        self.head, self._good_chain, self._continues = head, chain, (pipeline, format.clocks(pipeline))
        return head

    def _delta_start(self, pipeline: Pipeline) -> Clocks | None:
        """None where a base is due: at a writer's first commit, and once the deltas outweigh their base."""
        if self._continues is None or self._continues[0] is not pipeline:
            return None
        base, *deltas = self._good_chain
        is_long = len(deltas) >= _MOST_DELTAS or sum(link.size for link in deltas) > max(base.size, _SMALL_CHAIN_BYTES)
        return None if is_long else self._continues[1]
