"""What the service needs of a Kafka client.

Any method may raise `Unavailable`, after which the object is closed and replaced: neither client is
trusted to recover from an error in the middle of a transaction or a rebalance.
"""

import uuid
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from consumers.kafka.deadlines import REQUEST_SECONDS
from stream_learner.checkpoints.position import Fingerprint
from stream_learner.config.service import Kafka
from stream_learner.core.jit import Array

_BATCH_BYTES = 256 << 10
RECORD_OVERHEAD = 512  # the batch's header, and the record's own lengths
NO_TOPIC_IDS = (str(None), str(uuid.UUID(int=0)))  # from Kafka before 2.8, and older Redpanda
Partition: TypeAlias = tuple[str, int]  # a topic and an index in it; `tp` for short, as in Kafka's clients
Offsets: TypeAlias = dict[Partition, int]  # the next offset to read
Headers: TypeAlias = list[tuple[str, bytes]]
Column: TypeAlias = Literal["value", "key", "topic", "partition", "offset", "timestamp", "headers"]


class Topic(NamedTuple):
    """A topic's id and partitions."""

    id: str  # changes when the topic is deleted and created again
    partitions: list[Partition]
    former_ids: frozenset[str] = frozenset()  # under which it is known to have held the same records

    @property
    def ids(self) -> frozenset[str]:
        return self.former_ids | {self.id}


Topics: TypeAlias = dict[str, Topic]


class Records(NamedTuple):
    """A client's own messages, read a column at a time, so that nobody pays for what they do not use."""

    messages: Sequence[Any]
    readers: Mapping[Column, Callable[[Sequence[Any]], list[Any]]]

    def column(self, name: Column) -> list[Any]:
        return self.readers[name](self.messages)

    def only(self, positions: Iterable[int]) -> "Records":
        return Records([self.messages[position] for position in positions], self.readers)

    def timestamps(self) -> Array:
        """Return the timestamps in epoch milliseconds, with NaN for a record that has none."""
        times = np.array(self.column("timestamp"), np.float64)
        return np.where(times < 0, np.nan, times)

    def partitions(self) -> list[Partition]:
        return list(zip(self.column("topic"), self.column("partition"), strict=True))

    def fingerprint(self, position: int) -> Fingerprint:
        record = self.only([position])
        (offset,), (key,), (value,) = record.column("offset"), record.column("key"), record.column("value")
        return Fingerprint(offset, zlib.crc32(value or b"", zlib.crc32(key or b"")))

    def sources(self) -> list[str]:
        """Return each record's address, as topic/partition/offset."""
        rows = zip(self.column("topic"), self.column("partition"), self.column("offset"), strict=True)
        return [f"{topic}/{partition}/{offset}" for topic, partition, offset in rows]


class Polled(NamedTuple):
    """The result of one poll."""

    records: Records
    offsets: Offsets  # past these records, and past transaction markers; a partition not yet read may be absent
    membership: Any  # what lets the broker refuse these offsets, once the group has moved on

    def by_partition(self, before: Offsets) -> dict[Partition, Records]:
        """Group the records by partition, given the offsets from `before` this poll."""
        moved = [partition for partition, offset in self.offsets.items() if offset != before[partition]]
        if len(moved) == 1 and self.records.messages:
            return {moved[0]: self.records}
        groups: dict[Partition, list[Any]] = defaultdict(list)
        for partition, message in zip(self.records.partitions(), self.records.messages, strict=True):
            groups[partition].append(message)
        return {partition: Records(messages, self.records.readers) for partition, messages in groups.items()}


class _Generation(NamedTuple):
    """A member's partitions from one rebalance callback to the next."""

    partitions: list[Partition]
    membership: Any = None


