"""Finding and creating a pipeline's topics, and checking their settings."""

from typing import NamedTuple, Self

from consumers.errors import ServiceError
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Topics
from consumers.topics.deployment import Deployment


class OutputTopic(NamedTuple):
    """What a topic asks of the records that are written to it."""

    name: str
    record_bytes: int
    needs_keys: bool

    @classmethod
    def of(cls, cluster: Cluster, name: str) -> Self:
        return cls(name, cluster.record_bytes(name), cluster.may_be_compacted(name))

    def keys(self, keys: list[bytes | None], sources: list[str]) -> list[bytes | None]:
        """Return the keys to write. A compacted topic refuses a record without one, so there its source stands in."""
        if not self.needs_keys:
            return keys
        return [source.encode() if key is None else key for key, source in zip(keys, sources, strict=True)]


def input_topics(cluster: Cluster, deployment: Deployment) -> Topics:
    """Return the topics of events, of retries and of labels, or raise if one that users provide is absent."""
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
    """Create the topics of events and of labels where they are absent."""
    _create_missing(cluster, deployment, dict.fromkeys([deployment.events, *deployment.label_topics], partitions))


def prepare_topics(cluster: Cluster, deployment: Deployment) -> Topics:
    """Create the pipeline's own topics where they are absent, and return its input topics."""
    partitions = len(input_topics(cluster, deployment)[deployment.events].partitions)
    own = {deployment.predictions: partitions, deployment.dead_letters: 1, deployment.retries: 1}
    _create_missing(cluster, deployment, own)
    needed = deployment.least_retention_seconds
    for name in _waiting_topics(deployment):
        if (kept := cluster.retention_seconds(name)) < needed:
            raise ServiceError(
                f"the topic {name!r} keeps records for {kept:,.0f} seconds, so they could be deleted while they wait "
                f"for labels; raise its retention.ms to at least {needed * 1000:.0f}, or shorten label.wait"
            )
    return input_topics(cluster, deployment)


def retention_warnings(cluster: Cluster, deployment: Deployment) -> list[str]:
    """Warn of the topics whose retention cannot be read, and so cannot be checked by `prepare_topics`."""
    needed = deployment.least_retention_seconds
    hidden = [name for name in _waiting_topics(deployment) if not cluster.shows_settings(name)]
    warning = (
        f"cannot read the retention of {', '.join(hidden)}, so records could be deleted while they wait for labels; "
        f"grant the ACL DescribeConfigs, or see for yourself that retention.ms is at least {needed * 1000:.0f}"
    )
    return [warning] if hidden else []


def _create_missing(cluster: Cluster, deployment: Deployment, partition_counts: dict[str, int]) -> None:
    """Create topics, which get the broker's default retention unless their records wait for labels."""
    retention = max(2 * deployment.least_retention_seconds, 7 * 86_400) if deployment.label_topics else None
    cluster.create_missing(partition_counts, retention)


def _waiting_topics(deployment: Deployment) -> list[str]:
    """List the topics whose records wait in Kafka for late labels."""
    return [deployment.events, *deployment.label_topics, deployment.predictions] if deployment.label_topics else []
