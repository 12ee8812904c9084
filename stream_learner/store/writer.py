"""The one writer of a pipeline's checkpoints: it holds the lease, and chooses between a delta and a base."""

import time
import uuid
from typing import NamedTuple

from stream_learner.checkpoints.format import Checkpoint, Clocks
from stream_learner.checkpoints.position import Position
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.store.blobs import Loaded
from stream_learner.store.history import Chain, CheckpointRef, Pruning, VersionSummary, thinned
from stream_learner.store.lease import ANY_TOKEN, Lease
from stream_learner.store.redis_store import Head, RedisStore

_MOST_DELTAS = 100
_SMALL_CHAIN_BYTES = 4 << 20
_UNMIRRORED_VERSIONS = 100  # allows for those that were committed after the last one that Kafka heard of


class TrainerStats(NamedTuple):
    """What a trainer stores beside a checkpoint."""

    lag: int = 0  # the events that it has still to learn
    last_drift_at: float | None = None
    metrics: dict[str, dict[str, float]] | None = None  # prequential, by model


class PreparedCommit(NamedTuple):
    """A checkpoint that has been copied out of its pipeline, and is ready to be sent."""

    checkpoint: Checkpoint
    summary: VersionSummary
    pipeline: Pipeline
    clocks: Clocks
    lag: int | None


class Writer:
    """Commits a pipeline's versions while it holds the lease, and keeps their history within a budget."""

    def __init__(self, store: RedisStore, lease_seconds: float, history_bytes: int) -> None:
        self._store, self._history_bytes = store, history_bytes
        self.lease = Lease(store.connection, lease_seconds)
        self.head: Head | None = None  # as of `acquire`, or of this writer's last commit
        self._highest_version = 0
        self._good_chain: Chain = []  # the last one that was loaded or written without damage
        self._history: list[Chain] = []
        self._delta_from: tuple[Pipeline, Clocks] | None = None  # the pipeline that the head holds, and its clocks then
        self._damaged_base: CheckpointRef | None = None

    def acquire(self, force: bool = False) -> bool:
        """Try to take the lease, and read the head. The next commit is a base, unless `continue_from` is called."""
        if not self.lease.acquire(force):
            return False
        self.head, self._history, self._delta_from = self._store.head(), self._store.history(), None
        self._highest_version = max([self._highest_version, *(chain[-1].version for chain in self._history)])
        self._good_chain = self.head.chain if self.head else []
        return True

    def load(self) -> Loaded | None:
        """Return the newest undamaged model, and remember its chain as the fallback to keep."""
        loaded = self._store.load()
        if loaded:
            self._good_chain = loaded.chain
        return loaded

    def continue_from(self, pipeline: Pipeline, chain: Chain) -> None:
        """Let a pipeline that was made from `chain` go on with a delta, if that is the head's whole chain."""
        self._good_chain = chain
        if self.head and chain == self.head.chain and chain[0] != self._damaged_base:
            self._delta_from = pipeline, pipeline.clocks()

    def renew(self, warnings: list[str], is_sending: bool = False) -> None:
        """Extend the lease and publish `warnings`. Raise `Fenced` unless Redis still holds this writer's head."""
        token = self.head.token if self.head else ""
        self.lease.renew(ANY_TOKEN if is_sending else token, warnings)

    def skip_versions_past(self, version: int) -> None:
        """Take a version that is known to have existed, so that no number is used again if Redis has lost it.

        Only the holder of the lease can tell: for anyone else, the head may have moved on.
        """
        if self.lease.epoch and version > max(self._highest_version, self.head.version if self.head else 0):
            self._highest_version = version + _UNMIRRORED_VERSIONS

    def commit(self, pipeline: Pipeline, position: Position, command: str = "") -> Head:
        """Prepare a commit and send it."""
        return self.send(self.prepare(pipeline, position, TrainerStats(), command))

    def prepare(self, pipeline: Pipeline, position: Position, stats: TrainerStats, command: str = "") -> PreparedCommit:
        """Copy what has changed in the pipeline as the next version. `command` names any that replaced the model."""
        parent = self.head
        # Counted before it is sent: a commit whose reply is lost may have been served.
        version = self._highest_version = max(self._highest_version, parent.version if parent else 0) + 1
        since = self._delta_from[1] if self._delta_from and self._delta_from[0] is pipeline else None
        origin = parent.origin if parent else ""
        if command:
            origin = f"{command}, as version {version}"
        summary = VersionSummary(pipeline.events_learned, origin, stats.last_drift_at, stats.metrics or {})
        checkpoint = pipeline.checkpoint(version, position, since)
        return PreparedCommit(checkpoint, summary, pipeline, pipeline.clocks(), None if command else stats.lag)

    def send(self, prepared: PreparedCommit) -> Head:
        """Commit, and compact a long chain. This does not read the pipeline's state, so it can run beside learning."""
        head = self._send(prepared.checkpoint, prepared)
        self._delta_from = prepared.pipeline, prepared.clocks
        base, *deltas = head.chain
        if len(deltas) < _MOST_DELTAS and sum(ref.size for ref in deltas) <= max(base.size, _SMALL_CHAIN_BYTES):
            return head
        # A new base for the same version, made from the stored chain. Readers who have that version pass over it.
        loaded, damage = self._store.blobs.load_chain(head.chain)
        if damage or not loaded:
            self._delta_from, self._damaged_base = None, base
            return head
        loaded.pipeline.retune(prepared.pipeline.config)
        return self._send(loaded.pipeline.checkpoint(head.version, head.position), prepared)

    def _send(self, checkpoint: Checkpoint, prepared: PreparedCommit) -> Head:
        parent, summary, header, blob = self.head, prepared.summary, checkpoint.header, checkpoint.encode()
        ref = CheckpointRef(uuid.uuid4().hex, len(blob), header.version, time.time())
        chain = [*self._good_chain, ref] if header.is_delta else [ref]
        pruning = self._prune(parent.chain, ref.committed_at) if parent and not header.is_delta else None
        head = Head(chain, header.position, summary.events_learned, summary.origin, prepared.lag)
        self._store.commit(self.lease.epoch, parent, head, blob, summary, pruning)
        self.head, self._good_chain = head, chain
        self._history = pruning.history if pruning else self._history
        return head

    def _prune(self, chain: Chain, now: float) -> Pruning:
        """Thin the history. It ends with what was last loaded or written, so whatever was found damaged is dropped."""
        good = self._good_chain
        older = [other for other in self._history if other[0].version < good[0].version]
        budget = self._history_bytes
        if max_memory := self._store.connection.max_memory_bytes():
            budget = min(budget, max_memory // 4)  # a full Redis would stop learning
        history = thinned([*older, good], budget, now)
        kept = {ref for other in history for ref in other}
        return Pruning(history, [ref for other in (*self._history, chain) for ref in other if ref not in kept])
