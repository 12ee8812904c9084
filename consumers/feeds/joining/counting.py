"""Counting a topic's events by their times, from a few blocks of it.

A silence of the labels is judged before the events that it bears on are read, and those may be far too many to hold.
"""

import math
import time
from collections.abc import Callable, Generator
from contextlib import closing
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from consumers.errors import OffsetGone
from consumers.feeds.queues import BATCH
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Consumer, Partition, Records
from stream_learner.core.jit import Array
from stream_learner.join.outliers import MOST_WRONG
from stream_learner.join.silences import EventCounts, Span

_BLOCK = 1024  # offsets
_ENOUGH_OFFSETS = 1_000_000  # partitions that hold so many stand for the rest
_TIMEOUT_SECONDS = 10


class _Block(NamedTuple):
    times: Array
    median: float  # NaN for a block without a time


class _Sample:
    """The blocks that have been read of one partition. They are found by bisection."""

    def __init__(self, oldest: int, end: int) -> None:
        self._oldest, self._end = oldest, end
        self._last = max((end - oldest) // _BLOCK - 1, 0)  # it takes the remainder too
        self._blocks: dict[int, _Block] = {}

    def next_offsets(self, spans: dict[Span, float]) -> range | None:
        """Return the offsets of the block to read next, or None once the counts are precise enough."""
        unread = [index for index in (0, self._last) if index not in self._blocks]
        for (left, start), (right, end) in pairwise(self._medians()):
            if right > left + 1 and any(
                start <= span.end and end >= span.start and end - start > precision for span, precision in spans.items()
            ):
                unread.append((left + right) // 2)
        if not unread:
            return None
        first = self._oldest + unread[0] * _BLOCK
        return range(first, self._end if unread[0] == self._last else first + _BLOCK)

    def add(self, offsets: range, times: Array) -> None:
        times = times[~np.isnan(times)]
        median = float(np.median(times)) if len(times) else math.nan
        self._blocks[(offsets.start - self._oldest) // _BLOCK] = _Block(times, median)

    def counts(self) -> tuple[Array, Array]:
        """Return times, and how many events each stands for. A block's median stands for the unread ones after it."""
        read = np.concatenate([block.times for block in self._blocks.values()])
        unread = [
            (median, (right - left - 1) * len(self._blocks[left].times))
            for (left, median), (right, _) in pairwise(self._medians())
        ]
        times, counts = np.array(unread).reshape(-1, 2).T
        return np.r_[read, times], np.r_[np.ones(len(read)), counts]

    def _medians(self) -> list[tuple[int, float]]:
        """List the blocks in order. One without a time has that of the block before it."""
        indices = sorted(self._blocks)
        medians = np.fmax.accumulate([-math.inf, *(self._blocks[index].median for index in indices)])[1:]
        return list(zip(indices, medians.tolist(), strict=True))


class EventCounter:
    """Counts events through a consumer of its own, a step at a time, so that the role goes on meanwhile."""

    def __init__(self, connect: Callable[[], Consumer], topic: str, times_of: Callable[[Records], Array]) -> None:
        self._connect, self._topic, self._times_of = connect, topic, times_of
        self.published = 0  # the caller keeps this at the sum of the partitions' ends; counts go stale as it grows
        self._counted: dict[tuple[Span, ...], tuple[EventCounts, int]] = {}  # with `published` at the time
        self._counting: dict[tuple[Span, ...], Generator[None, None, None]] = {}

    def start(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def count(self, spans: dict[Span, float]) -> EventCounts | None:
        """Count the events in these spans, each to a precision in milliseconds. Call until the result is not None."""
        key = tuple(spans)
        if key in self._counted:
            counts, published = self._counted[key]
            if self.published <= published + MOST_WRONG or counts.go_past(max(span.end for span in spans)):
                return counts
        if key not in self._counting:
            self.close()
            self._counting[key] = self._sample_and_count(spans)
        try:
            next(self._counting[key])
        except (StopIteration, OffsetGone):  # after a deletion, the next call starts over
            self.close()
        return None

    def forget_before(self, floor: float) -> None:
        self._counted = {spans: found for spans, found in self._counted.items() if spans[-1].end >= floor}

    def close(self) -> None:
        while self._counting:
            self._counting.popitem()[1].close()

    def _sample_and_count(self, spans: dict[Span, float]) -> Generator[None, None, None]:
        published, samples = self.published, self._choose_partitions()
        with closing(self._connect()) as consumer:
            while blocks := {tp: offsets for tp, sample in samples.items() if (offsets := sample.next_offsets(spans))}:
                for partition, times in (yield from self._read(consumer, blocks)).items():
                    samples[partition].add(blocks[partition], times)
        times, counts = np.hstack([np.empty((2, 0)), *(sample.counts() for sample in samples.values())])
        self._counted[tuple(spans)] = EventCounts(times, counts), published

    def _choose_partitions(self) -> dict[Partition, _Sample]:
        partitions = self._cluster.partitions([self._topic])
        oldest, ends = self._cluster.oldest(partitions), self._cluster.ends(partitions)
        samples, size = {}, 0
        for partition in partitions:
            if size < _ENOUGH_OFFSETS and (held := ends.get(partition, 0) - oldest.get(partition, 0)) > 0:
                samples[partition], size = _Sample(oldest[partition], ends[partition]), size + held
        return samples

    def _read(
        self, consumer: Consumer, blocks: dict[Partition, range]
    ) -> Generator[None, None, dict[Partition, Array]]:
        """Read the times of one block of each of some partitions."""
        positions = {partition: offsets.start for partition, offsets in blocks.items()}
        times = dict.fromkeys(blocks, np.empty(0))
        consumer.assign(positions)
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while len(done := {tp for tp in blocks if positions[tp] >= blocks[tp].stop}) < len(blocks):
            consumer.pause_only(done)
            polled = consumer.poll(BATCH, 0)
            for partition, records in polled.by_partition(positions).items():
                wanted = records.only(range(np.searchsorted(records.column("offset"), blocks[partition].stop)))
                times[partition] = np.r_[times[partition], self._times_of(wanted)]
                deadline = time.monotonic() + _TIMEOUT_SECONDS
            positions = positions | polled.offsets
            if not polled.records.messages:
                if time.monotonic() > deadline:
                    break
                yield
        yield
        return times
