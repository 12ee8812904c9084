"""A pipeline's topics in Kafka, and where its stored model stands in them."""

from typing import NamedTuple, Self, TypeVar

from msgspec.structs import replace

from consumers.errors import ServiceError
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Offsets, Partition, Topic
from consumers.topics.deployment import Deployment
from consumers.topics.identity import replaced_topics
from stream_learner.checkpoints.position import Position

Value = TypeVar("Value")


class OutputTopic(NamedTuple):
    """What a topic asks of the records that are written to it."""

    name: str
    record_bytes: int
    needs_keys: bool

    @classmethod
    def of(cls, cluster: Cluster, name: str) -> Self:
        return cls(name, cluster.record_bytes(name), cluster.may_be_compacted(name))

    def keys(self, keys: list[bytes | None], sources: list[str]) -> list[bytes | None]:
        """A compacted topic refuses a record without a key for good. There, its source stands in."""
        if not self.needs_keys:
            return keys
        return [source.encode() if key is None else key for key, source in zip(keys, sources, strict=True)]


def input_topics(cluster: Cluster, deployment: Deployment) -> dict[str, Topic]:
    """The topics of events, of retries, and of labels."""
    topics = cluster.topics([*deployment.inputs, *deployment.label_topics])
    for name in (deployment.events, *deployment.label_topics):
        if name not in topics:
            kind, key = ("events", "kafka.events") if name == deployment.events else ("label", "label.topic")
            raise ServiceError(
                f"the {kind} topic {name!r} does not exist at {deployment.config.kafka.brokers}; "
                f"correct {key}, or create it with `stream-learner topics CONFIG`"
            )
    return topics


def create_inputs(cluster: Cluster, deployment: Deployment, partitions: int) -> None:
    names = [deployment.events, *deployment.label_topics]
    cluster.create_missing(dict.fromkeys(names, partitions), deployment.new_topic_retention_seconds)


def prepare_topics(cluster: Cluster, deployment: Deployment) -> dict[str, Topic]:
    """Create the pipeline's own topics where they are absent, and return its input topics."""
    partitions = len(input_topics(cluster, deployment)[deployment.events].partitions)
    own = {deployment.predictions: partitions, deployment.dead_letters: 1, deployment.retries: 1}
    cluster.create_missing(own, deployment.new_topic_retention_seconds)
    needed = deployment.least_retention_seconds
    for name in _waiting_topics(deployment):
        if (kept := cluster.retention_seconds(name)) < needed:
            raise ServiceError(
                f"the topic {name!r} keeps records for {kept:,.0f} seconds, so they could be deleted while they wait "
                f"for labels; raise its retention.ms to at least {needed * 1000:.0f}, or shorten label.wait"
            )
    return input_topics(cluster, deployment)


def retention_warnings(cluster: Cluster, deployment: Deployment) -> list[str]:
    """`prepare_topics` can refuse too short a retention only where it can read it."""
    needed = deployment.least_retention_seconds
    hidden = [name for name in _waiting_topics(deployment) if not cluster.shows_settings(name)]
    warning = (
        f"cannot read the retention of {', '.join(hidden)}, so records could be deleted while they wait for labels; "
        f"grant the ACL DescribeConfigs, or see for yourself that retention.ms is at least {needed * 1000:.0f}"
    )
    return [warning] if hidden else []


def _waiting_topics(deployment: Deployment) -> list[str]:
    return [deployment.events, *deployment.label_topics, deployment.predictions] if deployment.label_topics else []


def flat(values: dict[str, dict[int, Value]]) -> dict[Partition, Value]:
    return {(topic, index): value for topic, found in values.items() for index, value in found.items()}


def by_topic(values: dict[Partition, Value]) -> dict[str, dict[int, Value]]:
    found: dict[str, dict[int, Value]] = {}
    for (topic, index), value in values.items():
        found.setdefault(topic, {})[index] = value
    return found


def overlaid(below: dict[str, dict[int, Value]], above: dict[str, dict[int, Value]]) -> dict[str, dict[int, Value]]:
    """Each partition's value from `above`, or else from `below`."""
    return {topic: below.get(topic, {}) | above.get(topic, {}) for topic in below | above}


def offsets_of(position: Position) -> Offsets:
    return flat(position.offsets)


def clustering_offsets_of(position: Position) -> Offsets:
    return flat(position.offsets) | flat(position.clustering_offsets)


def position_at(
    offsets: Offsets, topics: dict[str, Topic], label_floor: float | None, before: Position | None
) -> Position:
    """`before` is an earlier position under the same configuration. Without one, the configuration starts here."""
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
        label_places={},
    )


def configured_here(position: Position) -> Position:
    """The position, as that from which a new configuration reads."""
    return replace(position, configured_at=position.offsets, clustering_configured_at=position.clustering_offsets)


def without_replaced_topics(position: Position, topics: dict[str, Topic]) -> Position:
    if not (replaced := replaced_topics(position, topics)):
        return position
    kept = {
        field: {name: found for name, found in getattr(position, field).items() if name not in replaced}
        for field in ("offsets", "clustering_offsets", "configured_at", "clustering_configured_at", "fingerprints")
    }
    return replace(position, **kept)


def valid_offsets(position: Position, topics: dict[str, Topic]) -> Offsets:
    return offsets_of(without_replaced_topics(position, topics))


def with_unread_partitions(cluster: Cluster, offsets: Offsets, topics: dict[str, Topic]) -> Offsets:
    """An offset for every partition: a partition that has none starts at its oldest event."""
    partitions = [partition for topic in topics.values() for partition in topic.partitions]
    offsets = offsets | cluster.oldest(partition for partition in partitions if partition not in offsets)
    return {partition: offsets[partition] for partition in partitions}


def witnessed(cluster: Cluster, deployment: Deployment) -> tuple[Offsets, int]:
    """The offsets and the version that the trainer last mirrored to Kafka."""
    offsets, notes = cluster.committed(deployment.named("trainer"))
    return offsets, max((int(note) for note in notes if note and note.isdecimal()), default=0)


def mirror(cluster: Cluster, deployment: Deployment, position: Position, version: int) -> None:
    cluster.commit(deployment.named("trainer"), offsets_of(position), str(version))


def readable(cluster: Cluster, deployment: Deployment, offsets: Offsets) -> Offsets:
    """Each offset, moved to the nearest that Kafka still has. A label's is never raised: the join must see its loss."""
    moved = cluster.within_reach(offsets)
    return moved | {
        place: min(at, moved[place]) for place, at in offsets.items() if place[0] in deployment.label_topics
    }