class Consumer(ABC):
    """Reads committed records only. An offset that Kafka no longer has raises `OffsetGone`."""

    def __init__(self, settings: Kafka, group: str, session_seconds: float, step_seconds: float) -> None:
        self._brokers = settings.brokers
        self._generation = self._started_generation = _Generation([])
        self._topics: Topics = {}
        self.paused: set[Partition] = set()
        self.started_at: Offsets = {}  # the committed offsets of its partitions when it was last given some
        self.fingerprints: dict[Partition, Fingerprint] = {}  # of a recent record of some partitions

    @abstractmethod
    def assign(self, offsets: Offsets) -> None:
        """Read exactly these partitions, from these offsets."""

    @abstractmethod
    def subscribe(self, topics: Topics) -> None:
        """Share the topics with the group. A partition is read from its committed offset, or else from its oldest.

        An offset that was committed with an id that the topic never had is of a deleted namesake, and is ignored.
        """

    def pause_only(self, partitions: set[Partition]) -> None:
        """Read all the assigned partitions but these."""
        if partitions != self.paused:
            self._pause(partitions - self.paused, self.paused - partitions)
            self.paused = partitions

    def poll(self, max_records: int, seconds: float) -> Polled:
        """Return as soon as there are any records. Nothing is returned of a poll that a rebalance touched."""
        records, generation = self._fetch(max_records, seconds), self._generation
        if generation is self._started_generation:
            offsets = self._positions()
            if generation is self._generation:  # a callback can come on the client's own thread
                if records.messages:
                    self.fingerprints[records.only([-1]).partitions()[0]] = records.fingerprint(-1)
                return Polled(records, offsets, generation.membership)
        elif generation.partitions:
            self.started_at = self._start_from_committed(generation.partitions)
            self._started_generation = generation
        return Polled(records.only([]), {}, None)

    def poll_assignment(self) -> list[Partition] | None:
        """Stay in the group without reading, and return `assignment`. Call this regularly in the place of `poll`."""
        self._fetch(1, 0)
        return self.assignment

    @property
    def assignment(self) -> list[Partition] | None:
        """The partitions that the group gave this member, or None while it is waiting for them."""
        generation = self._generation
        return None if generation.membership is None else sorted(generation.partitions)

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _fetch(self, max_records: int, seconds: float) -> Records: ...

    @abstractmethod
    def _pause(self, pausing: set[Partition], resuming: set[Partition]) -> None: ...

    @abstractmethod
    def _positions(self) -> Offsets: ...

    @abstractmethod
    def _start_from_committed(self, partitions: list[Partition]) -> Offsets:
        """Seek to the committed offsets of newly assigned partitions, and return those that were usable."""

    def _is_current(self, topic: str, metadata: str | None) -> bool:
        """Say whether an offset with this metadata was committed for the topic, and not for a deleted namesake."""
        # Only its start counts: confluent-kafka ends metadata with a zero byte, and reads past one without.
        return not metadata or metadata.startswith((*NO_TOPIC_IDS, *self._topics[topic].ids))

    def _on_rebalance(self, assigned: Iterable[Any] = (), membership: Any = None) -> None:
        """Start a generation. Its membership is kept: an expelled member has a blank one, which no broker checks."""
        self._generation = _Generation([(partition.topic, partition.partition) for partition in assigned], membership)


class Producer(ABC):
    """Writes idempotently, with every replica's acknowledgement. With a transactional id, records show at `commit`."""

    def __init__(self, settings: Kafka, limits: list[int], transaction: str | None, timeout_seconds: float) -> None:
        self._brokers, self._seconds = settings.brokers, timeout_seconds + REQUEST_SECONDS
        self._batch_bytes = min(_BATCH_BYTES, min(limits) // 2)  # suits all of its topics

    @abstractmethod
    def send(
        self, topic: str, values: list[bytes], keys: list[bytes | None], headers: Sequence[Headers] = ()
    ) -> None: ...

    @abstractmethod
    def begin(self) -> None: ...

    @abstractmethod
    def commit(self, offsets: Offsets | None = None, membership: Any = None, topics: Topics | None = None) -> None:
        """End the transaction, with a group's offsets as a part of it. Their metadata are the ids of the `topics`."""

    @abstractmethod
    def flush(self) -> None:
        """Wait for all that was sent, and raise if any of it failed."""

    @abstractmethod
    def close(self) -> None: ...
