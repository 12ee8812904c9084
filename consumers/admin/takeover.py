"""The right to replace the stored model, which commands take from a live trainer."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from msgspec.structs import replace

from consumers.errors import ServiceError
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Offsets, Partition
from consumers.topics import identity
from consumers.topics import positions as places
from consumers.topics.deployment import Deployment
from stream_learner.checkpoints.position import Position
from stream_learner.core.errors import CheckpointError, Unavailable
from stream_learner.events.times import milliseconds
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.store.redis_store import Loaded, RedisStore
from stream_learner.store.writer import Writer

_LEASE_SECONDS = 120


class Takeover:
    """Nothing changes before `fence`. A live trainer then stands by, and afterwards loads what it finds."""

    def __init__(self, deployment: Deployment, cluster: Cluster, store: RedisStore) -> None:
        self.deployment, self.cluster, self.store = deployment, cluster, store
        self._writer = Writer(store, _LEASE_SECONDS, deployment.config.service.history)
        head = store.head()
        self.position = head.position if head else Position()
        self.topics = self.recognised(self.position, places.input_topics(cluster, deployment))

    def recognised(self, position: Position, topics: identity.Topics | None = None) -> identity.Topics:
        return identity.recognise(self.cluster, self.deployment, position, topics or self.topics)

    def fence(self) -> None:
        self.topics = places.prepare_topics(self.cluster, self.deployment) | self.topics
        self._mirrored, version = places.witnessed(self.cluster, self.deployment)
        self._writer.acquire(force=True)
        self._writer.keep_lease()
        self._writer.witness(version)

    def release(self) -> None:
        with suppress(Unavailable):
            self._writer.release()

    def load(self) -> Loaded | None:
        return self._writer.load()

    def load_if_whole(self) -> Loaded | None:
        """For a command that is also the way on from a model that cannot be read."""
        with suppress(CheckpointError):
            return self.store.load()
        return None

    def position_from(self, start: str) -> Position:
        """`start` is what `--from` takes. Labels are then read from the oldest, and needless ones passed over."""
        events = self.cluster.partitions(self.deployment.inputs)
        head = self._writer.head
        if start == "current":
            offsets = places.valid_offsets(head.position, self.topics) if head else self._mirrored
        else:
            # The originals of past replays are read again, or were meant to be left behind.
            retries = self.cluster.ends(place for place in events if place[0] == self.deployment.retries)
            offsets = self._offsets_from(start, events) | retries
        offsets = {place: offset for place, offset in offsets.items() if place in events}
        position = places.position_at(
            places.with_unread_partitions(self.cluster, offsets, self.topics), self.topics, None, None
        )
        before = places.without_replaced_topics(head.position if head else Position(), self.topics)
        ahead = before.clustering_offsets if start == "current" else {}
        return places.configured_here(replace(position, clustering_offsets=ahead, fingerprints=before.fingerprints))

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
        """Returns the new version. `command` is what `versions` will say of it."""
        position = _without_spare_cursor(position, pipeline)
        offsets = places.with_unread_partitions(self.cluster, places.valid_offsets(position, self.topics), self.topics)
        position = replace(
            places.position_at(offsets, self.topics, position.label_floor, position),
            label_places=position.label_places,
            former_configs=identity.former_configs(replaced, pipeline.config) if replaced else [],
        )
        version = self._writer.commit(pipeline, position, command=command).version
        places.mirror(self.cluster, self.deployment, position, version)
        return version


def _without_spare_cursor(position: Position, pipeline: Pipeline) -> Position:
    """Where only clusterings are left, or none, the one cursor is that of the models that are left."""
    if len(pipeline.encoders) > 1:
        return position
    if not pipeline.config.supervised_models:
        offsets = places.overlaid(position.offsets, position.clustering_offsets)
        configured_at = places.overlaid(position.configured_at, position.clustering_configured_at)
        position = replace(position, offsets=offsets, configured_at=configured_at)
    return replace(position, clustering_offsets={}, clustering_configured_at={})


@contextmanager
def takeover(deployment: Deployment, may_move: bool = False) -> Iterator[Takeover]:
    """Unless the pipeline `may_move` to other topics, a model that learned from others is not ours to replace."""
    with closing(deployment.store()) as store, closing(Cluster(deployment.config.kafka)) as cluster:
        taken = Takeover(deployment, cluster, store)
        if not may_move or store.has_trainer():
            identity.require_own_model(taken.position, deployment, taken.topics)
        try:
            yield taken
        finally:
            taken.release()
