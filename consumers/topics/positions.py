"""Where a model stands in its topics: offsets to and from a `Position`, and the trainer's mirror of them in Kafka."""

from typing import TypeVar

from msgspec.structs import replace

from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Offsets, Partition, Topics
from consumers.topics.deployment import Deployment
from consumers.topics.identity import replaced_topics
from stream_learner.checkpoints.position import Position

Value = TypeVar("Value")


def by_partition(values: dict[str, dict[int, Value]]) -> dict[Partition, Value]:
    """Key values by (topic, index), as Kafka's clients do. A `Position` nests them by topic."""
    return {(topic, index): value for topic, found in values.items() for index, value in found.items()}


def by_topic(values: dict[Partition, Value]) -> dict[str, dict[int, Value]]:
    found: dict[str, dict[int, Value]] = {}
    for (topic, index), value in values.items():
        found.setdefault(topic, {})[index] = value
    return found


def overlaid(below: dict[str, dict[int, Value]], above: dict[str, dict[int, Value]]) -> dict[str, dict[int, Value]]:
    """Return each partition's value from `above`, or else from `below`."""
    return {topic: below.get(topic, {}) | above.get(topic, {}) for topic in below | above}


def offsets_of(position: Position) -> Offsets:
    return by_partition(position.offsets)


def clustering_offsets_of(position: Position) -> Offsets:
    return by_partition(position.offsets) | by_partition(position.clustering_offsets)


def position_at(offsets: Offsets, topics: Topics, label_floor: float | None, before: Position | None) -> Position:
    """Return the position at these offsets, which follows `before`. Without that, the configuration starts here."""
    known = {
        name: {index: offsets[name, index] for _, index in topic.partitions if (name, index) in offsets}
        for name, topic in topics.items()
    }
    before = without_replaced_topics(before, topics) if before else Position(configured_at=known)
    return replace(
        before,
        offsets=known,
        topic_ids={name: topic.id for name, topic in topics.items()},
        former_ids={name: sorted(topic.former_ids) for name, topic in topics.items() if topic.former_ids},
        label_floor=label_floor,
        label_positions={},
    )


def configured_here(position: Position) -> Position:
    """Return the position, marked as that from which a new configuration reads."""
    return replace(position, configured_at=position.offsets, clustering_configured_at=position.clustering_offsets)


def without_replaced_topics(position: Position, topics: Topics) -> Position:
    """Return the position without its offsets in topics that have since been deleted or created again."""
    if not (replaced := replaced_topics(position, topics)):
        return position
    kept = {
        field: {name: found for name, found in getattr(position, field).items() if name not in replaced}
        for field in ("offsets", "clustering_offsets", "configured_at", "clustering_configured_at", "fingerprints")
    }
    return replace(position, **kept)


def valid_offsets(position: Position, topics: Topics) -> Offsets:
    return offsets_of(without_replaced_topics(position, topics))


def with_unread_partitions(cluster: Cluster, offsets: Offsets, topics: Topics) -> Offsets:
    """Return an offset for every partition of the topics. One that has none starts at its oldest record."""
    partitions = [partition for topic in topics.values() for partition in topic.partitions]
    offsets = offsets | cluster.oldest(partition for partition in partitions if partition not in offsets)
    return {partition: offsets[partition] for partition in partitions}


def read_mirror(cluster: Cluster, deployment: Deployment) -> tuple[Offsets, int]:
    """Return the offsets and the version that a trainer last mirrored to Kafka."""
    offsets, version = cluster.committed(deployment.named("trainer"))
    return offsets, version or 0


def write_mirror(cluster: Cluster, deployment: Deployment, position: Position, version: int) -> None:
    """Copy a commit's offsets and version to the trainer's group, for lag tools and as proof that a model existed."""
    cluster.commit(deployment.named("trainer"), offsets_of(position), version)


def clamped(cluster: Cluster, deployment: Deployment, offsets: Offsets) -> Offsets:
    """Move each offset to the nearest that Kafka has. A label's is never raised, since the join must see its loss."""
    moved = cluster.clamp(offsets)
    return moved | {tp: min(at, moved[tp]) for tp, at in offsets.items() if tp[0] in deployment.label_topics}
