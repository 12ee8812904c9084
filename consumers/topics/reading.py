"""Reading parts of a topic, outside any group."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress

from consumers.errors import OffsetGone, ServiceError
from consumers.kafka import open_consumer
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Offsets, Partition, Records
from consumers.topics.deployment import Deployment
from stream_learner.pipeline.repeats import RecentRecords

_RECALLED_OFFSETS, _LEAST_RECALLED_A_PARTITION, _RECALL_SECONDS = 50_000, 1000, 3


def _read(deployment: Deployment, cluster: Cluster, starts: Offsets, ends: Offsets | None) -> Iterator[Records]:
    """Yield the records from `starts` up to `ends`, or without those for ever. A batch may be empty."""
    starts = {partition: start for partition, start in starts.items() if ends is None or start < ends[partition]}
    if not starts:
        return
    with closing(open_consumer(deployment.config.kafka, deployment.named("reader"))) as consumer:
        consumer.assign(starts)
        while len(consumer.paused) < len(starts):
            records, offsets, _ = consumer.poll(10_000, 0.5)
            if not records.messages:
                cluster.ends(starts)  # raises if the broker is gone, which a poll never does
            if ends is not None:
                rows = zip(records.partitions(), records.column("offset"), strict=True)
                records = records.only(at for at, (partition, offset) in enumerate(rows) if offset < ends[partition])
                consumer.pause_only({partition for partition, offset in offsets.items() if offset >= ends[partition]})
            yield records


def read_to_end(deployment: Deployment, cluster: Cluster, topic: str) -> Iterator[Records]:
    """Yield all the records that the topic holds now."""
    starts = cluster.oldest(cluster.partitions([topic]))
    return _read(deployment, cluster, starts, cluster.ends(starts))


def count_events(deployment: Deployment, cluster: Cluster, starts: Offsets, ends: Offsets) -> int:
    """Count the records between these offsets that are no tombstones."""
    batches = _read(deployment, cluster, starts, cluster.clamp(ends))
    return sum(len(records.messages) - records.column("value").count(None) for records in batches)


def read_at(deployment: Deployment, cluster: Cluster, offsets: Offsets) -> dict[Partition, Records]:
    """Return the one record at each of these offsets, where Kafka has it."""
    known = offsets.keys() & cluster.partitions({topic for topic, _ in offsets})
    oldest, ends = cluster.oldest(known), cluster.ends(known)
    starts = {tp: offsets[tp] for tp in known if oldest[tp] <= offsets[tp] < ends[tp]}
    return {
        partition: records.only([at])
        for records in _read(deployment, cluster, starts, {tp: offset + 1 for tp, offset in starts.items()})
        for at, partition in enumerate(records.partitions())
    }


def read_recent(
    deployment: Deployment, cluster: Cluster, offsets: Offsets, since: Offsets | None = None
) -> RecentRecords:
    """Read the events just before these offsets, so that a role which starts there notices copies of them."""
    ends = {tp: offset for tp, offset in offsets.items() if tp[0] == deployment.events and offset > 0}
    span = max(_RECALLED_OFFSETS // max(len(ends), 1), _LEAST_RECALLED_A_PARTITION)
    starts = {tp: max(oldest, ends[tp] - span, (since or {}).get(tp, 0)) for tp, oldest in cluster.oldest(ends).items()}
    recent, deadline = RecentRecords(), time.monotonic() + _RECALL_SECONDS
    with suppress(OffsetGone):  # retention may take the oldest of them just now
        for records in _read(deployment, cluster, starts, cluster.clamp(ends)):
            recent.add(records.column("value"))
            if time.monotonic() > deadline:  # huge events must not hold up a failover
                break
    return recent


def _newest(deployment: Deployment, cluster: Cluster, oldest: Offsets, ends: Offsets, count: int) -> list[bytes]:
    """Return the newest values, oldest first. Markers and aborted records take offsets too, so it may look further."""
    found: dict[Partition, list[tuple[int, int, bytes]]] = {partition: [] for partition in ends}
    span = 2 * count
    while ends:
        starts = {partition: max(oldest[partition], end - span) for partition, end in ends.items()}
        for records in _read(deployment, cluster, starts, ends):
            columns = records.column("timestamp"), records.column("offset"), records.column("value")
            for partition, when, offset, value in zip(records.partitions(), *columns, strict=True):
                found[partition] += [(when, offset, value)] if value else []
        ends = {tp: start for tp, start in starts.items() if start > oldest[tp] and len(found[tp]) < count}
        span *= 4
    return [value for *_, value in sorted(record for records in found.values() for record in records)[-count:]]


def follow(deployment: Deployment, topic: str, newest: int | None) -> Iterator[list[bytes]]:
    """Yield the values of that many of the newest records, or with None of all, and then of those that come."""
    with deployment.cluster() as cluster:
        starts = oldest = cluster.oldest(cluster.partitions([topic]))
        if not starts:
            raise ServiceError(f"the topic {topic!r} does not exist yet; `stream-learner run CONFIG` creates it")
        if newest is not None:
            starts = cluster.ends(oldest)
            yield _newest(deployment, cluster, oldest, starts, newest)
        for records in _read(deployment, cluster, starts, None):
            yield list(filter(None, records.column("value")))
