"""The records of each partition that are next in line, and their order in time. All later ones wait in Kafka."""

import math
import time
from collections import deque
from collections.abc import Callable, Collection
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from consumers.kafka.interface import Consumer, Offsets, Partition, Polled, Records
from consumers.topics.dead_letters import CLUSTER_ONLY, SCORE_ONLY
from stream_learner.core.jit import Array
from stream_learner.join.outliers import CONTEXT, without_outliers
from stream_learner.join.table import FUTURE_MS

BATCH = 4096
_BUFFER_BYTES, _MOST_BUFFER_BYTES = 12 << 20, 128 << 20  # for all partitions together
# Clients fetch up to 1 MiB of a partition at once. With space for less than two fetches, each one would end in a pause.
_PARTITION_BYTES, _LEAST_PARTITION_BYTES = 2 << 20, 256 << 10
_BYTES_A_RECORD = 100  # beside its value
_TIMEOUT_SECONDS = 5  # for a partition that has records and delivers none, such as one without a leader
_SAMPLE_STEP = 16

# Gives the keys and the times of records, from the records, their values, and whether they are replays.
KeysAndTimes: TypeAlias = Callable[[Records, list[bytes | None], bool], tuple[Array, Array]]


class Tolerance(NamedTuple):
    """How far a record's time may be from those of its neighbours."""

    ahead_ms: float
    behind_ms: float


def _offsets_of(records: Records) -> Array:
    """Return the offsets of one partition's records. Mostly they have no gaps, and need not all be read."""
    first, last = records.only([0, -1]).column("offset")
    return np.arange(first, last + 1) if last - first < len(records.messages) else np.array(records.column("offset"))


class Queue:
    """One partition's records that have been read, and not yet handed out."""

    def __init__(self, offset: int, tolerance: Tolerance) -> None:
        self.read = self.end = offset  # the next offset to fetch, and the partition's end at the last refresh
        self.is_given_up = False  # the others no longer wait for it
        self.size = 0  # in bytes, as if the records that were taken had the mean size
        self.values: list[bytes | None] = []
        self.keys = np.empty(0, np.uint64)
        self.times = np.empty(0)  # NaN where there is none or it is too far ahead, and -inf where it is too far behind
        self.sort_times = np.empty(0)  # the times by which the records are ordered, which never fall
        self.oldest_of_last_reads = deque([math.inf], maxlen=2)
        self._tolerance = tolerance
        self._offsets = np.empty(0, np.int64)
        self._given_times = np.empty(0)  # of the waiting records, and of some before them

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_behind(self) -> bool:
        """Whether Kafka had more records at the last refresh."""
        return self.read < self.end

    @property
    def offset(self) -> int:
        """The offset of the first record that was not handed out."""
        return int(self._offsets[0]) if self.values else self.read

    def push(self, records: Records, values: list[bytes | None], keys: Array, times: Array) -> None:
        """Append records, and judge their times again together with those of their neighbours."""
        now = time.time() * 1000
        kept, changing = len(self) + CONTEXT, min(len(self), CONTEXT) + len(times)
        plausible = np.where(times <= now + FUTURE_MS, times, np.nan)
        self._given_times = np.concatenate([self._given_times[-kept:], plausible])
        checked = without_outliers(self._given_times[-changing - CONTEXT :], *self._tolerance, now)[-changing:]
        self.times = np.concatenate([self.times[:-CONTEXT], checked])
        new = checked[-len(times) :]
        self.oldest_of_last_reads.append(float(new.min(where=new > -math.inf, initial=math.inf)))
        self.sort_times = np.maximum.accumulate(np.fmax(self.times, -math.inf))
        self.keys = np.concatenate([self.keys, keys])
        self.values += values
        self._offsets = np.concatenate([self._offsets, _offsets_of(records)])
        self.size += sum(map(len, filter(None, values))) + _BYTES_A_RECORD * len(values)

    def take(self, count: int) -> list[bytes | None]:
        values = self.values[:count]
        self.size -= self.size * count // len(self)
        del self.values[:count]
        self._offsets = self._offsets[count:]
        self.keys, self.times, self.sort_times = self.keys[count:], self.times[count:], self.sort_times[count:]
        return values


