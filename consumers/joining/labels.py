"""Reading the label topic into the table, and the clock that says up to when it is complete."""

import math
import time
from collections import deque
from typing import NamedTuple

import numpy as np

from consumers.feeds import BATCH
from consumers.kafka.interface import Consumer, Offsets, Partition
from stream_learner.config import Label
from stream_learner.jit import Array
from stream_learner.join.stamps import Stamper
from stream_learner.join.table import LabelTable

_OFFSETS_A_MARK = 1000
_SURVEYS = 3


class _Survey(NamedTuple):
    added: int
    newest: float
    ends: Offsets


class _Progress:
    """Of one partition. A time counts once the next label bears it out, or once the partition ends with it."""

    def __init__(self, offset: int) -> None:
        self.read = offset
        self.surveys_at_end, self.is_idle = 0, False
        self.lost_before: float | None = None
        self._confirmed = self._last = -math.inf
        self._marks: deque[tuple[int, float]] = deque()  # where some labels start, and the newest of them

    def note(self, times: Array) -> None:
        self.surveys_at_end, self.is_idle = 0, False
        if not len(times):
            return
        start, newest = self.read, float(times.max())
        if self._marks and start - self._marks[-1][0] < _OFFSETS_A_MARK and newest - self._marks[-1][1] < 1000:
            start, before = self._marks.pop()
            newest = max(newest, before)
        self._marks.append((start, newest))
        self._confirmed = max(self._confirmed, np.minimum(np.r_[self._last, times[:-1]], times).max())
        self._last = float(times[-1])

    @property
    def time(self) -> float:
        return max(self._confirmed, self._last if self.surveys_at_end else -math.inf)

    def offset_for(self, floor: float) -> int:
        """From where to read to find every label since `floor` again."""
        while self._marks and self._marks[0][1] < floor:
            self._marks.popleft()
        return self._marks[0][0] if self._marks else self.read


class LabelReader:
    def __init__(self, consumer: Consumer, settings: Label, id_field: str, table: LabelTable) -> None:
        self._consumer, self._settings, self._table = consumer, settings, table
        self._stamper = Stamper(id_field, settings.time, settings.field)
        self.partitions: dict[Partition, _Progress] = {}
        self._surveys: deque[_Survey] = deque(maxlen=_SURVEYS)
        self.settled = 0

    def assign(self, offsets: Offsets, oldest: Offsets, kept_since: float) -> None:
        """`oldest` and `kept_since` say what retention has left."""
        for partition in offsets.keys() - self.partitions.keys():
            self.partitions[partition] = _Progress(offsets[partition])
            if 0 < offsets[partition] <= oldest[partition]:
                self.partitions[partition].lost_before = kept_since
        self._consumer.assign(self.positions)

    @property
    def positions(self) -> Offsets:
        return {partition: progress.read for partition, progress in self.partitions.items()}

    @property
    def newest(self) -> float:
        return max(progress.time for progress in self.partitions.values())

    @property
    def clock(self) -> float:
        times = (
            self._surveys[0].newest if progress.is_idle else progress.time for progress in self.partitions.values()
        )
        return min(*times, time.time() * 1000) - self._settings.grace * 1000

    def read_towards(self, needed: float) -> bool:
        if self.clock >= needed:
            return False
        # Far enough ahead to show that a silent partition is idle.
        enough = needed + 1000 * (self._settings.grace + 2 * self._settings.idle)
        self._consumer.pause_only(
            {partition for partition, progress in self.partitions.items() if progress.time > enough}
        )
        polled = self._consumer.poll(BATCH, 0)
        for partition, records in polled.by_partition(self.positions).items():
            progress = self.partitions[partition]
            times = self._table.add(self._stamper.stamp(records.column("value"), records.timestamps()), partition[1])
            progress.note(times)
            if progress.lost_before is not None and len(times):  # older events would all seem to have no label
                self._table.forget_before(min(progress.lost_before, times[0]))
                progress.lost_before = None
        for partition, offset in polled.offsets.items():
            self.partitions[partition].read = offset
        return bool(polled.records.messages)

    def survey(self, ends: Offsets, oldest_event: float | None) -> None:
        for partition, progress in self.partitions.items():
            progress.surveys_at_end = progress.surveys_at_end + 1 if progress.read >= ends[partition] else 0
        self._surveys.append(_Survey(self._table.added, self.newest, ends))
        first, second, *_ = *self._surveys, self._surveys[-1]
        # Idle by the labels' time, and for some seconds of ours: a replay of history covers an hour in a moment.
        for progress in self.partitions.values():
            since = progress.time if progress.time > -math.inf or oldest_event is None else oldest_event
            progress.is_idle = progress.surveys_at_end >= _SURVEYS and since < first.newest - self._settings.idle * 1000
        # A label is settled once all that was published within a survey after it has been read too.
        if (
            all(self.partitions[partition].read >= end for partition, end in second.ends.items())
            and first is not second
        ):
            self.settled = first.added
