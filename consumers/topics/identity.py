"""Whether the model in Redis is this pipeline's: made for its configuration, and learned from its topics.

A topic counts as one that a position has read if the position's id for it is among its `ids`. So ask
`replaced_topics` only about topics that `recognise` has returned for that position.
"""

import hashlib
import json

from msgspec.structs import replace

from consumers.errors import ServiceError
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import NO_TOPIC_IDS, Topic, Topics
from consumers.topics.deployment import Deployment
from consumers.topics.reading import read_at
from stream_learner.checkpoints.position import Position
from stream_learner.core.errors import Unavailable
from stream_learner.pipeline.config import ModelConfig
from stream_learner.pipeline.migration import binding_part, differences
from stream_learner.store.blobs import Loaded

_FORMER_CONFIGS = 20


def _digest(config: ModelConfig) -> str:
    return hashlib.sha256(json.dumps(binding_part(config)).encode()).hexdigest()[:16]


def former_configs(replaced: Loaded, configured: ModelConfig) -> list[str]:
    """Return the digests of outdated configurations, once a command has replaced a model with one of `configured`."""
    known = dict.fromkeys([*replaced.header.position.former_configs, _digest(replaced.pipeline.config)])
    return [digest for digest in known if digest != _digest(configured)][-_FORMER_CONFIGS:]


def require_same_model(stored: ModelConfig, configured: ModelConfig, position: Position | None = None) -> None:
    """Raise unless the configuration fits the stored model, whose `position` tells an outdated file from a new one."""
    if not (changes := "; ".join(differences(stored, configured))):
        return
    if position and _digest(configured) in position.former_configs:
        raise ServiceError(
            "this configuration is outdated: the stored model has moved on from it to a newer one "
            f"({'; '.join(differences(configured, stored))}). Start this process with the newer file"
        )
    raise ServiceError(
        f"the configuration no longer fits the stored model: {changes}. If this is the pipeline's newest file, "
        "`stream-learner migrate CONFIG` keeps what was learned, and `stream-learner reset CONFIG` starts afresh"
    )


def recognise(cluster: Cluster, deployment: Deployment, position: Position, topics: Topics) -> Topics:
    """Return the topics, each with the ids under which it held the records that `position` has read.

    A broker upgrade gives a topic its first id, and a mirror on another cluster has an id of its own.
    """
    same = {
        name: topic
        for name, topic in topics.items()
        if name in position.topic_ids
        and (position.topic_ids[name] in topic.ids or _holds_what_was_read(cluster, deployment, position, name, topic))
    }
    return topics | assume_same(position, same)


def assume_same(position: Position, topics: Topics) -> Topics:
    """Return the topics, marked as those that `position` has read, without any check."""
    found = dict(topics)
    for name in topics.keys() & position.topic_ids.keys():
        former = topics[name].former_ids.union([position.topic_ids[name]], position.former_ids.get(name, ()))
        found[name] = topics[name]._replace(former_ids=former - {topics[name].id})
    return found


def _holds_what_was_read(cluster: Cluster, deployment: Deployment, position: Position, name: str, topic: Topic) -> bool:
    ends = cluster.ends(topic.partitions)
    read = [*position.offsets.get(name, {}).items(), *position.clustering_offsets.get(name, {}).items()]
    if any(offset > ends.get((name, index), 0) for index, offset in read):
        return False
    expected = {(name, index): fingerprint for index, fingerprint in position.fingerprints.get(name, {}).items()}
    records = read_at(deployment, cluster, {partition: found.offset for partition, found in expected.items()})
    if records:
        return all(record.fingerprint(0) == expected[partition] for partition, record in records.items())
    has_read_nothing = not any(offset for _, offset in read)
    return has_read_nothing or position.topic_ids[name] in NO_TOPIC_IDS or topic.id in NO_TOPIC_IDS


def refresh_topics(cluster: Cluster, topics: Topics) -> Topics:
    """Return the topics with any added partitions. Make the role start over if one has gone, or has another id."""
    now = cluster.topics(topics)
    for name, topic in topics.items():
        if name not in now or now[name].id != topic.id:
            raise Unavailable(f"the topic {name!r} was deleted, or has another id")
    return {name: topic._replace(partitions=now[name].partitions) for name, topic in topics.items()}


def replaced_topics(position: Position, topics: Topics) -> list[str]:
    """List the topics of a position that are not those read now: deleted, created again, or no longer configured."""
    return [name for name, known in position.topic_ids.items() if name not in topics or known not in topics[name].ids]


def other_source(position: Position, deployment: Deployment, topics: Topics | None = None) -> str | None:
    """Say what the model learned from, if not from this pipeline's input. Without `topics`, only names are compared."""
    if unread := position.topic_ids.keys() - {*deployment.inputs, *deployment.label_topics}:
        return f"the topic {min(unread)!r}, which this configuration does not read"
    if topics and deployment.events in replaced_topics(position, topics):
        # Users may create an events topic again. Where the pipeline's own retries topic differs too, the cluster does.
        retries = topics.get(deployment.retries)
        if retries is None or position.topic_ids.get(deployment.retries, retries.id) != retries.id:
            return f"other topics of the same names, not those at {deployment.config.kafka.brokers}"
    return None


def require_own_model(position: Position, deployment: Deployment, topics: Topics | None = None) -> None:
    if source := other_source(position, deployment, topics):
        raise ServiceError(
            f"the model that Redis holds for {deployment.config.name!r} learned from {source}. If this is another "
            "pipeline, give it a name of its own. If this one's input has moved, stop its trainers, and "
            "`stream-learner resume CONFIG` keeps the model and reads the new topic from its start, or with "
            "--same-records from where it stood"
        )


def without_label_topic(position: Position, deployment: Deployment) -> Position:
    """Drop the label topic's id, since a scorer may serve a model of its events wherever the labels came from."""
    if deployment.events not in position.topic_ids:
        return position
    ids = {name: topic_id for name, topic_id in position.topic_ids.items() if name in deployment.inputs}
    return replace(position, topic_ids=ids)
