"""Several trainers on one pipeline. A consumer group shares out the partitions, and each merges into the stored model.

A trainer holds the lease only while it commits. It merges only if the stored offsets of its partitions are those
that it started from. If not, it drops what it learned since, so the group's timing cannot make an event count twice.
"""

import time
from contextlib import ExitStack, closing, suppress

from msgspec.structs import replace

from consumers.kafka import open_consumer
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Offsets, Partition, Topic
from consumers.runtime.role import POLL_SECONDS, Every
from consumers.topics import identity
from consumers.topics import positions as places
from consumers.trainer.trainer import Trainer
from stream_learner.checkpoints.position import LabelPlace, Position
from stream_learner.core.errors import CheckpointError, Unavailable
from stream_learner.pipeline.merging import Branch, copy_state
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.store.history import Chain
from stream_learner.store.redis_store import Fenced, Head, Loaded
from stream_learner.store.writer import Draft

_LAST_COMMIT_SECONDS = 2


def _key(partition: Partition) -> str:
    return "{}/{}".format(*partition)


def _earliest(needs: list[LabelPlace]) -> LabelPlace:
    """A label partition or a floor that any of them lacks is left out, and so read from its oldest."""
    floors, known = [need.floor for need in needs], set.intersection(*(set(need.offsets) for need in needs))
    offsets = {index: min(need.offsets[index] for need in needs) for index in known}
    return LabelPlace(offsets, None if None in floors else min(filter(None, floors), default=0.0))


