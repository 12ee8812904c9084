"""A feed that hands out events in about time order, each once its label is known or its wait is over."""

import math
import time
from contextlib import ExitStack
from typing import Any

import numpy as np

from consumers.feeds.feed import Feed, FeedBatch
from consumers.feeds.joining.counting import EventCounter
from consumers.feeds.joining.events import EventTimes
from consumers.feeds.joining.labels import LabelReader
from consumers.feeds.joining.losses import RecentLosses
from consumers.feeds.queues import Queue, Tolerance, interleave
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Offsets, Partition, Records
from consumers.monitoring.metrics import add_counts, set_age
from consumers.monitoring.quality import RollingShare
from consumers.runtime.role import Role
from stream_learner.config.label import Label
from stream_learner.core.jit import Array
from stream_learner.join.decoder import JoinDecoder
from stream_learner.join.table import EVENT_OUTCOMES, LABELLED, MISSING, Joined, LabelTable

_IDLE_SECONDS = 0.01
# How far behind the oldest waiting event labels are kept, for events that come out of order.
_LOOK_BACK_MS, _SHORT_LOOK_BACK_MS, _MANY_LABELS = 3_600_000, 300_000, 1_000_000
_OVERDUE_SECONDS = 60


class JoinedFeed(Feed):
    """A feed that reads the label topic ahead into a table, and hands out each event with its label."""

    def __init__(
        self, role: Role, stack: ExitStack, offsets: Offsets, floor: float | None, label: Label, decoder: JoinDecoder
    ) -> None:
        self._label, self._decoder = label, decoder
        super().__init__(role, stack, offsets)
        self._wait, self._early = (label.wait or 0) * 1000, label.early * 1000  # in milliseconds, like the times
        self.label_floor = floor
        self._table = LabelTable(label, -math.inf if floor is None else floor)
        self._times = EventTimes(self._queues)
        self._counter = EventCounter(self._connect, self._event_topic(), self._times_of)
        stack.callback(self._counter.close)
        self._labels = LabelReader(self._open(), label, role.config.id, self._table, self._counter.count)
        self._is_resumed = floor is not None
        self._refused_labels = 0
        self._losses, self._coverage = RecentLosses(), RollingShare(role.config.service.window)

    def start(self, cluster: Cluster) -> None:
        of_labels = {tp: offset for tp, offset in self.offsets.items() if tp[0] == self._label.topic}
        retention = cluster.retention_seconds(str(self._label.topic)) * 1000
        self._look_back = min(_LOOK_BACK_MS, max(retention - self._wait - self._early, 0) / 2)
        self._counter.start(cluster)
        self._labels.assign(cluster, of_labels, retention)
        self._queues.assign({tp: offset for tp, offset in self.offsets.items() if tp not in of_labels})
        self.refresh(cluster)

    def poll(self, wait: bool = True) -> FeedBatch:
        if polled := self._queues.fetch(0):
            self._queues.push(polled)
        has_read = bool(polled and polled.records.messages)
        has_read |= self._read_labels()
        batch = self._release()
        if wait and not (has_read or batch.values):
            time.sleep(_IDLE_SECONDS)
        self.offsets = self.offsets | self._queues.offsets
        self.label_floor = self._table.floor if self._table.floor > -math.inf else None
        return batch

    def refresh(self, cluster: Cluster) -> None:
        ends = cluster.ends(self.offsets)
        self.lag = self._queues.refresh(ends)
        self._raise_floor()
        self._counter.published = self._queues.published
        self._labels.refresh({tp: ends[tp] for tp in self._labels.partitions}, self._times.present)
        if (floor := self._table.floor) > -math.inf:
            self._table.forget_before(floor)
            self._counter.forget_before(floor - self._wait)
            self.label_floor, self.offsets = floor, self.offsets | self._labels.forget()
        self._report()

    def _keys_and_times(self, records: Records, values: list[bytes | None], is_replayed: bool) -> tuple[Array, Array]:
        """Decode the keys and times of events. The timestamp of a replayed dead letter is not that of its event."""
        stand_in = math.nan if self._decoder.has_time or is_replayed else records.timestamps()
        keys, times, _ = self._decoder.decode(values, stand_in)
        return keys, times

    def _times_of(self, records: Records) -> Array:
        return self._keys_and_times(records, records.column("value"), is_replayed=False)[1]

    def _tolerance(self) -> Tolerance:
        """Limit how far ahead an event may be, or it would miss its label or keep the others waiting twice as long."""
        label = self._label
        return Tolerance(max(min(label.early, label.wait or 0), label.grace, 1) * 1000, _LOOK_BACK_MS)

    def _event_topic(self) -> str:
        """Return the topic of events or of predictions. One of several trainers may have been given only retries."""
        deployment = self._role.deployment
        topics = {topic for topic, _ in self.offsets}
        return deployment.predictions if deployment.predictions in topics else deployment.events

    def _read_labels(self) -> bool:
        """Read some more labels if the next event needs them, and say whether there were any."""
        if self._queues.is_starved or (present := self._times.present) is None:
            return False
        needed = present + self._wait
        if self._labels.watermark >= needed:
            return False
        is_filling = self._table.size > min(self._label.max_labels / 4, _MANY_LABELS)
        if self._table.floor == -math.inf or self._is_resumed or is_filling or not self._table.added:
            self._raise_floor()
        self._counter.published = self._queues.published
        return self._labels.read_towards(needed)

    def _raise_floor(self) -> None:
        """Give up the labels that are too old for any coming event."""
        floor = self._table.floor
        if (oldest := self._times.oldest(since=floor + self._early)) is None:
            return
        if self._is_resumed:
            self._table.uncounted_until, self._is_resumed = oldest + self._wait, False
        if floor == -math.inf or self._times.are_many:
            look_back = min(self._look_back, _SHORT_LOOK_BACK_MS if self._table.size > _MANY_LABELS else math.inf)
            self._table.raise_floor(oldest - self._early - look_back)

    def _release(self) -> FeedBatch:
        """Hand out the oldest events that can be decided. One that has to wait holds back only its own partition."""
        sort_times: list[Array] = []
        values: list[list[bytes | None]] = []
        labels: list[list[Any]] = []
        results: list[Joined] = []
        times: list[Array] = []
        blocked: set[Partition] = set()
        watermark = self._labels.watermark
        while not results and (offered := self._queues.next_in_order(but=blocked)):
            for partition, found in offered.items():
                queue = self._queues[partition]
                joined = self._join(queue, len(found), watermark)
                if count := len(joined.labels):
                    sort_times.append(found[:count])
                    times.append(queue.times[:count])
                    values.append(queue.take(count))
                    labels.append(joined.labels)
                    results.append(joined)
            blocked |= offered.keys()
        if results:
            self._times.add_handed_out(np.concatenate(times))
            self._count(np.concatenate([r.outcomes for r in results]), np.concatenate([r.delays for r in results]))
        return FeedBatch(*interleave(sort_times, values, labels))

    def _join(self, queue: Queue, count: int, watermark: float) -> Joined:
        """Decide a queue's first events. In a backlog even a labelled one waits, as an outage may yet come to light."""
        if self._labels.may_hide_outage and (is_waiting := queue.times[:count] + self._wait > watermark).any():
            count = int(is_waiting.argmax())
        keys, times = queue.keys[:count], queue.times[:count]
        return self._table.join(keys, times, watermark, self._labels.settled, self._labels.outages)

    def _count(self, outcomes: Array, delays: Array) -> None:
        metrics, role = self._role.metrics, self._role.name
        counts = dict(zip(EVENT_OUTCOMES, np.bincount(outcomes, minlength=len(EVENT_OUTCOMES)).tolist(), strict=True))
        add_counts(metrics.joined_events, role, counts)
        metrics.label_delay_seconds.observe(role, delays[outcomes == LABELLED])
        self._losses.add(counts, self._labels.outages)
        self._coverage.add(outcomes[outcomes <= MISSING] == LABELLED)
        if self._coverage.value is not None:
            metrics.label_coverage_ratio.labels(role).set(self._coverage.value)

    def _report(self) -> None:
        """Bring the join's metrics and `warnings` up to date."""
        metrics, role, counts = self._role.metrics, self._role.name, self._table.take_counts()
        add_counts(metrics.labels, role, counts)
        self._refused_labels += counts.get("unreadable", 0) + counts.get("bad_time", 0)
        waiting = self._times.next_in_line
        idle = sum(partition.is_idle for partition in self._labels.partitions.values())
        behind = max(time.time() - (waiting + self._wait) / 1000 - self._label.grace, 0) if waiting else 0
        overdue = behind if waiting is not None and self._labels.is_starved(waiting + self._wait) else 0
        metrics.join_lag_seconds.labels(role).set(behind)
        metrics.labels_waiting.labels(role).set(self._table.size)
        metrics.label_partitions_idle.labels(role).set(idle)
        metrics.labels_overdue_seconds.labels(role).set(overdue)
        if self._labels.newest > -math.inf:
            set_age(metrics.label_age_seconds.labels(role), self._labels.newest / 1000)
        topic, refused = self._label.topic, self._refused_labels
        problems = {
            f"learning is paused: {topic}, or one of its partitions, has no newer labels": overdue > _OVERDUE_SECONDS,
            f"{idle} partitions of {topic} are silent, and are no longer waited for": idle,
            f"{refused:,} labels lacked a usable id, time or {self._label.field!r}": refused > self._table.added,
            "no recent event has met a label; do the ids match?": self._coverage.value == 0,
        }
        self.warnings = [problem for problem, applies in problems.items() if applies] + self._losses.warnings()
