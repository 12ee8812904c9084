"""A copy of the model in Redis that is kept current without making its user wait."""

import logging
import threading
import time
from dataclasses import dataclass, field

from stream_learner.checkpoints.format import Checkpoint, Header
from stream_learner.checkpoints.redis_store import Loaded, RedisStore
from stream_learner.errors import StreamLearnerError
from stream_learner.pipeline import Pipeline

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.05


@dataclass
class Update:
    header: Header
    committed_at: float
    replacement: Pipeline | None = None
    deltas: list[Checkpoint] = field(default_factory=list)
    fetched_at: float = field(default_factory=time.monotonic)


class Follower:
    """A thread fetches and checks updates. The thread that predicts calls `adopt`, between two batches."""

    def __init__(self, store: RedisStore, loaded: Loaded | None, prior: Pipeline) -> None:
        self._store = store
        self.pipeline = loaded.pipeline if loaded else prior
        self.header = loaded.header if loaded else None
        self.committed_at = loaded.head.committed_at if loaded else None
        self.pending: Update | None = None
        self.problem: str | None = None  # why the model is not being refreshed
        self._chain, self._token = (loaded.chain, loaded.head.token) if loaded else ([], "")
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="follower", daemon=True)
        self._thread.start()

    @property
    def version(self) -> int:
        """0 until there is a checkpoint."""
        return self.header.version if self.header else 0

    def adopt(self) -> None:
        if update := self.pending:
            self.pipeline = update.replacement or self.pipeline
            for delta in update.deltas:
                delta.apply(self.pipeline)
            self.header, self.committed_at, self.pending = update.header, update.committed_at, None

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _follow(self) -> None:
        while not self._closing.wait(_POLL_SECONDS * (10 if self.problem else 1)):
            if self.pending is None:
                try:
                    self.pending, self.problem = self._fetch(), None
                except StreamLearnerError as error:
                    self.problem = str(error)
                    log.error("serving the model at hand, because %s", error)

    def _fetch(self) -> Update | None:
        head = self._store.head()
        if head is None and self._chain:
            raise StreamLearnerError(f"Redis at {self._store.address} has lost this pipeline's checkpoints")
        if head is None or head.token == self._token:
            return None
        if self._chain and head.chain[:-1][: len(self._chain)] == self._chain:
            deltas = [self._store.read(link) for link in head.chain[len(self._chain) :]]
            self._chain, self._token = head.chain, head.token
            return Update(deltas[-1].header, head.committed_at, deltas=deltas)
        if loaded := self._store.load():
            self._chain, self._token = loaded.chain, loaded.head.token
            return Update(loaded.header, loaded.head.committed_at, replacement=loaded.pipeline)
        return None
