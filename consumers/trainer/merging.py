"""Several trainers on one pipeline. A consumer group shares out the partitions, and each merges into the stored model.

A trainer holds the lease only while it commits. It merges only if the stored offsets of its partitions are those
that it started from. If not, it drops what it learned since, so the group's timing cannot make an event count twice.
"""

import time
from contextlib import ExitStack, closing, suppress

from msgspec.structs import replace

from consumers.kafka import open_consumer
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Offsets, Partition, Topics
from consumers.runtime.role import POLL_SECONDS, Every, Role
from consumers.topics import positions
from consumers.trainer.strategy import Strategy, TrainerState
from stream_learner.checkpoints.position import LabelPosition, Position
from stream_learner.core.errors import CheckpointError
from stream_learner.pipeline.merging import Branch, copy_state
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.store.history import Chain
from stream_learner.store.lease import Fenced
from stream_learner.store.redis_store import Head, RedisStore
from stream_learner.store.writer import Writer


def _key(partition: Partition) -> str:
    return "{}/{}".format(*partition)


def _earliest(needs: list[LabelPosition]) -> LabelPosition:
    """Return a position that meets all needs. An offset or floor that one lacks is left out, which means the oldest."""
    floors, known = [need.floor for need in needs], set.intersection(*(set(need.offsets) for need in needs))
    offsets = {index: min(need.offsets[index] for need in needs) for index in known}
    return LabelPosition(offsets, None if None in floors else min(filter(None, floors), default=0.0))


