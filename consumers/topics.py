"""A pipeline's topics in Kafka, and where its stored model stands in them."""

from consumers.errors import ServiceError
from consumers.kafka.cluster import Cluster, Topic
from consumers.kafka.interface import Offsets
from consumers.settings import Deployment
from stream_learner.checkpoints.position import Position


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
    for name in (deployment.events, *deployment.label_topics, deployment.predictions) if needed else ():
        if (kept := cluster.retention_seconds(name)) < needed:
            raise ServiceError(
                f"the topic {name!r} keeps records for {kept:,.0f} seconds, so they could be deleted while they wait "
                f"for labels; raise its retention.ms to at least {needed * 1000:.0f}, or shorten label.wait"
            )
    return input_topics(cluster, deployment)


def offsets_of(position: Position) -> Offsets:
    return {(topic, index): offset for topic, found in position.offsets.items() for index, offset in found.items()}


def position_at(
    offsets: Offsets, topics: dict[str, Topic], label_floor: float | None, before: Position | None
) -> Position:
    """`before` is an earlier position under the same configuration. Without one, the configuration starts here."""
    by_topic = {
        name: {index: offsets[name, index] for _, index in topic.partitions if (name, index) in offsets}
        for name, topic in topics.items()
    }
    topic_ids = {name: topic.id for name, topic in topics.items()}
    return Position(by_topic, topic_ids, before.configured_at if before else by_topic, label_floor)


def replaced_topics(position: Position, topics: dict[str, Topic]) -> list[str]:
    """The topics of a position that are not the ones read now: deleted, created again, or no longer configured."""
    return [name for name, known in position.topic_ids.items() if name not in topics or topics[name].id != known]


def valid_offsets(position: Position, topics: dict[str, Topic]) -> Offsets:
    replaced = replaced_topics(position, topics)
    return {partition: offset for partition, offset in offsets_of(position).items() if partition[0] not in replaced}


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
