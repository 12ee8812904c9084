"""The evaluator: judges predictions as they were served, by their own labels or those of the label topic.

AUC cannot be averaged over partitions, so every evaluator reads them all. Its group's offsets mark
where the window begins, not how far it has read, so that a restart fills the same window again.
"""

import math
from collections import deque
from contextlib import ExitStack
from itertools import compress
from typing import Any, NamedTuple

import msgspec
import numpy as np

from consumers.admin import serving
from consumers.errors import OffsetGone
from consumers.evaluator.promotion import ChallengerTest
from consumers.feeds.joining import open_feed
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Offsets
from consumers.monitoring.metrics import add_counts
from consumers.monitoring.quality import RollingQuality, RollingShare
from consumers.runtime.role import Every, Role
from consumers.topics import positions, setup
from stream_learner.core.errors import StreamLearnerError, Unavailable
from stream_learner.core.jit import Array
from stream_learner.join.decoder import JoinDecoder
from stream_learner.pipeline.predictions import Output
from stream_learner.pipeline.records import Record
from stream_learner.store.redis_store import RedisStore

_decode = msgspec.json.Decoder(Record).decode


def decode_records(values: list[bytes | None]) -> list[Record | None]:
    """Decode predictions, with None for any other value, since anyone can write to a topic."""
    records: list[Record | None] = []
    remaining: Any = iter(values)
    while True:  # `map` is quicker than a loop, and goes on after the value that failed
        try:
            records.extend(map(_decode, remaining))
        except (msgspec.DecodeError, RecursionError, UnicodeError, TypeError):
            records.append(None)
        else:
            return records


class _Bookmark(NamedTuple):
    """A point from which the evaluator can read on."""

    offsets: Offsets
    label_floor: float | None


