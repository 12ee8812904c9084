"""How a trainer gets its partitions and the right to commit: the interface, and the default of one active trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Topics
from consumers.runtime.role import Role
from stream_learner.checkpoints.position import Position
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.store.history import Chain
from stream_learner.store.redis_store import Head
from stream_learner.store.writer import Writer


@dataclass
class TrainerState:
    """A trainer's model, the position just past what that has learned, and the topics that it learns from."""

    pipeline: Pipeline
    position: Position
    topics: Topics


class Strategy(ABC):
    """What differs between a sole trainer and one of several. The defaults suit one that reads every partition."""

    standby_seconds = 0.25  # between two calls of `activate`
    waiting_for: str | None = None  # what /readyz reports while the trainer stands by; None counts as ready

    def connect(self, topics: Topics, stack: ExitStack) -> None:  # noqa: B027
        """Open whatever must stay open while the trainer stands by too."""

    @abstractmethod
    def activate(self) -> bool:
        """Try to get work, and say whether this trainer is now to load the stored model and learn."""

    def starting_position(self, cluster: Cluster, state: TrainerState, chain: Chain) -> Position:
        """Return where to read from, given the state that was just loaded from `chain`."""
        return state.position

    def own_topics(self, topics: Topics) -> Topics:
        """Return the topics with only the partitions that this trainer reads."""
        return topics

    def keeps_partitions(self) -> bool:
        """Say whether this trainer still has the partitions that it was activated with."""
        return True

    @abstractmethod
    def heartbeat(self, warnings: list[str], is_sending: bool) -> Head | None:
        """Show that this trainer is alive, and return the stored head. Raise `Fenced` if it cannot build on that."""

    def begin_commit(self, wait_seconds: float) -> bool:
        """Make sure of the lease, and say whether this trainer holds it."""
        return True

    def merge(self, cluster: Cluster, state: TrainerState) -> tuple[Pipeline, Position]:
        """Return the model to commit, which includes what any other trainers have learned, and its position."""
        return state.pipeline, state.position

    def end_commit(self, head: Head) -> None:  # noqa: B027
        """Take the head that was just committed. This is called on the sender's thread."""

    def whole_position(self, state: TrainerState) -> Position:
        """Return the position of the state's model in every partition, those of other trainers too."""
        return state.position


class SoleWriter(Strategy):
    """The trainer that holds the lease reads every partition, and any others stand by until the lease lapses."""

    def __init__(self, role: Role, writer: Writer, on_standby: Callable[[], None]) -> None:
        self._role, self._writer, self._on_standby = role, writer, on_standby
        self._is_standing_by = False

    def activate(self) -> bool:
        if is_active := self._writer.acquire():
            self._writer.lease.keep_alive(lambda: not self._role.is_stuck)
        elif not self._is_standing_by:
            self._role.log.info("standing by: another trainer is active")
            self._on_standby()
        self._is_standing_by = not is_active
        return is_active

    def heartbeat(self, warnings: list[str], is_sending: bool) -> Head | None:
        self._writer.renew(warnings, is_sending)
        return self._writer.head