class MergingWriter(Strategy):
    """Keeps a copy of the stored model beside the one that learns. What the two differ by is merged at each commit."""

    standby_seconds = POLL_SECONDS
    _stored: Pipeline  # the model as Redis held it at this trainer's start or last commit
    _stored_position: Position  # its position, in the partitions of all trainers
    _chain: Chain  # its checkpoints
    _origin: str  # the last command that replaced it; after another, what was learned since is void
    _starts: dict[Partition, tuple[int, int]]  # where it stood in this trainer's partitions
    _first_head: Head | None  # the head that this trainer started from, until it commits

    def __init__(self, role: Role, store: RedisStore, writer: Writer) -> None:
        self._role, self._deployment, self._store, self._writer = role, role.deployment, store, writer
        self._failover_seconds = role.config.service.failover_seconds
        self._partitions: list[Partition] = []
        self._group_due = Every(2 * POLL_SECONDS)

    def connect(self, topics: Topics, stack: ExitStack) -> None:
        self._group = open_consumer(self._role.config.kafka, self._deployment.named("trainers"), self._failover_seconds)
        stack.enter_context(closing(self._group)).subscribe({name: topics[name] for name in self._deployment.inputs})
        self._role.connected()

    def activate(self) -> bool:
        partitions = self._group.poll_assignment()
        self.waiting_for = "its partitions" if partitions is None else None
        if partitions:
            self._partitions = partitions
            self._first_head = self._store.head()  # before the model is loaded, so that its origin is no newer
        return bool(partitions)

    def starting_position(self, cluster: Cluster, state: TrainerState, chain: Chain) -> Position:
        role, events = self._role, self.own_topics(state.topics)[self._deployment.events]
        role.log.info("sharing, with %s", ", ".join(map(_key, self._partitions)))
        role.metrics.trainer_partitions.labels(role.name).set(len(events.partitions))
        self._origin = self._first_head.origin if self._first_head else ""
        self._stored, self._stored_position, self._chain = Pipeline(role.config), state.position, chain
        copy_state(state.pipeline, self._stored, {})
        self._starts = self._own_progress(state.position)
        own = {tp: offset for tp, (offset, _) in self._starts.items()}
        ahead = {tp: ahead for tp, (offset, ahead) in self._starts.items() if ahead != offset}
        labels, floor = self._label_start(cluster, state)
        before = replace(state.position, clustering_offsets=positions.by_topic(ahead))
        return positions.position_at(own | labels, state.topics, floor, before)

    def own_topics(self, topics: Topics) -> Topics:
        return topics | {
            name: topics[name]._replace(partitions=[tp for tp in self._partitions if tp[0] == name])
            for name in topics.keys() & self._deployment.inputs
        }

    def keeps_partitions(self) -> bool:
        """Say whether to learn on. It does through a rebalance, which mostly gives it the same partitions again."""
        return not self._group_due() or self._group.poll_assignment() in (None, self._partitions)

    def heartbeat(self, warnings: list[str], is_sending: bool) -> Head | None:
        self._store.heartbeats.send(self._failover_seconds, warnings)
        if is_sending:
            return None
        head = self._store.head()  # with no events to commit, it must still notice a rollback
        self._require_same_origin(head)
        if head and head != self._first_head:  # that one's offsets are not ours if its chain was damaged
            self._require_own_offsets(head.position)
        return head

    def begin_commit(self, wait_seconds: float) -> bool:
        deadline = time.monotonic() + wait_seconds
        while not self._writer.acquire():
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.01)
        self._writer.lease.keep_alive()
        return True

    def merge(self, cluster: Cluster, state: TrainerState) -> tuple[Pipeline, Position]:
        """Add what this trainer has learned since its last commit to the stored model, and learn on from the sum."""
        self._writer.skip_versions_past(positions.read_mirror(cluster, self._deployment)[1])
        self._require_same_origin(self._writer.head)
        branch, since = Branch(state.pipeline, self._stored), self._stored.clocks()
        if self._writer.head and not self._catch_up(self._writer.head):
            since = {}  # it was loaded whole, so any row may differ
        self._require_own_offsets(self._stored_position)
        if not branch.fits(self._stored):
            raise Fenced("another trainer met a new class at the same time, or Redis has gone back")
        branch.merge_into(self._stored)
        copy_state(self._stored, state.pipeline, since)
        self._stored_position, self._starts = self.whole_position(state), self._own_progress(state.position)
        return self._stored, self._stored_position

    def end_commit(self, head: Head) -> None:
        self._chain, self._first_head = head.chain, None
        self._writer.lease.release()

    def whole_position(self, state: TrainerState) -> Position:
        stored, own = self._stored_position, state.position
        whole = replace(
            stored,
            offsets=positions.overlaid(stored.offsets, own.offsets),
            topic_ids=own.topic_ids,
            former_ids=own.former_ids,
            clustering_offsets=positions.overlaid(stored.clustering_offsets, own.clustering_offsets),
            fingerprints=positions.overlaid(stored.fingerprints, own.fingerprints),
        )
        if not self._deployment.label_topics:
            return whole
        (name,) = self._deployment.label_topics
        ours = dict.fromkeys(map(_key, self._partitions), LabelPosition(own.offsets[name], own.label_floor))
        needs = self._label_positions(stored, state.topics) | ours
        common = _earliest(list(needs.values()))
        offsets = whole.offsets | {name: common.offsets}
        return replace(whole, offsets=offsets, label_floor=common.floor, label_positions=needs)

    def _catch_up(self, head: Head) -> bool:
        """Bring the others' commits into the stored model's copy, and say whether their deltas sufficed for that."""
        deltas, chain = None, head.chain
        with suppress(CheckpointError):
            deltas = self._store.deltas_since(self._chain, head)
        for delta in deltas or ():
            self._stored.apply(delta)
        self._stored_position = head.position
        if deltas is None and (loaded := self._store.load()):
            self._stored, self._stored_position, chain = loaded.pipeline, loaded.header.position, loaded.chain
            self._stored.retune(self._role.config)
        self._writer.continue_from(self._stored, chain)
        return deltas is not None

    def _require_same_origin(self, head: Head | None) -> None:
        if head is None and self._chain:
            raise Fenced("Redis no longer holds the model")
        if head and head.origin != self._origin:
            raise Fenced(f"the model was replaced: {head.origin}")

    def _require_own_offsets(self, stored: Position) -> None:
        if not self._own_progress(stored).items() <= self._starts.items():
            raise Fenced("the stored offsets of this trainer's partitions are not those that it started from")

    def _own_progress(self, position: Position) -> dict[Partition, tuple[int, int]]:
        """Return the offset of the supervised models, and that of the clusterings, in each of the own partitions."""
        offsets, ahead = positions.offsets_of(position), positions.clustering_offsets_of(position)
        return {tp: (offsets[tp], ahead[tp]) for tp in self._partitions if tp in offsets}

    def _label_start(self, cluster: Cluster, state: TrainerState) -> tuple[Offsets, float | None]:
        """Return the offsets in any label topic, and the floor, that this trainer's partitions need."""
        if not self._deployment.label_topics:
            return {}, None
        needs = self._label_positions(state.position, state.topics)
        need = _earliest([needs[_key(tp)] for tp in self._partitions])
        # The join refuses the events whose labels may have been deleted.
        oldest = cluster.oldest(state.topics[self._deployment.label_topics[0]].partitions)
        return {tp: need.offsets.get(tp[1], offset) for tp, offset in oldest.items()}, need.floor

    def _label_positions(self, position: Position, topics: Topics) -> dict[str, LabelPosition]:
        """Return from where each partition of events needs the label topic."""
        common = LabelPosition(position.offsets.get(self._deployment.label_topics[0], {}), position.label_floor)
        keys = [_key(tp) for name in self._deployment.inputs for tp in topics[name].partitions]
        return dict.fromkeys(keys, common) | position.label_positions
