"""Reading the label topic into the table, and the watermark that says up to when the table is complete."""

import math
import time
from collections import deque
from typing import NamedTuple

from consumers.errors import OffsetGone
from consumers.feeds.joining.partition import Deletion, LabelPartition
from consumers.feeds.queues import BATCH
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Consumer, Offsets, Partition
from stream_learner.config.label import Label
from stream_learner.join.decoder import JoinDecoder
from stream_learner.join.outages import CountEvents, LabelTimes, OutageFinder
from stream_learner.join.outliers import WINDOW
from stream_learner.join.silences import Span
from stream_learner.join.table import LabelTable

_REFRESHES = 3
_REFRESHES_TO_JUDGE = 15  # a silence that takes longer is waiting for more labels
_SAFE_SHARE_OF_RETENTION = 0.9


class _Progress(NamedTuple):
    """How far the labels had been read, and where their partitions ended, at one refresh."""

    added: int
    newest: float
    ends: Offsets


class LabelReader:
    """Reads the label topic's partitions into the table, as far as the waiting events need them."""

    def __init__(
        self, consumer: Consumer, settings: Label, id_field: str, table: LabelTable, count_events: CountEvents
    ) -> None:
        self._consumer, self._settings, self._table = consumer, settings, table
        self._decoder = JoinDecoder(id_field, settings.time, settings.field)
        self._count_events = count_events
        self._finder: OutageFinder | None = None  # stays None where a missing label makes no negative
        self.partitions: dict[Partition, LabelPartition] = {}
        self._progress: deque[_Progress] = deque(maxlen=_REFRESHES)
        self.settled = 0  # how many of the table's labels can no longer be preceded by an unread one
        self._examined_until, self._is_judging = -math.inf, False
        self._refreshes_judging = 0

    def assign(self, cluster: Cluster, offsets: Offsets, retention_ms: float) -> None:
        """Read these partitions too. Those that are being read go on from where they are."""
        self._cluster, self._retention_ms = cluster, retention_ms
        oldest = cluster.oldest(offsets)
        if not self.partitions and self._settings.missing != "skip":
            is_from_start = not any(offsets.values()) and not any(oldest.values())
            self._finder = OutageFinder(self._settings, self._count_events, is_from_start)
        for partition in sorted(offsets.keys() - self.partitions.keys()):
            self._start(partition, offsets[partition], oldest[partition])
        self._consumer.assign(self._positions)

    @property
    def newest(self) -> float:
        return max(partition.watermark for partition in self.partitions.values())

    @property
    def watermark(self) -> float:
        """All labels up to this time are in the table, and all outages that start before it are known."""
        return min(self._examined_until, self._read_until, time.time() * 1000) - self._settings.grace * 1000

    @property
    def outages(self) -> list[Span]:
        return self._finder.outages if self._finder else []

    @property
    def may_hide_outage(self) -> bool:
        """Whether an outage past the watermark could come to light without any more labels being published."""
        return self._finder is not None and (self._is_judging or not self._is_at_end)

    def is_starved(self, needed: float) -> bool:
        """Say whether the watermark cannot reach `needed` until more labels are published."""
        ended = (p for p in self.partitions.values() if p.refreshes_at_end >= _REFRESHES and not p.is_idle)
        lagging = any(partition.watermark - self._settings.grace * 1000 < needed for partition in ended)
        is_undecided = self._refreshes_judging > _REFRESHES_TO_JUDGE and self._is_at_end
        return lagging or (is_undecided and self.watermark < needed)

    def read_towards(self, needed: float) -> bool:
        """Take a step to move the watermark to `needed`, and say whether any labels were read."""
        if self.watermark >= needed:
            return False
        needed += self._settings.grace * 1000
        wants_labels = self._read_until < needed or (self._finder is not None and self._finder.wants_labels)
        has_read = wants_labels and self._read(max(needed, self._read_until))
        if has_read or self._is_judging or self._examined_until != self._read_until:
            self._examine()
        return has_read

    def refresh(self, ends: Offsets, present: float | None) -> None:
        """Find the idle partitions and the settled labels, about once a second. `present` is the next event's time."""
        for tp, partition in self.partitions.items():
            partition.refresh(ends[tp])
        self._raise_floor_past_losses()
        self._progress.append(_Progress(self._table.added, self.newest, ends))
        first, second, *_ = *self._progress, self._progress[-1]
        # Idle by the labels' time, and for some seconds of ours: a replay of history covers an hour in a moment.
        for partition in self.partitions.values():
            since = partition.watermark if partition.watermark > -math.inf or present is None else present
            is_far_behind = since < first.newest - self._settings.idle * 1000
            partition.is_idle = partition.refreshes_at_end >= _REFRESHES and is_far_behind
        self._examine()
        self._refreshes_judging = self._refreshes_judging + 1 if self._is_judging else 0
        # A label is settled once all that was published within a refresh after it has been read too.
        if first is not second and all(self.partitions[tp].read >= end for tp, end in second.ends.items()):
            self.settled = first.added

    def forget(self) -> Offsets:
        """Drop what no event after the table's floor needs, and return from where to read the rest again.

        That includes the labels by which a silence is judged, so that a restart finds the same outages.
        """
        floor, since = self._table.floor, math.inf
        if self._finder:
            self._finder.forget_before(floor)
            since = self._finder.needs_labels_from([p.timeline.times for p in self.partitions.values()], floor)
        offsets, kept_since = {}, time.time() * 1000 - _SAFE_SHARE_OF_RETENTION * self._retention_ms
        for tp, partition in self.partitions.items():
            start = partition.timeline.time_before(since, 2 * WINDOW)
            partition.timeline.forget_before(start)
            if not any(outage.start < floor for outage in self.outages):  # or else they stay where they were before it
                offsets[tp] = partition.offset_for(min(floor, max(start, kept_since)) if self._finder else floor)
        return offsets

    @property
    def _positions(self) -> Offsets:
        return {tp: partition.read for tp, partition in self.partitions.items()}

    @property
    def _is_at_end(self) -> bool:
        return all(partition.timeline.is_at_end for partition in self.partitions.values())

    @property
    def _read_until(self) -> float:
        """The time up to which every partition has been read, unless it is idle."""
        return min(
            min(self._progress[0].newest, self.newest) if partition.is_idle else partition.watermark
            for partition in self.partitions.values()
        )

    def _start(self, partition: Partition, offset: int, oldest: int) -> None:
        """Start at `offset`, or at the oldest label if that one is gone."""
        deletion, now = None, time.time() * 1000
        if oldest > 0 and offset <= oldest:
            is_certain = offset < oldest or self._table.floor == -math.inf
            expired_until, grace = now - self._retention_ms, self._settings.grace * 1000
            needed_from = -math.inf if is_certain else self._table.floor - grace
            deletion = Deletion(now, max(expired_until, needed_from), is_certain)
        self.partitions[partition] = LabelPartition(max(offset, oldest), deletion)

    def _read(self, needed: float) -> bool:
        enough = needed + 2000 * self._settings.idle  # far enough ahead to show that a silent partition is idle
        self._consumer.pause_only({tp for tp, partition in self.partitions.items() if partition.is_past(enough)})
        try:
            polled = self._consumer.poll(BATCH, 0)
        except OffsetGone:
            if not self._skip_deleted():
                raise
            return True
        for tp, records in polled.by_partition(self._positions).items():
            columns = self._decoder.decode(records.column("value"), records.timestamps())
            self.partitions[tp].add(self._table.add(columns, tp[1]))
        for tp, offset in polled.offsets.items():
            self.partitions[tp].read = offset
        self._raise_floor_past_losses()
        return bool(polled.records.messages)

    def _skip_deleted(self) -> bool:
        """Go on from the oldest label wherever a deletion has overtaken the reading, and say whether one has."""
        oldest = self._cluster.oldest(self.partitions)
        overtaken = {tp: offset for tp, offset in self._positions.items() if offset < oldest[tp]}
        for tp, offset in overtaken.items():
            self._start(tp, offset, oldest[tp])
        self._consumer.assign(self._positions)
        return bool(overtaken)

    def _raise_floor_past_losses(self) -> None:
        """Raise the floor past deleted labels, whose events would all seem to have none."""
        for partition in self.partitions.values():
            if (lost_until := partition.take_loss()) is not None:
                self._table.raise_floor(lost_until + self._settings.grace * 1000)

    def _examine(self) -> None:
        """Look for outages of the labels, up to the time that all partitions have been read to."""
        self._examined_until = until = self._read_until
        if self._finder:
            timelines = [partition.timeline.times for partition in self.partitions.values()]
            labels = LabelTimes(timelines, until, self._is_at_end)
            self._examined_until = self._finder.examine(labels, self._table.floor)
        self._is_judging = self._examined_until < until
