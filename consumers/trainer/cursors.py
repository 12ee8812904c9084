"""Where a trainer reads: one cursor for all its models, or two where clusterings need not wait for late labels."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from msgspec.structs import replace

from consumers.feeds.feed import Feed, FeedBatch
from consumers.feeds.joining import open_feed
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Offsets, Topics
from consumers.runtime.role import Role
from consumers.topics import positions
from consumers.topics.reading import read_recent
from consumers.trainer.strategy import TrainerState
from stream_learner.checkpoints.position import Position
from stream_learner.join.decoder import JoinDecoder
from stream_learner.pipeline.models import ALL, LABELLED
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.pipeline.repeats import RecentRecords


class Cursor(NamedTuple):
    """A feed of events, the models that learn from it, and its recent records, by which copies are noticed."""

    feed: Feed
    pipeline: Pipeline
    recent: RecentRecords


class Cursors:
    """The `main` cursor, and one for the clusterings, which read ahead while the other models wait for labels."""

    def __init__(self, role: Role, cluster: Cluster, stack: ExitStack, state: TrainerState) -> None:
        self._deployment, pipeline, position = role.deployment, state.pipeline, state.position
        # What an earlier configuration rejected may come back as a replay, which is no copy of anything learned.
        since = positions.by_partition(position.configured_at)
        self._ahead: Cursor | None = None
        if len(pipeline.encoders) > 1 and (role.deployment.label_topics or position.clustering_offsets):
            offsets = self._of_events(positions.clustering_offsets_of(position))
            feed = Feed(role, stack, offsets, is_for_clusterings=True)
            feed.start(cluster)
            self._ahead = Cursor(feed, pipeline.part(ALL), read_recent(role.deployment, cluster, offsets, since))
            pipeline = pipeline.part(LABELLED)
        offsets, decoder = positions.offsets_of(position), JoinDecoder(role.config.id, role.config.time_field)
        recent = read_recent(role.deployment, cluster, offsets, since)
        self.main = Cursor(open_feed(role, cluster, stack, offsets, position.label_floor, decoder), pipeline, recent)

    def poll(self) -> Iterator[tuple[Cursor, FeedBatch]]:
        """Yield each cursor that has events, with its next batch. Wait for a moment if neither has any."""
        is_busy = False
        if self._ahead and (batch := self._ahead.feed.poll(wait=False)).values:
            yield self._ahead, batch
            is_busy = True
        if (batch := self.main.feed.poll(wait=not is_busy)).values:
            yield self.main, batch

    def position(self, state: TrainerState) -> Position:
        """Return the state's position, moved to just past all that `poll` has yielded."""
        feed = self.main.feed
        position = positions.position_at(feed.offsets, state.topics, feed.label_floor, state.position)
        ahead, fingerprints = {}, feed.fingerprints
        if self._ahead:
            ahead, fingerprints = self._ahead.feed.offsets, fingerprints | self._ahead.feed.fingerprints
        all_fingerprints = positions.overlaid(position.fingerprints, positions.by_topic(fingerprints))
        return replace(position, clustering_offsets=positions.by_topic(ahead), fingerprints=all_fingerprints)

    def refresh(self, cluster: Cluster, topics: Topics) -> None:
        """Read any added partitions of these topics too, and refresh the feeds. Call this about once a second."""
        for cursor in filter(None, (self._ahead, self.main)):
            offsets = positions.with_unread_partitions(cluster, cursor.feed.offsets, topics)
            cursor.feed.add_partitions(cluster, offsets if cursor is self.main else self._of_events(offsets))
            cursor.feed.refresh(cluster)

    def _of_events(self, offsets: Offsets) -> Offsets:
        return {tp: offset for tp, offset in offsets.items() if tp[0] in self._deployment.inputs}
