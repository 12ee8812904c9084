"""The one writer of a pipeline's checkpoints: it holds the lease, and chooses between a delta and a base."""

import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from stream_learner.checkpoints.format import Checkpoint, Clocks
from stream_learner.checkpoints.position import Position
from stream_learner.core.errors import StreamLearnerError
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.store.history import Chain, Link, Note, Retired, thinned
from stream_learner.store.redis_store import Head, Loaded, RedisStore

_MOST_DELTAS = 100
_SMALL_CHAIN_BYTES = 4 << 20
_VERSIONS_UNWITNESSED = 100


class Draft(NamedTuple):
    checkpoint: Checkpoint
    note: Note
    pipeline: Pipeline
    clocks: Clocks
    lag: int | None


class Writer:
    def __init__(self, store: RedisStore, lease_seconds: float, history_bytes: int) -> None:
        self._store, self._lease_seconds, self._history_bytes = store, lease_seconds, history_bytes
        self._owner = uuid.uuid4().hex
        self._epoch = 0
        self._highest_version = 0
        self._good_chain: Chain = []
        self._history: list[Chain] = []
        self._continues: tuple[Pipeline, Clocks] | None = None
        self._damaged_base: Link | None = None
        self._released = threading.Event()
        self._keeper: threading.Thread | None = None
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

    def continue_from(self, pipeline: Pipeline, chain: Chain) -> None:
        """A pipeline that was made from `chain` goes on with a delta, if that is the head's whole chain."""
        self._good_chain = chain
        if self.head and chain == self.head.chain and chain[0] != self._damaged_base:
            self._continues = pipeline, pipeline.clocks()

    def renew(self, warnings: Sequence[str] = (), is_sending: bool = False) -> None:
        token = None if is_sending else self.head.token if self.head else ""
        self._store.renew(self._owner, self._lease_seconds, self._epoch, token, list(warnings))

    def keep_lease(self, is_working: Callable[[], bool] = lambda: True) -> None:
        """Renew it from a thread until `release`, however long one step of its holder takes, unless that is stuck."""

        def renew(epoch: int) -> None:
            while not self._released.wait(self._lease_seconds / 4):
                with suppress(StreamLearnerError):  # the commit will say so
                    if is_working():
                        self._store.renew(self._owner, self._lease_seconds, epoch, None, None)

        self._released.clear()
        self._keeper = threading.Thread(target=renew, args=(self._epoch,), name="lease", daemon=True)
        self._keeper.start()

    def release(self) -> None:
        self._epoch = 0
        self._released.set()
        if self._keeper:
            self._keeper.join()
        self._store.release(self._owner)

    def witness(self, version: int) -> None:
        """Note a version that existed, so that its number is not used again if Redis has lost it.

        Only the holder of the lease can tell: for anyone else, the head may have moved on.
        """
        if self._epoch and version > max(self._highest_version, self.head.version if self.head else 0):
            self._highest_version = version + _VERSIONS_UNWITNESSED

    def commit(self, pipeline: Pipeline, position: Position, command: str = "") -> Head:
        return self.send(self.draft(pipeline, position, command=command))

    def draft(
        self,
        pipeline: Pipeline,
        position: Position,
        metrics: dict[str, dict[str, float]] | None = None,
        last_drift_at: float | None = None,
        lag: int = 0,
        command: str = "",
    ) -> Draft:
        """The arguments after `position` are for the version's note. `command` says what replaced the model."""
        parent = self.head
        # Counted before it is sent: a commit whose reply is lost may have been served.
        version = self._highest_version = max(self._highest_version, parent.version if parent else 0) + 1
        since = self._continues[1] if self._continues and self._continues[0] is pipeline else None
        origin = f"{command}, as version {version}" if command else parent.origin if parent else ""
        note = Note(pipeline.events_learned, origin, last_drift_at, metrics or {})
        checkpoint = pipeline.checkpoint(version, position, since)
        return Draft(checkpoint, note, pipeline, pipeline.clocks(), None if command else lag)

    def send(self, draft: Draft) -> Head:
        """The slow part of a commit. It does not read the pipeline's state, so it can run beside learning."""
        head = self._send(draft.checkpoint, draft)
        self._continues = draft.pipeline, draft.clocks
        base, *deltas = head.chain
        if len(deltas) < _MOST_DELTAS and sum(link.size for link in deltas) <= max(base.size, _SMALL_CHAIN_BYTES):
            return head
        # A new base for the same version, made from the stored chain. Readers who have that version pass over it.
        loaded, damage = self._store.load_chain(head.chain)
        if damage or not loaded:
            self._continues, self._damaged_base = None, base
            return head
        loaded.pipeline.retune(draft.pipeline.config)
        return self._send(loaded.pipeline.checkpoint(head.version, head.position), draft)

    def _send(self, checkpoint: Checkpoint, draft: Draft) -> Head:
        parent, note, header, blob = self.head, draft.note, checkpoint.header, checkpoint.encode()
        link = Link(uuid.uuid4().hex, len(blob), header.version, time.time())
        chain = [*self._good_chain, link] if header.is_delta else [link]
        retired = self._retire(parent.chain, link.committed_at) if parent and not header.is_delta else None
        head = Head(chain, header.position, note.events_learned, note.origin, draft.lag)
        self._store.commit(self._epoch, parent, head, blob, note, retired)
        self.head, self._good_chain = head, chain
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