class Evaluator(Role):
    """The role that measures served predictions, and promotes a challenger that does better."""

    name = "evaluator"

    def prepare(self) -> None:
        self._labels = self.config.task.labels()
        self._sources = tuple(f"{topic}/" for topic in self.deployment.inputs)
        self._bookmark: _Bookmark | None = None
        self._topic_ids: list[str] = []
        self._bookmarks: deque[tuple[int, _Bookmark]] = deque()  # each with the count of events judged by then
        service, self._contenders = self.config.service, self.config.contenders
        self._test = ChallengerTest(self._contenders, service.promotion, service.window) if service.promotion else None
        self._quality = RollingQuality(self.config, self.metrics, self.name, "served")
        self._left_out = RollingShare(service.window)

    def work(self, cluster: Cluster, stack: ExitStack) -> None:
        setup.prepare_topics(cluster, self.deployment)
        offsets, floor = self._bookmark or cluster.committed(self.deployment.named(self.name))
        decoder = JoinDecoder("id", "time", may_be_seconds=False)
        feed = open_feed(self, cluster, stack, self._clamped(cluster, offsets), floor, decoder)
        refresh_due, store = Every(1), stack.enter_context(self.deployment.store())  # it connects when used
        while self.proceed():
            try:
                self._judge(*feed.poll())
            except OffsetGone:
                raise Unavailable("records were deleted before they were judged") from None
            self._bookmark = _Bookmark(feed.offsets, feed.label_floor)
            if refresh_due():
                feed.add_partitions(cluster, self._clamped(cluster, feed.offsets) | feed.offsets)
                feed.refresh(cluster)
                self.metrics.lag_events.labels(self.name).set(feed.lag)
                self._commit_window_start(cluster, self._bookmark)
                if self._test and self._test.has_leader:
                    self._promote(self._test, store)

    def _promote(self, test: ChallengerTest, store: RedisStore) -> None:
        try:
            if winner := test.winner(store.overrides.read()):
                test.start_over()  # a rollback may have taken from the winner what it won with
                serving.promote(self.deployment, winner)
                self.metrics.annotate_change(self.name, f"promoted {winner} for its lower served loss")
        except StreamLearnerError as error:
            self.log.warning("cannot see to promotions: %s", error)

    def _clamped(self, cluster: Cluster, offsets: Offsets) -> Offsets:
        """Return an offset for each partition, moved to the nearest that Kafka still has."""
        topics = cluster.topics([self.deployment.predictions, *self.deployment.label_topics])
        known, self._topic_ids = self._topic_ids, sorted(topic.id for topic in topics.values())
        if known not in ([], self._topic_ids):
            self._bookmark = None
            self._bookmarks.clear()
            self._quality.clear()
            raise Unavailable("a topic was deleted or created again")
        return positions.clamped(cluster, self.deployment, positions.with_unread_partitions(cluster, offsets, topics))

    def _commit_window_start(self, cluster: Cluster, bookmark: _Bookmark) -> None:
        """Commit the offsets at which the window begins, so that a restart fills the same window again."""
        size = self.config.service.window
        counted = min(self._quality.window(model).added for model in self.config.models)
        if not self._bookmarks or counted >= self._bookmarks[-1][0] + size / 20:
            self._bookmarks.append((counted, bookmark))
        start = None
        while self._bookmarks[0][0] <= counted - size:
            start = self._bookmarks.popleft()[1]
        if start:
            floor = None if start.label_floor is None else math.ceil(start.label_floor)
            cluster.commit(self.deployment.named(self.name), start.offsets, floor)

    def _judge(self, values: list[bytes | None], labels: list[Any] | None) -> None:
        """Count a batch of predictions by their outcomes, and judge the honest ones."""
        if not values:
            return
        decoded = decode_records(values)
        is_own = [bool(record and self._is_own(record)) for record in decoded]
        # A prediction is honest if a trained model made it before learning its event.
        is_honest = [bool(own and r and r.version and not r.seen) for own, r in zip(is_own, decoded, strict=True)]
        records, honest = (list(filter(None, compress(decoded, kept))) for kept in (is_own, is_honest))
        if labels is None:
            missing = self.config.inline_missing
            labels = [missing if record.label is msgspec.UNSET else record.label for record in honest]
        else:
            labels = list(compress(labels, is_honest))
        self._labels.read(_scored_classes(honest), add_classes=True)  # an answer may name one that no label has
        targets = self._labels.read(labels, add_classes=True).values
        counted = int(np.isfinite(targets).sum()) if self.config.label else len(honest)
        untrained = sum(not record.version for record in records)
        unreadable = len(values) - sum(map(bool, decoded))
        outcomes = {
            "counted": counted,
            "unlabelled": len(honest) - counted,
            "untrained": untrained,
            "seen": len(records) - len(honest) - untrained,
            "foreign": len(values) - len(records) - unreadable,
            "unreadable": unreadable,
        }
        add_counts(self.metrics.events, self.name, outcomes)
        self._left_out.add(~np.array(list(compress(is_honest, is_own)), np.bool_))
        if self._left_out.value is not None:
            self.metrics.served_left_out_ratio.labels(self.name).set(self._left_out.value)
        self._judge_models(honest, targets)

    def _judge_models(self, honest: list[Record], targets: Array) -> None:
        """Add each model's answers to its window, and the events that all contenders answered to the test."""
        outputs = {}
        for model in self.config.models:
            answers = [record if record.model == model else (record.others or {}).get(model) for record in honest]
            if not (task := self.config.task_of(model)).is_supervised:
                answers = [None if answer is None or answer.seen else answer for answer in answers]
            output = outputs[model] = Output(task, task.rows_of(answers, self._labels.names))
            rows = output.judged(targets, is_left_out=~np.isfinite(output.rows.sum(axis=1)))
            self._quality.window(model).add(rows)
            self._quality.watch_loss(model, rows)
        if self._test:
            entered = [outputs[model] for model in self._contenders]
            by_all = np.isfinite(np.hstack([output.rows for output in entered]).sum(axis=1))
            self._test.add(np.column_stack([o.task.losses(o.judged(targets, ~by_all)) for o in entered]))

    def _is_own(self, record: Record) -> bool:
        """Say whether a prediction is this pipeline's. Another may write to the same topic."""
        has_own_source = not record.source or record.source.startswith(self._sources)
        return has_own_source and (record.pipeline or self.config.name) == self.config.name


def _scored_classes(records: list[Record]) -> list[str]:
    """List the classes that were scored. All models of a version score the same, so one record of each will do."""
    by_version = {record.version: record for record in records}.values()
    answers: list[Any] = [answer for record in by_version for answer in (record, *(record.others or {}).values())]
    return [name for answer in answers for name in answer.scores or ()]
