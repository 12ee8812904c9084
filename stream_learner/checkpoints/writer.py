"""The one writer of a pipeline's checkpoints: it holds the lease, and chooses between a delta and a base."""

import time
import uuid
from collections.abc import Sequence

from stream_learner.checkpoints import format
from stream_learner.checkpoints.format import Clocks, Position
from stream_learner.checkpoints.history import Chain, Link, Note, Retired, thinned
from stream_learner.checkpoints.redis_store import Head, Loaded, RedisStore
from stream_learner.pipeline import Pipeline

_MOST_DELTAS = 100
_SMALL_CHAIN_BYTES = 4 << 20
_VERSIONS_UNWITNESSED = 100


class Writer:
    def __init__(self, store: RedisStore, lease_seconds: float, history_bytes: int) -> None:
        self._store, self._lease_seconds, self._history_bytes = store, lease_seconds, history_bytes
        self._owner = uuid.uuid4().hex
        self._epoch = 0
        self._highest_version = 0
        self._good_chain: Chain = []
        self._history: list[Chain] = []
        self._continues: tuple[Pipeline, Clocks] | None = None
        self.head: Head | None = None

    def acquire(self, force: bool = False) -> bool:
        self._epoch = self._store.acquire(self._owner, self._lease_seconds, force)
        if self._epoch:
            self.head, self._history, self._continues = self._store.head(), self._store.history(), None
            self._highest_version = max([self._highest_version, *(chain[-1].version for chain in self._history)])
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

    def commit(
        self,
        pipeline: Pipeline,
        position: Position,
        metrics: dict[str, dict[str, float]] | None = None,
        last_drift_at: float | None = None,
        command: str = "",
    ) -> Head:
        """The arguments after `position` are for the version's note. `command` says what replaced the model."""
        parent = self.head
        # Counted before it is sent: a commit whose reply is lost may have been served.
        version = self._highest_version = max(self._highest_version, parent.version if parent else 0) + 1
        since = self._delta_start(pipeline)
        blob = format.encode(pipeline, version, position, since)
        link = Link(uuid.uuid4().hex, len(blob), version, time.time())
        chain = [link] if since is None else [*self._good_chain, link]
        retired = self._retire(parent.chain, link.committed_at) if parent and since is None else None
        origin = f"{command}, as version {version}" if command else parent.origin if parent else ""
        head = Head(chain, position, pipeline.events_learned, origin)
        note = Note(pipeline.events_learned, origin, last_drift_at, metrics or {})
        self._store.commit(self._epoch, parent, head, blob, note, retired)
        self.head, self._good_chain, self._continues = head, chain, (pipeline, format.clocks(pipeline))
        self._history = retired.history if retired else self._history
        return head

    def _retire(self, chain: Chain, now: float) -> Retired:
        """The history ends with what was last loaded or written, so whatever was found damaged is dropped."""
        good = self._good_chain
        older = [other for other in self._history if other[0].version < good[0].version]
        most = self._store.most_bytes()  # old versions must not fill a small Redis, which would stop learning
        history = thinned([*older, good], min(self._history_bytes, most // 4 if most else self._history_bytes), now)
        kept = {link for other in history for link in other}
        return Retired(history, [link for other in (*self._history, chain) for link in other if link not in kept])

    def _delta_start(self, pipeline: Pipeline) -> Clocks | None:
        """None where a base is due: at a writer's first commit, and once the deltas outweigh their base."""
        if self._continues is None or self._continues[0] is not pipeline:
            return None
        base, *deltas = self._good_chain
        is_long = len(deltas) >= _MOST_DELTAS or sum(link.size for link in deltas) > max(base.size, _SMALL_CHAIN_BYTES)
        return None if is_long else self._continues[1]
