"""The right to replace the stored model, which commands take from a live trainer."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from consumers.errors import ServiceError
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Offsets, Partition, Topics
from consumers.topics import identity, positions, setup
from consumers.topics.deployment import Deployment
from stream_learner.checkpoints.position import Position
from stream_learner.core.errors import CheckpointError
from stream_learner.events.times import milliseconds
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.store.blobs import Loaded
from stream_learner.store.redis_store import RedisStore
from stream_learner.store.writer import Writer

_LEASE_SECONDS = 120


class AdminSession:
    """A command's access to the stored model. `fence` makes any live trainer stand by until the session ends."""

    def __init__(self, deployment: Deployment, cluster: Cluster, store: RedisStore) -> None:
        self.deployment, self.cluster, self.store = deployment, cluster, store
        self.writer = Writer(store, _LEASE_SECONDS, deployment.config.service.history)
        head = store.head()
        self.position = head.position if head else Position()
        self.topics = self.recognised(self.position, setup.input_topics(cluster, deployment))

    def recognised(self, position: Position, topics: Topics | None = None) -> Topics:
        """Return the topics, with the ids under which they held the records that `position` has read."""
        return identity.recognise(self.cluster, self.deployment, position, topics or self.topics)

    def fence(self) -> None:
        """Take the lease by force. Nothing changes before this, and a trainer afterwards loads what it finds."""
        self.topics = setup.prepare_topics(self.cluster, self.deployment) | self.topics
        self._mirrored, version = positions.read_mirror(self.cluster, self.deployment)
        self.writer.acquire(force=True)
        self.writer.lease.keep_alive()
        self.writer.skip_versions_past(version)

    def load_if_whole(self) -> Loaded | None:
        """Load the stored model, or return None if it is damaged: the commands that replace it must still work."""
        with suppress(CheckpointError):
            return self.store.load()
        return None

    def position_from(self, start: str) -> Position:
        """Return the position that `--from` names. Labels are then read from the oldest, and needless ones skipped."""
        events = self.cluster.partitions(self.deployment.inputs)
        head = self.writer.head
        if start == "current":
            offsets = positions.valid_offsets(head.position, self.topics) if head else self._mirrored
        else:
            # The originals of past replays are read again, or were meant to be left behind.
            retries = self.cluster.ends(tp for tp in events if tp[0] == self.deployment.retries)
            offsets = self._offsets_from(start, events) | retries
        offsets = {tp: offset for tp, offset in offsets.items() if tp in events}
        offsets = positions.with_unread_partitions(self.cluster, offsets, self.topics)
        position = positions.position_at(offsets, self.topics, None, None)
        before = positions.without_replaced_topics(head.position if head else Position(), self.topics)
        ahead = before.clustering_offsets if start == "current" else {}
        return positions.configured_here(replace(position, clustering_offsets=ahead, fingerprints=before.fingerprints))

    def _offsets_from(self, start: str, partitions: list[Partition]) -> Offsets:
        if start == "earliest":
            return {}
        if start == "latest":
            return self.cluster.ends(partitions)
        (when,) = milliseconds([start])
        if not 0 <= when < 1e14:
            raise ServiceError(
                f"--from takes earliest, latest, current, model, or a time such as 2031-05-01T12:00Z, not {start!r}"
            )
        return self.cluster.since(partitions, int(when))

    def commit(self, pipeline: Pipeline, position: Position, command: str, replaced: Loaded | None) -> int:
        """Commit a model, and return its version. `command` is what `versions` will say of it."""
        position = _without_spare_cursor(position, pipeline)
        valid = positions.valid_offsets(position, self.topics)
        offsets = positions.with_unread_partitions(self.cluster, valid, self.topics)
        position = replace(
            positions.position_at(offsets, self.topics, position.label_floor, position),
            label_positions=position.label_positions,
            former_configs=identity.former_configs(replaced, pipeline.config) if replaced else [],
        )
        version = self.writer.commit(pipeline, position, command=command).version
        positions.write_mirror(self.cluster, self.deployment, position, version)
        return version


def _without_spare_cursor(position: Position, pipeline: Pipeline) -> Position:
    """Reduce a position to one cursor, that of the remaining models, unless there are still two kinds of them."""
    if len(pipeline.encoders) > 1:
        return position
    if not pipeline.config.supervised_models:
        offsets = positions.overlaid(position.offsets, position.clustering_offsets)
        configured_at = positions.overlaid(position.configured_at, position.clustering_configured_at)
        position = replace(position, offsets=offsets, configured_at=configured_at)
    return replace(position, clustering_offsets={}, clustering_configured_at={})


@contextmanager
def open_session(deployment: Deployment, may_move: bool = False) -> Iterator[AdminSession]:
    """Open a session. Unless the pipeline `may_move` to other topics, refuse a model that learned from others."""
    with deployment.store() as store, deployment.cluster() as cluster:
        session = AdminSession(deployment, cluster, store)
        if not may_move or store.heartbeats.has_trainer():
            identity.require_own_model(session.position, deployment, session.topics)
        try:
            yield session
        finally:
            session.writer.lease.release()
