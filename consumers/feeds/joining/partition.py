"""How far one partition of the label topic has been read, and which of its labels were deleted before that."""

import math
from collections import deque
from typing import NamedTuple

from stream_learner.core.jit import Array
from stream_learner.join import silences
from stream_learner.join.outliers import WINDOW
from stream_learner.join.timeline import Timeline

_OFFSETS_AN_INDEX_ENTRY = 1000


class Deletion(NamedTuple):
    """The finding that a partition's labels before its oldest one have been deleted."""

    noticed_at: float
    harmless_until: float  # labels before this time were not needed, or went by their age
    is_certain: bool  # if not, the deletion may have stopped just where the needed labels begin

    def lost_until(self, first_times: Array) -> float:
        """Return the time up to which labels may be lost, given the times of the first that are left."""
        first = silences.first_steady(first_times) if len(first_times) else math.inf
        if len(first_times) < silences.LEAST_LABELS:
            is_loss = self.is_certain
        else:  # rare labels leave a gap after any time, without a loss
            is_loss = silences.is_implausible(first - self.harmless_until, first_times[first_times >= first])
        return min(first, self.noticed_at if is_loss else self.harmless_until)


class LabelPartition:
    """The progress of reading one partition of the label topic, with an index from times to offsets."""

    def __init__(self, offset: int, deletion: Deletion | None) -> None:
        self.read, self._end = offset, math.inf
        self.refreshes_at_end, self.is_idle = 0, False
        self.deletion = deletion  # until its extent is known
        self.timeline = Timeline()
        self._time_index: deque[tuple[int, float]] = deque()  # where some labels start, and their newest time

    @property
    def watermark(self) -> float:
        return -math.inf if self.deletion else self.timeline.watermark

    def is_past(self, time: float) -> bool:
        """Say whether enough labels after `time` have been read to judge whatever came before them."""
        return self.timeline.time_before(math.inf, WINDOW) > time

    def add(self, times: Array) -> None:
        """Take the times of the labels from `read` on."""
        self.refreshes_at_end, self.is_idle = 0, False
        if not len(times):
            return
        start, newest = self.read, float(times.max())
        if (
            self._time_index
            and start - self._time_index[-1][0] < _OFFSETS_AN_INDEX_ENTRY
            and newest - self._time_index[-1][1] < 1000
        ):
            start, before = self._time_index.pop()
            newest = max(newest, before)
        self._time_index.append((start, newest))
        self.timeline.add(times)

    def refresh(self, end: int) -> None:
        self.refreshes_at_end = self.refreshes_at_end + 1 if self.read >= end else 0
        self.timeline.tick(is_at_end=self.read >= min(end, self._end))  # a busy partition's end is always ahead
        self._end = end

    def take_loss(self) -> float | None:
        """Return the time up to which labels were lost to a deletion, once and as soon as that is known."""
        if not self.deletion or (len(self.timeline.times) < WINDOW and not self.timeline.is_at_end):
            return None
        deletion, self.deletion = self.deletion, None
        return deletion.lost_until(self.timeline.times[:WINDOW])

    def offset_for(self, time: float) -> int:
        """Return from where to read to find every label since `time` again."""
        while self._time_index and self._time_index[0][1] < time:
            self._time_index.popleft()
        return self._time_index[0][0] if self._time_index else self.read
