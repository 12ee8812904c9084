"""The label join over Kafka. Events wait in their topic, and labels are read ahead into a table."""

from contextlib import ExitStack

from consumers.feeds.feed import Feed
from consumers.feeds.joining.feed import JoinedFeed
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Offsets
from consumers.runtime.role import Role
from stream_learner.join.decoder import JoinDecoder


def open_feed(
    role: Role, cluster: Cluster, stack: ExitStack, offsets: Offsets, floor: float | None, decoder: JoinDecoder
) -> Feed:
    """Start a feed at `offsets`, which include any label topic's. A join reads the other topics with `decoder`."""
    if role.config.label and role.deployment.label_topics:
        feed: Feed = JoinedFeed(role, stack, offsets, floor, role.config.label, decoder)
    else:
        feed = Feed(role, stack, offsets)
    feed.start(cluster)
    return feed
