"""The times of one label partition, in order and without the few that are wrong. The newest is its watermark."""

import math
from collections import deque

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.join.outliers import MOST_WRONG, WINDOW, running_median

_TICKS_TO_CONFIRM = 2  # for so long, no later label may contradict the newest ones


class Timeline:
    """The running median of a partition's label times, so that a time counts only after later labels confirm it.

    The last labels of a partition have too few after them. They count once the partition has been read to its end,
    and stop counting if a later label is older.
    """

    def __init__(self) -> None:
        self._buffer = np.empty(WINDOW)
        self._confirmed = self._size = 0
        self._recent = np.empty(0)  # the latest times, in the order of their arrival
        self._ends = deque([-math.inf], maxlen=_TICKS_TO_CONFIRM)  # the last time at each tick
        self._ticks_at_end = 0

    @property
    def times(self) -> Array:
        return self._buffer[: self._size]

    @property
    def watermark(self) -> float:
        """The newest time that counts: the partition is taken to have delivered all labels up to it."""
        return float(self._buffer[self._size - 1]) if self._size else -math.inf

    @property
    def is_at_end(self) -> bool:
        """Whether the partition has been at its end for long enough that its last labels count."""
        return self._ticks_at_end >= _TICKS_TO_CONFIRM

    def add(self, times: Array) -> None:
        """Take the times of the partition's next labels."""
        recent = np.concatenate([self._recent, times])
        if len(recent) >= WINDOW:
            if self._confirmed:
                start = self._buffer[self._confirmed - 1]
                confirmed = np.maximum.accumulate(running_median(recent)).clip(start)
            else:
                confirmed = np.maximum.accumulate(np.r_[np.sort(recent[:WINDOW])[:MOST_WRONG], running_median(recent)])
            self._write(confirmed)
            self._confirmed = self._size
        self._recent = recent[1 - WINDOW :]
        self._write_unconfirmed()

    def tick(self, is_at_end: bool) -> None:
        """Call about once a second, and say whether the partition has been read to its end."""
        self._ticks_at_end = self._ticks_at_end + 1 if is_at_end else 0
        self._ends.append(self._last if is_at_end else -math.inf)
        self._write_unconfirmed()

    def time_before(self, time: float, count: int) -> float:
        """Return the time `count` labels before `time`, or -inf if there are fewer."""
        at = int(np.searchsorted(self._buffer[: self._confirmed], time)) - count
        return float(self._buffer[at]) if at >= 0 else -math.inf

    def forget_before(self, time: float) -> None:
        """Drop the times before this one, if they are many enough to be worth a copy."""
        count = int(np.searchsorted(self._buffer[: self._confirmed], time))
        if count > self._size / 4:
            self._buffer = self._buffer[count : self._size].copy()
            self._confirmed, self._size = self._confirmed - count, self._size - count

    @property
    def _last(self) -> float:
        """The time of the last label that is not behind most of the recent ones."""
        if not len(self._recent):
            return -math.inf
        middle = len(self._recent) // 2
        return float(self._recent[self._recent >= np.partition(self._recent, middle)[middle]][-1])

    def _write_unconfirmed(self) -> None:
        start = self._buffer[self._confirmed - 1] if self._confirmed else -math.inf
        self._write(np.sort(self._recent[(self._recent > start) & (self._recent <= min(*self._ends, self._last))]))

    def _write(self, times: Array) -> None:
        """Put times right after the confirmed ones."""
        self._size = self._confirmed + len(times)
        if self._size > len(self._buffer):
            self._buffer = np.concatenate([self._buffer[: self._confirmed], np.empty(len(times) + self._size // 2)])
        self._buffer[self._confirmed : self._size] = times
