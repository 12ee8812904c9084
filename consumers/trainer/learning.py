"""The trainer's step: learn what the feeds hand out, and report what became of it."""

import time
from contextlib import ExitStack
from typing import NamedTuple

from msgspec.structs import replace

from consumers.feeds.feed import ClusteringFeed, Feed, Ready
from consumers.feeds.joining import open_feed
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Offsets
from consumers.runtime.role import Role
from consumers.topics import positions as places
from consumers.topics.identity import Topics
from consumers.topics.reading import recall
from stream_learner.checkpoints.position import Position
from stream_learner.core.jit import Array
from stream_learner.join.stamps import Stamper
from stream_learner.pipeline.diagnostics import Diagnostics, table_warnings
from stream_learner.pipeline.models import ALL, LABELLED
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.pipeline.predictions import Predictions
from stream_learner.pipeline.repeats import RecentRecords

_DIAGNOSED_SECONDS, _DIAGNOSED_EVENTS = 60, 100


class _Cursor(NamedTuple):
    """A place in the events, and the models that learn from there."""

    feed: Feed
    pipeline: Pipeline
    recent: RecentRecords


class Learning:
    """Clusterings need no label, so while other models wait for theirs, they read ahead with a cursor of their own."""

    def __init__(self, role: Role, cluster: Cluster, stack: ExitStack, pipeline: Pipeline, position: Position) -> None:
        self._role, self._metrics, config = role, role.metrics, role.config
        self._diagnostics, self._diagnostics_since = Diagnostics(config), time.monotonic()
        self._event_warnings: list[str] = []
        self._ahead: _Cursor | None = None
        self._configured_at = places.flat(position.configured_at)
        if len(pipeline.encoders) > 1 and (role.deployment.label_topics or position.clustering_offsets):
            offsets = self._of_events(places.clustering_offsets_of(position))
            feed = ClusteringFeed(role, stack, offsets)
            feed.start(cluster)
            self._ahead = _Cursor(feed, pipeline.part(ALL), self._recall(cluster, offsets))
            pipeline = pipeline.part(LABELLED)
        offsets, stamper = places.offsets_of(position), Stamper(config.id, config.time_field)
        recent = self._recall(cluster, offsets)
        self._main = _Cursor(open_feed(role, cluster, stack, offsets, position.label_floor, stamper), pipeline, recent)

    def step(self) -> None:
        is_busy = False
        if self._ahead and (ready := self._ahead.feed.poll(wait=False)).values:
            self._learn(self._ahead, ready)
            is_busy = True
        if (ready := self._main.feed.poll(wait=not is_busy)).values:
            before = self._main.pipeline.events_learned
            predictions, is_resent = self._learn(self._main, ready)
            self._count(predictions, self._main.pipeline.events_learned - before)
            self._metrics.count("resent_events", int(is_resent.sum()))

    def position(self, topics: Topics, before: Position) -> Position:
        """Just past what has been learned."""
        feed = self._main.feed
        position = places.position_at(feed.offsets, topics, feed.label_floor, before)
        ahead, fingerprints = {}, feed.fingerprints
        if self._ahead:
            ahead, fingerprints = self._ahead.feed.offsets, fingerprints | self._ahead.feed.fingerprints
        return replace(
            position,
            clustering_offsets=places.by_topic(ahead),
            fingerprints=places.overlaid(position.fingerprints, places.by_topic(fingerprints)),
        )

    def survey(self, cluster: Cluster, topics: Topics) -> None:
        """Call about once a second, with the partitions that are to be read."""
        if self._ahead:
            feed = self._ahead.feed
            feed.add_partitions(cluster, self._of_events(places.with_unread_partitions(cluster, feed.offsets, topics)))
            feed.survey(cluster)
        feed = self._main.feed
        feed.add_partitions(cluster, places.with_unread_partitions(cluster, feed.offsets, topics))
        feed.survey(cluster)

    def warnings(self) -> list[str]:
        """About the last minute's events, once there are enough to judge by."""
        diagnostics, is_old = self._diagnostics, time.monotonic() > self._diagnostics_since + _DIAGNOSED_SECONDS
        if diagnostics.events >= _DIAGNOSED_EVENTS or diagnostics.rejected or diagnostics.bad_labels:
            self._event_warnings = [*diagnostics.warnings(with_positions=False), *diagnostics.label_warnings()]
        if is_old and diagnostics.events >= _DIAGNOSED_EVENTS:
            self._diagnostics, self._diagnostics_since = diagnostics.renewed(), time.monotonic()
        return [*self._event_warnings, *self._main.feed.warnings, *table_warnings(self._main.pipeline)]

    def _learn(self, cursor: _Cursor, ready: Ready) -> tuple[Predictions, Array]:
        """Returns the predictions, and which of them are of events that were sent again."""
        predictions = cursor.pipeline.learn(ready.values, ready.labels)
        is_resent = cursor.recent.resent(ready.values, predictions)
        for model, output in predictions.outputs.items():
            rows = output.judged(predictions.targets, is_resent)
            # Joined events are predicted with the labels of those just before them, which no scorer had at the time.
            if ready.labels is None:
                self._metrics.window(model, "prequential").add(rows)
            self._metrics.watch_loss(model, "prequential", rows)
        return predictions, is_resent

    def _count(self, predictions: Predictions, learned: int) -> None:
        self._diagnostics.add(predictions)
        bad, sampled_out = predictions.bad_labels, max(predictions.good_labels - learned, 0)
        unlabelled = len(predictions.targets) - learned - bad - sampled_out
        outcomes = {"learned": learned, "bad_label": bad, "sampled_out": sampled_out, "unlabelled": unlabelled}
        self._metrics.count_events(predictions, self._role.config, **outcomes)

    def _of_events(self, offsets: Offsets) -> Offsets:
        return {place: offset for place, offset in offsets.items() if place[0] in self._role.deployment.inputs}

    def _recall(self, cluster: Cluster, offsets: Offsets) -> RecentRecords:
        # What an earlier configuration rejected may come back as a replay, which is no copy of anything learned.
        return recall(self._role.deployment, cluster, offsets, since=self._configured_at)
