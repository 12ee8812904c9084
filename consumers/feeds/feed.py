"""Where the trainer and the evaluator get their records: straight from Kafka, or joined to a label topic."""

import math
import time
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np

from consumers.feeds.queues import BATCH, Queues, Tolerance, interleave
from consumers.kafka import open_consumer
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Consumer, Offsets, Partition, Records
from consumers.runtime.role import POLL_SECONDS, Role
from consumers.topics.dead_letters import CLUSTER_ONLY
from stream_learner.checkpoints.position import Fingerprint
from stream_learner.core.jit import Array

_GATHER_SECONDS = 0.02  # after a small batch: handling a trickle record by record costs far more


class FeedBatch(NamedTuple):
    """Some records' values, and the labels that a join found for them."""

    values: list[bytes | None]
    labels: list[Any] | None  # None where the records carry their own


class Feed:
    """Hands out records in about time order. `offsets` always point just past what `poll` has handed out."""

    def __init__(self, role: Role, stack: ExitStack, offsets: Offsets, is_for_clusterings: bool = False) -> None:
        self._role, self._stack = role, stack
        self.offsets = offsets
        self.label_floor: float | None = None  # the labels before this time are no longer needed
        self.lag = 0  # as of the last refresh
        self.warnings: list[str] = []
        self._consumers: list[Consumer] = []
        self._queues = Queues(self._open(), role.deployment.retries, self._keys_and_times, self._tolerance())
        if is_for_clusterings:
            self._queues.skipped_headers.remove(CLUSTER_ONLY)
        self._was_small = False

    def start(self, cluster: Cluster) -> None:
        """Begin to read at `offsets`."""
        self._queues.assign(self.offsets)
        self._queues.refresh(cluster.ends(self.offsets))

    def poll(self, wait: bool = True) -> FeedBatch:
        """Hand out the next batch, which may be empty. Unless `wait` is set, this neither sleeps nor blocks."""
        may_wait = wait and (self._queues.is_starved or not any(self._queues.values()))
        if may_wait and self._was_small:
            time.sleep(_GATHER_SECONDS)
        polled = self._queues.fetch(POLL_SECONDS if may_wait else 0)
        values = self._queues.pass_through(polled) if polled else None
        if values is None:
            if polled:
                self._queues.push(polled)
            sort_times = self._queues.next_in_order()
            taken = [self._queues[partition].take(len(found)) for partition, found in sort_times.items()]
            (values,) = interleave(list(sort_times.values()), taken)
        self.offsets = self.offsets | self._queues.offsets
        self._was_small = 0 < len(values) < BATCH // 8 and not any(self._queues.values())
        return FeedBatch(values, None)

    @property
    def fingerprints(self) -> dict[Partition, Fingerprint]:
        return {partition: found for consumer in self._consumers for partition, found in consumer.fingerprints.items()}

    def refresh(self, cluster: Cluster) -> None:
        """Look up where the partitions end, and update `lag`. Call this about once a second."""
        self.lag = self._queues.refresh(cluster.ends(self.offsets))

    def add_partitions(self, cluster: Cluster, offsets: Offsets) -> None:
        """Read any added partitions too, given the present `offsets` and theirs."""
        if added := offsets.keys() - self.offsets.keys():
            self._role.log.info("reading %d added partitions too", len(added))
            self.offsets = offsets
            self.start(cluster)

    def _keys_and_times(self, records: Records, values: list[bytes | None], is_replayed: bool) -> tuple[Array, Array]:
        """Return the keys and the times of records. Only a join needs keys."""
        return np.zeros(len(values), np.uint64), records.timestamps()

    def _tolerance(self) -> Tolerance:
        return Tolerance(ahead_ms=5000, behind_ms=math.inf)  # a record that is behind holds nothing back

    def _open(self) -> Consumer:
        """Open a consumer that is closed with the feed, and whose records give its fingerprints."""
        self._consumers.append(self._stack.enter_context(closing(self._connect())))
        return self._consumers[-1]

    def _connect(self) -> Consumer:
        return open_consumer(self._role.config.kafka, self._role.deployment.named(self._role.name))
