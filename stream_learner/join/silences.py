"""The statistics of a stretch without labels: whether it is too long for chance, and how many labels were due in it.

Times are epoch milliseconds, and arrays of them are sorted.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.join.outliers import MOST_WRONG, WINDOW

LEAST_LABELS = 10  # fewer show no rate
_GAP_FACTOR = 7  # with labels that come at random, this makes about 30 mean gaps
_LEAST_TURNS = 20  # fewer show no share of a partition


class Span(NamedTuple):
    """An interval of time, in epoch milliseconds."""

    start: float
    end: float

    @property
    def length(self) -> float:
        return self.end - self.start


class EventCounts:
    """A histogram of the events' times, which counts the events in any interval."""

    def __init__(self, times: Array, counts: Array) -> None:
        order = np.argsort(times)
        self._times, self._totals = times[order], np.r_[0, np.cumsum(counts[order])]

    def within(self, start: float, end: float) -> float:
        """Count the events from `start` up to `end`."""
        return float(self._before(end) - self._before(start))

    def fewest_within(self, span: Span, delay: float) -> float:
        """Count the events in `span`, moved back by whatever time up to `delay` leaves the fewest in it."""
        starts = np.r_[np.nextafter(self._times, math.inf), -math.inf].clip(span.start - delay, span.start)
        return float((self._before(starts + span.length) - self._before(starts)).min())

    def go_past(self, time: float) -> bool:
        """Say whether the events have passed `time`, so that no more are to come before it."""
        return self.within(time, math.inf) > MOST_WRONG

    def _before(self, times: Array | float) -> Array:
        return self._totals[np.searchsorted(self._times, times)]


def is_implausible(length: float, neighbours: Array) -> bool:
    """Say whether a silence is far longer than the gaps between its neighbouring labels.

    The measure is the third longest gap: the mean would be too short for labels that come in bursts,
    and the longest may be a part of the same outage.
    """
    return len(neighbours) >= LEAST_LABELS and length > _GAP_FACTOR * np.sort(np.diff(neighbours))[-3]


def is_steady(times: Array, span: Span, silence_length: float) -> bool:
    """Say whether labels came throughout `span`, without a gap that is anything like the silence."""
    return bool(np.diff(np.r_[span.start, times[times > span.start]]).max(initial=0) * _GAP_FACTOR < silence_length)


def first_steady(times: Array) -> float:
    """Return when labels begin in earnest, passing over a few that are dated long before the rest.

    >>> first_steady(np.r_[-5000.0, -4999, np.arange(500)])
    0.0
    """
    for at in range(min(MOST_WRONG, len(times) // 2), 0, -1):
        if is_implausible(times[at] - times[at - 1], times[at:WINDOW]):
            return float(times[at])
    return float(times[0])


def turns_per_other_label(own: Array, others: Sequence[Array]) -> float:
    """Return how often a partition had its turn, for each label of the other partitions in the same time.

    A run of labels is one turn, because a producer may fill one partition for a while, and then the next.
    The result is 0 for a partition that had too few turns to tell.
    """
    ranks = np.sum([np.searchsorted(times, own) for times in others], axis=0)
    turns = np.count_nonzero(np.diff(ranks))
    return float(turns / (ranks[-1] - ranks[0])) if turns >= _LEAST_TURNS else 0.0


def between(timelines: Sequence[Array], start: float, end: float) -> Array:
    """Merge the times from `start` to `end`, both included."""
    parts = [times[np.searchsorted(times, start) : np.searchsorted(times, end, "right")] for times in timelines]
    return np.sort(np.concatenate(parts))


def last_until(timelines: Sequence[Array], end: float, count: int) -> Array:
    """Merge the last `count` times up to `end`."""
    parts = [times[: np.searchsorted(times, end, "right")][-count:] for times in timelines]
    return np.sort(np.concatenate(parts))[-count:]


def first_within(timelines: Sequence[Array], start: float, end: float, count: int) -> Array:
    """Merge the first `count` times from `start` to `end`."""
    return between([times[np.searchsorted(times, start) :][:count] for times in timelines], start, end)[:count]
