"""What an operator does to a running or stopped pipeline."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from msgspec.structs import replace

from consumers import topics as places
from consumers.errors import ServiceError
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Offsets, Partition
from consumers.role import require_same_model
from consumers.settings import Deployment
from consumers.versions import stored
from stream_learner.checkpoints import migration
from stream_learner.checkpoints.position import Position
from stream_learner.checkpoints.writer import Writer
from stream_learner.errors import Unavailable
from stream_learner.join.stamps import milliseconds
from stream_learner.pipeline import Pipeline

_LEASE_SECONDS = 120


def status(deployment: Deployment) -> dict[str, Any]:
    with closing(deployment.store()) as store, closing(Cluster(deployment.config.kafka)) as cluster:
        topics = places.input_topics(cluster, deployment)
        mirrored, _ = places.witnessed(cluster, deployment)
        head, steering = store.head(), store.steering()
        position, warnings = head.position if head else Position(), store.warnings()
        if mirrored and not head:
            warnings.append("Redis has lost this pipeline's model; use `stream-learner push` or `reset`")
        for name in places.replaced_topics(position, topics):
            warnings.append(f"the topic {name!r} is not the one that was learned from; use `stream-learner resume`")
        learned, scored = places.valid_offsets(position, topics), cluster.committed(deployment.named("scorer"))[0]
        topics = {name: topic for name, topic in topics.items() if name in deployment.inputs}
        models = deployment.config.models
        return {
            "name": deployment.config.name,
            "version": head.version if head else 0,
            "pinned": steering.pin.version if steering.pin else None,
            "answering": steering.promoted if steering.promoted in models else next(iter(models)),
            "events_learned": head.events_learned if head else 0,
            "checkpoint_age_seconds": time.time() - head.committed_at if head else None,
            "trainer_active": store.has_trainer(),
            "lag": cluster.lag(places.with_unread_partitions(cluster, learned, topics)),
            "scorer_lag": cluster.lag(places.with_unread_partitions(cluster, scored, topics)),
            "warnings": warnings,
        }


def pin_warnings(deployment: Deployment) -> list[str]:
    with closing(deployment.store()) as store:
        pin = store.steering().pin
    return [f"serving stays pinned to version {pin.version} until `stream-learner unpin`"] if pin else []


class Takeover:
    """The right to replace the stored model. A live trainer is fenced, stands by, and then loads what it finds."""

    def __init__(self, deployment: Deployment, cluster: Cluster, writer: Writer, command: str) -> None:
        self._deployment, self._cluster, self._writer, self._command = deployment, cluster, writer, command
        self._topics = places.prepare_topics(cluster, deployment)
        self._mirrored, version = places.witnessed(cluster, deployment)
        writer.acquire(force=True)
        writer.witness(version)

    def replace(self, pipeline: Pipeline, start: str, own: Position | None = None) -> int:
        """Commit a model, and return its version. `own` is where it stood when it was pulled."""
        require_same_model(pipeline.config, self._deployment.config)
        pipeline.retune(self._deployment.config)
        if start == "model":
            if not own or not own.offsets or places.replaced_topics(own, self._topics):
                raise ServiceError("this model was not pulled from these topics; give another --from")
            return self._commit(pipeline, places.offsets_of(own), own)
        # Labels are then read from the oldest, and those that no event needs are passed over.
        events = self._cluster.partitions(self._deployment.inputs)
        offsets = {place: at for place, at in self._start(start, events).items() if place in events}
        if start != "current":  # the originals of past replays are read again, or were meant to be left behind
            offsets |= self._cluster.ends(self._topics[self._deployment.retries].partitions)
        return self._commit(pipeline, offsets)

    def _start(self, start: str, partitions: list[Partition]) -> Offsets:
        if start == "earliest":
            return {}
        if start == "latest":
            return self._cluster.ends(partitions)
        if start == "current":
            return (
                places.valid_offsets(self._writer.head.position, self._topics) if self._writer.head else self._mirrored
            )
        (when,) = milliseconds([start])
        if not 0 <= when < 1e14:
            raise ServiceError(
                f"--from takes earliest, latest, current, model, or a time such as 2031-05-01T12:00Z, not {start!r}"
            )
        return self._cluster.since(partitions, int(when))

    def migrate(self) -> tuple[list[str], list[str]]:
        """Returns what changed, and the models that start afresh."""
        loaded = stored(self._writer.load(), self._deployment)
        changes = migration.differences(loaded.pipeline.config, self._deployment.config)
        pipeline, afresh = migration.migrate(loaded.pipeline, self._deployment.config)
        position = loaded.header.position
        position = replace(position, configured_at=position.offsets) if changes else position
        self._writer.commit(pipeline, position, command=self._command)
        return changes, afresh

    def resume(self) -> dict[str, int]:
        """Move the offsets that Kafka no longer has. Returns how many were skipped, for the trainer and the scorers."""
        loaded = stored(self._writer.load(), self._deployment)
        learned, skipped = self._within_reach(places.valid_offsets(loaded.header.position, self._topics))
        group = self._deployment.named("scorer")
        committed = {
            place: offset for place, offset in self._cluster.committed(group)[0].items() if place[0] in self._topics
        }
        scored, unscored = self._within_reach(committed)
        if scored != committed:
            self._cluster.commit(group, scored)
        self._commit(loaded.pipeline, learned, loaded.header.position)
        return {"trainer": skipped, "scorer": unscored}

    def _within_reach(self, offsets: Offsets) -> tuple[Offsets, int]:
        oldest, ends = self._cluster.oldest(offsets), self._cluster.ends(offsets)
        moved = {place: min(max(offset, oldest[place]), ends[place]) for place, offset in offsets.items()}
        return moved, sum(max(moved[place] - offset, 0) for place, offset in offsets.items())

    def _commit(self, pipeline: Pipeline, offsets: Offsets, before: Position | None = None) -> int:
        offsets = places.with_unread_partitions(self._cluster, offsets, self._topics)
        position = places.position_at(offsets, self._topics, before.label_floor if before else None, before)
        version = self._writer.commit(pipeline, position, command=self._command).version
        places.mirror(self._cluster, self._deployment, position, version)
        return version


@contextmanager
def takeover(deployment: Deployment, command: str) -> Iterator[Takeover]:
    """`command` is what `versions` will say of it."""
    with closing(deployment.store()) as store, closing(Cluster(deployment.config.kafka)) as cluster:
        writer = Writer(store, _LEASE_SECONDS, deployment.config.service.history)
        try:
            yield Takeover(deployment, cluster, writer, command)
        finally:
            with suppress(Unavailable):
                writer.release()


def rollback(deployment: Deployment, version: int, relearn: bool) -> tuple[int, list[str]]:
    """Returns the new version, and the models that start afresh because the configuration has changed since."""
    with closing(deployment.store()) as store:
        old = store.load_version(version)
        pipeline, position, afresh = old.pipeline, old.header.position, list[str]()
        if migration.differences(pipeline.config, deployment.config):
            pipeline, afresh = migration.migrate(pipeline, deployment.config)
            position = _past_replays(deployment, replace(position, configured_at=position.offsets))
        if relearn:
            _require_events(deployment, position)
        with takeover(deployment, f"rollback to {version}") as taken:
            new_version = taken.replace(pipeline, "model" if relearn else "latest", position)
        store.unpin()
    return new_version, afresh


def _past_replays(deployment: Deployment, position: Position) -> Position:
    """The present configuration accepts the originals of what was replayed, and those are about to be read again."""
    with closing(Cluster(deployment.config.kafka)) as cluster:
        ends = {index: end for (_, index), end in cluster.ends(cluster.partitions([deployment.retries])).items()}
    return replace(position, offsets=position.offsets | {deployment.retries: ends})


def _require_events(deployment: Deployment, position: Position) -> None:
    with closing(Cluster(deployment.config.kafka)) as cluster:
        offsets = {place: at for place, at in places.offsets_of(position).items() if place[0] in deployment.inputs}
        is_replaced = places.replaced_topics(position, places.input_topics(cluster, deployment))
        if is_replaced or any(oldest > offsets[place] for place, oldest in cluster.oldest(offsets).items()):
            raise ServiceError("Kafka no longer has all the events since that version; use --skip, or a later version")