class SharingTrainer(Trainer):
    def prepare(self) -> None:
        super().prepare()
        self._partitions: list[Partition] = []
        self._group_due = Every(2 * POLL_SECONDS)

    def work(self, cluster: Cluster, stack: ExitStack) -> None:
        topics = places.prepare_topics(cluster, self.deployment)
        seconds = self.config.service.failover_seconds
        self._group = open_consumer(self.config.kafka, self.deployment.named("trainers"), seconds)
        stack.enter_context(closing(self._group)).subscribe({name: topics[name] for name in self.deployment.inputs})
        self.connected()
        while self.proceed("its partitions" if self._group.assignment is None else None):
            if partitions := self._group.share():
                self._partitions = partitions
                with ExitStack() as term:
                    term.callback(self._release)
                    self._restore(cluster)
                    self._serve(cluster, term)
            else:
                self._check_stored(cluster)
                self.stopping.wait(POLL_SECONDS)

    def _restore(self, cluster: Cluster) -> Loaded | None:
        head, loaded = self._store.head(), super()._restore(cluster)  # the head first, so that its origin is no newer
        self.log.info("sharing, with %s", ", ".join(map(_key, self._partitions)))
        self.metrics.set("trainer_partitions", len(self._topics_to_read()[self.deployment.events].partitions))
        self._first_head = head
        self._origin, self._chain = head.origin if head else "", loaded.chain if loaded else []
        self._stored, self._stored_position = Pipeline(self.config), self._position
        copy_state(self._pipeline, self._stored, {})
        self._starts, floor = self._own_progress(self._position), None
        labels: Offsets = {}
        for name in self.deployment.label_topics:
            need = _earliest([self._label_places(self._position)[_key(place)] for place in self._partitions])
            # The join refuses the events whose labels may have been deleted.
            oldest, floor = cluster.oldest(self._topics[name].partitions), need.floor
            labels = {place: need.offsets.get(place[1], offset) for place, offset in oldest.items()}
        own = {place: offset for place, (offset, _) in self._starts.items()}
        ahead = {place: ahead for place, (offset, ahead) in self._starts.items() if ahead != offset}
        before = replace(self._position, clustering_offsets=places.by_topic(ahead))
        self._position = places.position_at(own | labels, self._topics, floor, before)
        return loaded

    def _has_its_partitions(self) -> bool:
        """It learns on through a rebalance, which mostly gives it the same ones."""
        return not self._group_due() or self._group.share() in (None, self._partitions)

    def _topics_to_read(self) -> dict[str, Topic]:
        return {
            name: topic._replace(partitions=[place for place in self._partitions if place[0] == name])
            if name in self.deployment.inputs
            else topic
            for name, topic in self._topics.items()
        }

    def _latest_head(self) -> Head | None:
        return self._store.head()

    def _renew(self, warnings: list[str]) -> None:
        self._store.announce(self.config.service.failover_seconds, warnings)
        if not self._sending:  # with no events to commit, it must still notice a rollback
            head = self._store.head()
            self._require_same_line(head)
            if head and head != self._first_head:  # that one's offsets are not ours if its chain was damaged
                self._require_own_offsets(head.position)

    def _start_commit(self, cluster: Cluster, is_last: bool = False) -> bool:
        deadline = time.monotonic() + _LAST_COMMIT_SECONDS * is_last
        while not self._writer.acquire():
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.01)
        self._writer.keep_lease()
        identity.refreshed(cluster, self._topics)  # fetches go by name, so these events may be another topic's
        self._writer.witness(places.witnessed(cluster, self.deployment)[1])
        self._require_same_line(self._writer.head)
        branch, since = Branch(self._pipeline, self._stored), self._stored.clocks()
        if self._writer.head and not self._catch_up(self._writer.head):
            since = {}
        self._require_own_offsets(self._stored_position)
        if not branch.fits(self._stored):
            raise Fenced("another trainer met a new class at the same time, or Redis has gone back")
        branch.merge_into(self._stored)
        copy_state(self._stored, self._pipeline, since)
        self._stored_position, self._starts = self._whole_position(), self._own_progress(self._position)
        self._sending = self._sender.submit(self._send, self._draft(self._stored, self._stored_position))
        return True

    def _send(self, draft: Draft) -> Head:
        head = self._writer.send(draft)
        self._chain, self._first_head = head.chain, None
        with suppress(Unavailable):
            self._writer.release()
        return head

    def _catch_up(self, head: Head) -> bool:
        """Bring in the others' commits. Says whether that could be done through their deltas."""
        deltas = None
        with suppress(CheckpointError):
            deltas = self._store.deltas_since(self._chain, head)
        chain: Chain = head.chain
        for delta in deltas or ():
            self._stored.apply(delta)
        self._stored_position = head.position
        if deltas is None and (loaded := self._store.load()):
            self._stored, self._stored_position, chain = loaded.pipeline, loaded.header.position, loaded.chain
            self._stored.retune(self.config)
        self._writer.continue_from(self._stored, chain)
        return deltas is not None

    def _require_same_line(self, head: Head | None) -> None:
        if head is None and self._chain:
            raise Fenced("Redis no longer holds the model")
        if head and head.origin != self._origin:
            raise Fenced(f"the model was replaced: {head.origin}")

    def _require_own_offsets(self, stored: Position) -> None:
        if not self._own_progress(stored).items() <= self._starts.items():
            raise Fenced("the stored offsets of this trainer's partitions are not those that it started from")

    def _own_progress(self, position: Position) -> dict[Partition, tuple[int, int]]:
        """In each of this trainer's partitions, the offset of the supervised models and that of the clusterings."""
        offsets, ahead = places.offsets_of(position), places.clustering_offsets_of(position)
        return {place: (offsets[place], ahead[place]) for place in self._partitions if place in offsets}

    def _label_places(self, position: Position) -> dict[str, LabelPlace]:
        """For every partition of events."""
        (name,) = self.deployment.label_topics
        common = LabelPlace(position.offsets.get(name, {}), position.label_floor)
        keys = [_key(place) for topic in self.deployment.inputs for place in self._topics[topic].partitions]
        return dict.fromkeys(keys, common) | position.label_places

    def _whole_position(self) -> Position:
        stored, own = self._stored_position, self._position
        offsets = places.overlaid(stored.offsets, own.offsets)
        whole = replace(
            stored,
            offsets=offsets,
            topic_ids=own.topic_ids,
            former_ids=own.former_ids,
            clustering_offsets=places.overlaid(stored.clustering_offsets, own.clustering_offsets),
            fingerprints=places.overlaid(stored.fingerprints, own.fingerprints),
        )
        for name in self.deployment.label_topics:
            ours = dict.fromkeys(map(_key, self._partitions), LabelPlace(own.offsets[name], own.label_floor))
            needs = self._label_places(stored) | ours
            common = _earliest(list(needs.values()))
            whole = replace(
                whole, offsets=offsets | {name: common.offsets}, label_floor=common.floor, label_places=needs
            )
        return whole
