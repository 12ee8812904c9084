"""Reading a topic for a command, outside any group."""

from collections.abc import Iterator
from contextlib import closing

from consumers.errors import ServiceError
from consumers.kafka import open_consumer
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Offsets, Records
from consumers.settings import Deployment

_RECENT_OFFSETS = 10


def _read(deployment: Deployment, cluster: Cluster, starts: Offsets) -> Iterator[tuple[Records, Offsets]]:
    with closing(open_consumer(deployment.config.kafka, deployment.named("reader"))) as consumer:
        consumer.assign(starts)
        while True:
            records, offsets, _ = consumer.poll(1000, 0.5)
            if not records.messages:
                cluster.ends(starts)  # raises if the broker is gone, which a poll never does
            yield records, offsets


def read_to_end(deployment: Deployment, cluster: Cluster, topic: str) -> Iterator[Records]:
    """All that the topic holds now."""
    starts = cluster.oldest(cluster.partitions([topic]))
    ends = cluster.ends(starts)
    if starts == ends:
        return
    for records, positions in _read(deployment, cluster, starts):
        places = zip(records.column("partition"), records.column("offset"), strict=True)
        yield records.only(at for at, (index, offset) in enumerate(places) if offset < ends[topic, index])
        if all(positions[partition] >= end for partition, end in ends.items()):
            return


def read_at(deployment: Deployment, topic: str, partition: int, offset: int) -> bytes | None:
    """The value of one record, or None if Kafka does not have it."""
    place = topic, partition
    with closing(Cluster(deployment.config.kafka)) as cluster:
        is_known = place in cluster.partitions([topic])
        if is_known and cluster.oldest([place])[place] <= offset < cluster.ends([place])[place]:
            for records, positions in _read(deployment, cluster, {place: offset}):
                if positions[place] > offset:
                    return dict(zip(records.column("offset"), records.column("value"), strict=True)).get(offset)
    return None


def follow(deployment: Deployment, topic: str, from_start: bool) -> Iterator[Records]:
    with closing(Cluster(deployment.config.kafka)) as cluster:
        starts = cluster.oldest(cluster.partitions([topic]))
        if not starts:
            raise ServiceError(f"the topic {topic!r} does not exist yet; `stream-learner run CONFIG` creates it")
        if not from_start:
            starts = {place: max(starts[place], end - _RECENT_OFFSETS) for place, end in cluster.ends(starts).items()}
        for records, _ in _read(deployment, cluster, starts):
            yield records
