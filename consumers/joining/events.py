"""The few events of each partition that are next in line. All later ones wait in Kafka."""

import math
import time
from collections import deque
from dataclasses import dataclass

import numpy as np

from consumers.feeds import BATCH, without_score_only
from consumers.kafka.interface import Consumer, Offsets, Partition, Records
from stream_learner.jit import Array
from stream_learner.join.stamps import Stamper
from stream_learner.join.table import FUTURE_MS

_BUFFER_BYTES, _LEAST_PARTITION_BYTES = 24 << 20, 256 << 10
_BYTES_A_MESSAGE = 400  # beside its value


@dataclass
class Chunk:
    records: Records
    values: list[bytes | None]
    keys: Array
    times: Array
    oldest: float
    size: int
    done: int = 0


class Queue:
    def __init__(self, offset: int) -> None:
        self.chunks: deque[Chunk] = deque()
        self.read = self.end = offset
        self.size = 0
        self._last_oldest = deque([math.inf], maxlen=2)  # two, so that one event with a wild time moves nothing

    def push(self, records: Records, stamper: Stamper, has_own_time: bool) -> None:
        values = records.column("value")
        stand_in = math.nan if stamper.has_time or not has_own_time else records.timestamps()
        keys, times, _ = stamper.stamp(values, stand_in)
        oldest = float(times[times <= time.time() * 1000 + FUTURE_MS].min(initial=math.inf))
        size = sum(map(len, filter(None, values))) + _BYTES_A_MESSAGE * len(values)
        self.chunks.append(Chunk(records, values, keys, times, oldest, size))
        self.size += size
        if oldest < math.inf:
            self._last_oldest.append(oldest)

    def advance(self, count: int) -> None:
        chunk = self.chunks[0]
        chunk.done += count
        if chunk.done == len(chunk.values):
            self.size -= self.chunks.popleft().size

    @property
    def offset(self) -> int:
        """Of the first event that was not handed out."""
        return self.chunks[0].records.only([self.chunks[0].done]).column("offset")[0] if self.chunks else self.read

    @property
    def oldest(self) -> float:
        """About how old the partition's coming events can be; infinite before any was seen."""
        return min([*self._last_oldest, *(chunk.oldest for chunk in self.chunks)])


class WaitingEvents:
    def __init__(self, consumer: Consumer, stamper: Stamper, replayed_topic: str) -> None:
        self._consumer, self._stamper, self._replayed_topic = consumer, stamper, replayed_topic
        self.queues: dict[Partition, Queue] = {}

    def assign(self, offsets: Offsets) -> None:
        self.queues = {partition: self.queues.get(partition) or Queue(offset) for partition, offset in offsets.items()}
        self._consumer.assign(self.positions)

    @property
    def positions(self) -> Offsets:
        return {partition: queue.read for partition, queue in self.queues.items()}

    def read(self) -> bool:
        """Pausing discards what a client has fetched, so while no partition needs more, we do not poll."""
        room = max(_BUFFER_BYTES // max(len(self.queues) - 1, 1), _LEAST_PARTITION_BYTES)
        paused = self._consumer.paused
        full = {p for p, queue in self.queues.items() if queue.size > (room / 2 if p in paused else room)}
        if full - paused and not any(q.size < room / 4 and q.read < q.end for q in self.queues.values()):
            return False
        self._consumer.pause_only(full)
        polled = self._consumer.poll(BATCH, 0)
        for partition, records in polled.by_partition(self.positions).items():
            if partition[0] != self._replayed_topic:
                self.queues[partition].push(records, self._stamper, has_own_time=True)
            elif (records := without_score_only(records)).messages:  # its timestamp is not that of the event
                self.queues[partition].push(records, self._stamper, has_own_time=False)
        for partition, offset in polled.offsets.items():
            self.queues[partition].read = offset
        return bool(polled.records.messages)

    @property
    def oldest(self) -> float | None:
        """About how old any coming event can be. None while a partition with events has shown none."""
        busy = [queue.oldest for queue in self.queues.values() if queue.chunks or queue.read < queue.end]
        seen = [queue.oldest for queue in self.queues.values() if queue.oldest < math.inf]
        if math.inf in busy or not seen:
            return None
        return min(busy) if busy else max(seen)

    @property
    def next_in_line(self) -> float | None:
        """The time of the oldest event that heads a queue."""
        heads = np.array([q.chunks[0].times[q.chunks[0].done] for q in self.queues.values() if q.chunks])
        return float(np.fmin.reduce(heads)) if np.isfinite(heads).any() else None
