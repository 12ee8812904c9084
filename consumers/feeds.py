"""Where the trainer and the evaluator get their records: straight from Kafka, or joined to a label topic."""

import time
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

from consumers.kafka import open_consumer
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Consumer, Offsets, Records
from consumers.role import POLL_SECONDS, Role

BATCH = 4096
SCORE_ONLY = ("stream-learner.learn", b"no")  # a header on a replayed dead letter
_GATHER_SECONDS = 0.02  # after a small batch: handling a trickle record by record costs far more


class Ready(NamedTuple):
    values: list[bytes | None]
    labels: list[Any] | None  # None where the records carry their own


def without_score_only(records: Records) -> Records:
    return records.only(at for at, headers in enumerate(records.column("headers")) if SCORE_ONLY not in (headers or ()))


class Feed:
    """Reads from `offsets`, which always point just past what `poll` has handed out."""

    def __init__(self, role: Role, stack: ExitStack, offsets: Offsets) -> None:
        self._role, self._stack = role, stack
        self.offsets = offsets
        self.label_floor: float | None = None
        self.warnings: list[str] = []
        self._consumer = self._open()
        self._was_small = False

    def start(self, cluster: Cluster) -> None:
        self._consumer.assign(self.offsets)

    def poll(self) -> Ready:
        if self._was_small:
            time.sleep(_GATHER_SECONDS)
        polled = self._consumer.poll(BATCH, POLL_SECONDS)
        records, retries = polled.records, self._role.deployment.retries
        if any(place[0] == retries and offset != self.offsets[place] for place, offset in polled.offsets.items()):
            records = without_score_only(records)
        self.offsets = self.offsets | polled.offsets
        self._was_small = 0 < len(records.messages) < BATCH // 8
        return Ready(records.column("value"), None)

    def survey(self, cluster: Cluster) -> None:
        """Call about once a second."""
        self._role.metrics.set("lag_events", cluster.lag(self.offsets))

    def add_partitions(self, cluster: Cluster, offsets: Offsets) -> None:
        """`offsets` are the present ones, and those of any partitions that have been added."""
        if added := offsets.keys() - self.offsets.keys():
            self._role.log.info("reading %d added partitions too", len(added))
            self.offsets = offsets
            self.start(cluster)

    def _open(self) -> Consumer:
        group = self._role.deployment.named(self._role.name)
        return self._stack.enter_context(closing(open_consumer(self._role.config.kafka, group)))
