"""How a pipeline is doing, as Redis and Kafka tell it."""

import time
from typing import Any

from consumers.topics import identity, positions, setup
from consumers.topics.deployment import Deployment
from stream_learner.checkpoints.position import Position


def status(deployment: Deployment) -> dict[str, Any]:
    """Return what `stream-learner status` shows."""
    with deployment.store() as store, deployment.cluster() as cluster:
        mirrored, _ = positions.read_mirror(cluster, deployment)
        head, overrides = store.head(), store.overrides.read()
        position = head.position if head else Position()
        topics = identity.recognise(cluster, deployment, position, setup.input_topics(cluster, deployment))
        warnings = [*store.heartbeats.warnings(), *setup.retention_warnings(cluster, deployment)]
        if mirrored and not head:
            warnings.append("Redis has lost this pipeline's model; use `stream-learner push` or `reset`")
        if source := identity.other_source(position, deployment, topics):
            warnings.append(f"the stored model learned from {source}; use another name, or `stream-learner resume`")
        else:
            for name in identity.replaced_topics(position, topics):
                warnings.append(f"the topic {name!r} is not the one that was learned from; use `stream-learner resume`")
        learned, scored = positions.valid_offsets(position, topics), cluster.committed(deployment.named("scorer"))[0]
        topics = {name: topic for name, topic in topics.items() if name in deployment.inputs}
        models = deployment.config.models
        return {
            "name": deployment.config.name,
            "version": head.version if head else 0,
            "pinned": overrides.pin.version if overrides.pin else None,
            "answering": overrides.promoted if overrides.promoted in models else next(iter(models)),
            "events_learned": head.events_learned if head else 0,
            "checkpoint_age_seconds": time.time() - head.committed_at if head else None,
            "trainer_active": store.heartbeats.has_trainer(),
            "lag": cluster.lag(positions.with_unread_partitions(cluster, learned, topics)),
            "scorer_lag": cluster.lag(positions.with_unread_partitions(cluster, scored, topics)),
            "warnings": list(dict.fromkeys(warnings)),
        }
