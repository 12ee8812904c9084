"""What a scorer can tell of its consumer group: its lag, how far the others are, and whether it is kept waiting."""

import time

from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Offsets, Partition, Topics
from consumers.topics import positions
from consumers.topics.deployment import Deployment
from stream_learner.core.errors import Unavailable

_LEAST_JOIN_SECONDS = 30


class ScorerGroup:
    """One scorer's view of its consumer group."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._stall_seconds = 3 * deployment.config.service.failover_seconds
        self._moved_at = self._was_member_at = time.monotonic()
        self.others: Offsets = {}  # in the partitions that this scorer does not hold
        self.lag = 0
        self.is_stalled = False

    def refresh(self, cluster: Cluster, topics: Topics, held: list[Partition] | None, done: Offsets) -> None:
        """Update the lag. A scorer that holds no events gives the whole group's: its own is 0 even if nobody scores."""
        self._require_membership(held)
        before, own = self.others, set(held or ())
        is_alone = own.issuperset(partition for topic in topics.values() for partition in topic.partitions)
        committed = {} if is_alone else cluster.committed(self._deployment.named("scorer"))[0]
        offsets = positions.with_unread_partitions(cluster, committed | done, topics)
        self.others = {partition: offset for partition, offset in offsets.items() if partition not in own}
        has_events = any(topic == self._deployment.events for topic, _ in own)
        self.lag = cluster.lag({partition: offsets[partition] for partition in own} if has_events else offsets)
        if has_events or not self.lag or self.others != before:
            self._moved_at = time.monotonic()
        self.is_stalled = time.monotonic() - self._moved_at > self._stall_seconds

    def _require_membership(self, held: list[Partition] | None) -> None:
        """Start over if joining takes too long. A client waits minutes for the answer, while a new one asks again."""
        if held is not None:
            self._was_member_at = time.monotonic()
        elif (waited := time.monotonic() - self._was_member_at) > max(self._stall_seconds, _LEAST_JOIN_SECONDS):
            raise Unavailable(f"the scorers' group has not let this one join for {waited:.0f} seconds")

    def waiting_for(self, held: list[Partition] | None) -> str | None:
        if held is None:
            return "its partitions"
        return "the other scorers, which hold the partitions and score nothing" if self.is_stalled else None
