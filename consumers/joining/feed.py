"""A feed that hands out each partition's events in order, each once its label is known or its wait is over."""

import math
import time
from collections import Counter
from contextlib import ExitStack
from typing import Any

import numpy as np

from consumers.feeds import BATCH, Feed, Ready
from consumers.joining.events import WaitingEvents
from consumers.joining.labels import LabelReader
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Offsets
from consumers.role import Role
from stream_learner.config import Label
from stream_learner.join.stamps import Stamper
from stream_learner.join.table import EVENT_OUTCOMES, LABELLED, MISSING, Joined, LabelTable

_IDLE_SECONDS = 0.01
# How far behind the oldest waiting event labels are kept, for events that come out of order.
_LOOK_BACK_MS, _SHORT_LOOK_BACK_MS, _MANY_LABELS = 3_600_000, 300_000, 1_000_000
_OVERDUE_SECONDS = 60


class JoinedFeed(Feed):
    def __init__(
        self, role: Role, stack: ExitStack, offsets: Offsets, floor: float | None, label: Label, stamper: Stamper
    ) -> None:
        super().__init__(role, stack, offsets)
        self._label, self._wait, self.label_floor = label, (label.wait or 0) * 1000, floor
        self._table = LabelTable(label, -math.inf if floor is None else floor)
        self._events = WaitingEvents(self._consumer, stamper, role.deployment.retries)
        self._labels = LabelReader(self._open(), label, role.config.id, self._table)
        self._is_resumed = floor is not None
        self._label_counts: Counter[str] = Counter()

    def start(self, cluster: Cluster) -> None:
        of_labels = {
            partition: offset for partition, offset in self.offsets.items() if partition[0] == self._label.topic
        }
        retention = cluster.retention_seconds(str(self._label.topic)) * 1000
        self._look_back = min(_LOOK_BACK_MS, max(retention - self._wait - self._label.early * 1000, 0) / 2)
        self._labels.assign(of_labels, cluster.oldest(of_labels), time.time() * 1000 - retention)
        self._events.assign(
            {partition: offset for partition, offset in self.offsets.items() if partition not in of_labels}
        )
        self.survey(cluster)

    def poll(self) -> Ready:
        has_read = self._events.read()
        ready = self._release()
        if (oldest := self._events.oldest) is not None and len(ready.values) < BATCH:
            if self._table.floor == -math.inf or self._is_resumed:
                self._forget(oldest)
            waiting = self._events.next_in_line
            has_read |= self._labels.read_towards((oldest if waiting is None else waiting) + self._wait)
        if not (has_read or ready.values):
            time.sleep(_IDLE_SECONDS)
        self.offsets = self.offsets | {partition: queue.offset for partition, queue in self._events.queues.items()}
        return ready

    def _release(self) -> Ready:
        values: list[bytes | None] = []
        labels: list[Any] = []
        clock = self._labels.clock
        for queue in self._events.queues.values():
            if queue.chunks:
                chunk = queue.chunks[0]
                joined = self._table.join(
                    chunk.keys[chunk.done :], chunk.times[chunk.done :], clock, self._labels.settled
                )
                if joined.labels:
                    values += chunk.values[chunk.done : chunk.done + len(joined.labels)]
                    labels += joined.labels
                    queue.advance(len(joined.labels))
                    self._count(joined)
        return Ready(values, labels)

    def _forget(self, oldest: float) -> None:
        if self._is_resumed:
            self._table.uncounted_until, self._is_resumed = oldest + self._wait, False
        look_back = min(self._look_back, _SHORT_LOOK_BACK_MS if self._table.size > _MANY_LABELS else math.inf)
        self._table.forget_before(oldest - self._label.early * 1000 - look_back)

    def survey(self, cluster: Cluster) -> None:
        ends = cluster.ends(self.offsets)
        for partition, queue in self._events.queues.items():
            queue.end = ends[partition]
        self._labels.survey({partition: ends[partition] for partition in self._labels.partitions}, self._events.oldest)
        if (oldest := self._events.oldest) is not None:
            self._forget(oldest)
        if (floor := self._table.floor) > -math.inf:
            self.label_floor = floor
            self.offsets = self.offsets | {
                p: progress.offset_for(floor) for p, progress in self._labels.partitions.items()
            }
        self._role.metrics.set("lag_events", sum(max(ends[p] - self.offsets[p], 0) for p in self._events.queues))
        self._report()

    def _count(self, joined: Joined) -> None:
        metrics = self._role.metrics
        for outcome, count in zip(
            EVENT_OUTCOMES, np.bincount(joined.outcomes, minlength=len(EVENT_OUTCOMES)), strict=True
        ):
            metrics.count("joined_events", count, outcome)
        metrics.note_share("label_coverage_ratio", joined.outcomes[joined.outcomes <= MISSING] == LABELLED)
        metrics.observe("label_delay_seconds", joined.delays[joined.outcomes == LABELLED])

    def _report(self) -> None:
        metrics, now, progress = self._role.metrics, time.time(), self._labels.partitions.values()
        counts = self._table.take_counts()
        for outcome, count in counts.items():
            metrics.count("labels", count, outcome)
        self._label_counts.update(counts)
        waiting, idle = self._events.next_in_line, sum(partition.is_idle for partition in progress)
        is_starved = waiting is not None and any(
            p.surveys_at_end and not p.is_idle and p.time < waiting + self._wait + self._label.grace * 1000
            for p in progress
        )
        behind = max(now - (waiting + self._wait) / 1000 - self._label.grace, 0) if waiting else 0
        overdue = behind if is_starved else 0
        metrics.set("join_lag_seconds", behind)
        metrics.set("labels_waiting", self._table.size)
        metrics.set("label_partitions_idle", idle)
        metrics.set("labels_overdue_seconds", overdue)
        if self._labels.newest > -math.inf:
            metrics.set("label_age_seconds", self._labels.newest / 1000)
        refused = self._label_counts["unreadable"] + self._label_counts["bad_time"]
        problems = {
            f"learning is paused: {self._label.topic}, or one of its partitions, has no newer labels": overdue
            > _OVERDUE_SECONDS,
            f"{idle} partitions of {self._label.topic} are silent, and are no longer waited for": idle,
            f"{refused:,} labels lacked a usable id, time or {self._label.field!r}": refused > self._table.added,
            "no recent event has met a label; do the ids match?": metrics.value("label_coverage_ratio", self._role.name)
            == 0,
        }
        self.warnings = [problem for problem, applies in problems.items() if applies]