class Queues(dict[Partition, Queue]):
    """A queue for each partition of a consumer, in bounded memory."""

    def __init__(self, consumer: Consumer, replayed_topic: str, decode: KeysAndTimes, tolerance: Tolerance) -> None:
        super().__init__()
        self._consumer, self._replayed_topic = consumer, replayed_topic
        self._keys_and_times, self._tolerance = decode, tolerance
        self._give_up_at: float | None = None
        self.skipped_headers = {SCORE_ONLY, CLUSTER_ONLY}  # of the replays that are not handed out

    def assign(self, offsets: Offsets) -> None:
        """Read these partitions too. Those that are being read go on from where they are."""
        for partition in sorted(offsets.keys() - self.keys()):
            is_replayed = partition[0] == self._replayed_topic  # replays come in any order
            tolerance = Tolerance(math.inf, math.inf) if is_replayed else self._tolerance
            self[partition] = Queue(offsets[partition], tolerance)
        count = max(len(self) - 1, 1)  # not counting the retries
        in_all = min(max(count * _PARTITION_BYTES, _BUFFER_BYTES), _MOST_BUFFER_BYTES)
        self._capacity = max(in_all // count, _LEAST_PARTITION_BYTES)
        self._consumer.assign(self._positions)

    def refresh(self, ends: Offsets) -> int:
        """Take the offsets at which the partitions end, and return the lag."""
        for partition, queue in self.items():
            queue.end = ends.get(partition, queue.end)
        return sum(max(queue.end - queue.offset, 0) for queue in self.values())

    @property
    def offsets(self) -> Offsets:
        """Just past what has been handed out."""
        return {partition: queue.offset for partition, queue in self.items()}

    @property
    def published(self) -> int:
        """The sum of the partitions' ends, as far as they are known."""
        return sum(max(queue.read, queue.end) for queue in self.values())

    def fetch(self, seconds: float) -> Polled | None:
        """Poll the consumer. Pausing discards what a client has fetched, so that waits until a queue runs low."""
        paused, capacity = self._consumer.paused, self._capacity
        full = {tp for tp, queue in self.items() if queue.size > (capacity / 2 if tp in paused else capacity)}
        if full - paused and not any(queue.is_behind and queue.size <= capacity / 4 for queue in self.values()):
            return None
        # A fetch of only ended partitions waits for new records, and holds up those of the others.
        ended = {partition for partition, queue in self.items() if not queue.is_behind}
        self._consumer.pause_only(full | ended if full else set())
        return self._consumer.poll(BATCH, seconds)

    def pass_through(self, polled: Polled) -> list[bytes | None] | None:
        """Hand out a poll as it is, unless older records may be waiting here or in Kafka."""
        if any(self.values()):
            return None
        moved = {partition for partition, offset in polled.offsets.items() if offset != self[partition].read}
        awaited = {tp: queue for tp, queue in self.items() if not queue.is_given_up}
        behind = {tp for tp, queue in awaited.items() if polled.offsets.get(tp, queue.read) < queue.end}
        if behind and len(moved | behind) > 1:
            return None
        self._advance(polled)
        has_replays = any(topic == self._replayed_topic for topic, _ in moved)
        return (self._without_skipped(polled.records) if has_replays else polled.records).column("value")

    def push(self, polled: Polled) -> None:
        """Add the records of a poll to their partitions' queues."""
        self._give_up_on_stalled(polled)
        for partition, records in polled.by_partition(self._positions).items():
            is_replayed = partition[0] == self._replayed_topic
            records = self._without_skipped(records) if is_replayed else records
            if values := records.column("value"):
                self[partition].push(records, values, *self._keys_and_times(records, values, is_replayed))
        self._advance(polled)

    @property
    def is_starved(self) -> bool:
        """Whether nothing can be handed out until more has been read of some partition."""
        return any(map(self._is_starved, self.values()))

    def next_in_order(self, but: Collection[Partition] = ()) -> dict[Partition, Array]:
        """Choose a batch of the oldest records that no unread one may precede, and return their sort times."""
        if self.is_starved:
            return {}
        self._give_up_at = None
        sort_times, limit = {}, math.inf
        for partition, queue in self.items():
            if queue and partition not in but:
                sort_times[partition] = queue.sort_times[: min(len(queue) - self._held_back(queue), BATCH)]
                if self._is_awaited(queue) or len(queue) > BATCH:
                    limit = min(limit, sort_times[partition][-1])
        # A sample of the times tells, without a sort of them all, up to which time there is about one batch.
        sample = np.concatenate([np.empty(0), *(found[::_SAMPLE_STEP] for found in sort_times.values())])
        if len(sample) > (rank := BATCH // _SAMPLE_STEP + len(sort_times) // 2):
            limit = min(limit, np.partition(sample, rank)[rank])
        # Many records may have the limit's very time, so those only fill up the batch.
        counts = {partition: int(found.searchsorted(limit)) for partition, found in sort_times.items()}
        spare = max(BATCH - sum(counts.values()), 0)
        for partition, found in sort_times.items():
            ties = min(int(found.searchsorted(limit, "right")) - counts[partition], spare)
            counts[partition], spare = counts[partition] + ties, spare - ties
        return {partition: sort_times[partition][:count] for partition, count in counts.items() if count}

    @property
    def _positions(self) -> Offsets:
        return {partition: queue.read for partition, queue in self.items()}

    def _without_skipped(self, records: Records) -> Records:
        headers = enumerate(records.column("headers"))
        return records.only(at for at, found in headers if self.skipped_headers.isdisjoint(found or ()))

    def _advance(self, polled: Polled) -> None:
        for partition, offset in polled.offsets.items():
            if offset != (queue := self[partition]).read:
                queue.read, queue.is_given_up = offset, False

    def _give_up_on_stalled(self, polled: Polled) -> None:
        """Give up on the partitions that hold back the others, once none of them has delivered for a while."""
        starved = {partition: queue for partition, queue in self.items() if self._is_starved(queue)}
        has_delivered = any(polled.offsets.get(tp, queue.read) != queue.read for tp, queue in starved.items())
        if self._give_up_at is None or has_delivered or not any(self.values()):
            self._give_up_at = time.monotonic() + _TIMEOUT_SECONDS
        elif time.monotonic() > self._give_up_at:
            for queue in starved.values():
                queue.is_given_up = True

    def _is_awaited(self, queue: Queue) -> bool:
        return queue.is_behind and not queue.is_given_up

    def _is_starved(self, queue: Queue) -> bool:
        return len(queue) <= CONTEXT and self._is_awaited(queue) and len(queue) <= self._held_back(queue)

    def _held_back(self, queue: Queue) -> int:
        """Return how many of the last records wait for those after them, which tell whether their times are right."""
        if not (queue.size and self._is_awaited(queue)):
            return 0
        return min(CONTEXT, self._capacity // 4 * len(queue) // queue.size)


def interleave(sort_times: list[Array], *columns: list[list[Any]]) -> list[list[Any]]:
    """Merge each column's lists, one for each array of sort times, into the order of those times."""
    merged = [list(chain.from_iterable(column)) for column in columns]
    if len(sort_times) < 2:
        return merged
    order = np.argsort(np.concatenate(sort_times), kind="stable").tolist()
    return [list(map(column.__getitem__, order)) for column in merged]
