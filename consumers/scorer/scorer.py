"""The scorer: poll, predict, and write predictions, dead letters and offsets in one Kafka transaction.

No transaction is open during a poll, so a rebalance finds nothing half done. After a crash the broker
aborts the open transaction, and its events are read again.
"""

import time
import uuid
from contextlib import ExitStack, closing
from itertools import compress, groupby

import msgspec
import numpy as np

from consumers.kafka import open_consumer, open_producer
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import RECORD_OVERHEAD, Consumer, Offsets, Partition, Producer, Records
from consumers.runtime.role import POLL_SECONDS, Every, Role
from consumers.scorer.group import ScorerGroup
from consumers.scorer.traffic import Traffic
from consumers.topics import dead_letters, identity
from consumers.topics import positions as places
from consumers.topics.positions import OutputTopic
from consumers.topics.reading import recall
from stream_learner.checkpoints.position import Position
from stream_learner.core.errors import Unavailable
from stream_learner.core.jit import Array
from stream_learner.events.decoder import Decoded
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.pipeline.predictions import Predictions
from stream_learner.pipeline.records import Record
from stream_learner.store.follower import Follower, Served

_BATCH = 10_000
_encode = msgspec.json.Encoder().encode
Runs = list[tuple[Partition, int]]


class Scorer(Role):
    name = "scorer"

    _follower: Follower | None = None  # outlives connections, so that scoring goes on without Redis

    def prepare(self) -> None:
        super().prepare()
        self._transaction = self.deployment.named(f"scorer.{uuid.uuid4().hex}")
        self._traffic = Traffic(self.config, self.metrics)
        self._done: Offsets = {}
        self._serving: list[str] = []

    def run(self) -> None:
        try:
            super().run()
        finally:
            if self._follower:
                self._follower.close()

    def work(self, cluster: Cluster, stack: ExitStack) -> None:
        deployment, seconds = self.deployment, self.config.service.failover_seconds
        if self._follower and deployment.events not in cluster.topics([deployment.events]):
            raise Unavailable(f"the events topic {deployment.events!r} is gone")
        self._topics = places.prepare_topics(cluster, deployment)
        self._follower = follower = self._follower or self._first_model(cluster)
        if follower is None:
            return
        self._recognise(cluster, follower.stored_position)
        self._predictions = OutputTopic.of(cluster, deployment.predictions)
        self._dead_letters = OutputTopic.of(cluster, deployment.dead_letters)
        limits = [self._predictions.record_bytes, self._dead_letters.record_bytes]
        producer = stack.enter_context(closing(open_producer(self.config.kafka, limits, self._transaction, seconds)))
        consumer = open_consumer(self.config.kafka, deployment.named("scorer"), seconds, max(6 * seconds, 60))
        stack.enter_context(closing(consumer))
        consumer.subscribe(self._inputs)
        self.log.info("scoring with version %d", follower.version)
        self._score(cluster, consumer, producer, follower)

    @property
    def _inputs(self) -> identity.Topics:
        return {name: self._topics[name] for name in self.deployment.inputs}

    def _recognise(self, cluster: Cluster, stored: Position) -> None:
        """Stop if the stored model is another pipeline's."""
        of_events = identity.without_label_topic(stored, self.deployment)
        self._topics = identity.recognise(cluster, self.deployment, of_events, self._topics)
        identity.require_own_model(of_events, self.deployment, self._topics)
        self._recognised_ids = stored.topic_ids

    def _first_model(self, cluster: Cluster) -> Follower | None:
        with closing(self.deployment.store()) as store:
            if head := store.head():
                identity.require_own_model(
                    identity.without_label_topic(head.position, self.deployment), self.deployment
                )
        while True:
            # Kafka first: the trainer writes there second, so a new pipeline's first commit cannot look like a loss.
            mirrored, _ = places.witnessed(cluster, self.deployment)
            with ExitStack() as unless_kept:
                follower = unless_kept.enter_context(Follower(self.config, self._has_scored))
                self.connected()
                with follower.holding() as served:
                    if not served.is_pinned:
                        identity.require_same_model(served.pipeline.config, self.config, served.position)
                if follower.version or not mirrored:
                    unless_kept.pop_all()
                    return follower
            self.log.error("waiting for a model: Redis has lost it; use `stream-learner push` or `reset`")
            if not self.proceed("a model") or self.stopping.wait(0.5):
                return None

    def _has_scored(self, position: Position) -> bool:
        """Whether a model that has learned this far knows none of the events that are still to be scored."""
        learned = places.clustering_offsets_of(places.without_replaced_topics(position, self._topics))
        return all(offset >= learned.get(partition, 0) for partition, offset in self._done.items())

    def _score(self, cluster: Cluster, consumer: Consumer, producer: Producer, follower: Follower) -> None:
        self._done, self._group, started_at = {}, ScorerGroup(self.deployment), None
        topic_ids = {name: topic.id for name, topic in self._inputs.items()}
        survey_due, weighing_due = Every(1), Every(5)
        while self.proceed(self._group.waiting_for(consumer.assignment)):
            records, offsets, membership = consumer.poll(_BATCH, POLL_SECONDS)
            if consumer.started_at is not started_at:  # it may have lost records that it had remembered, or gained some
                started_at = consumer.started_at
                self._recent = recall(self.deployment, cluster, started_at)
            if moved := {place: offset for place, offset in offsets.items() if offset != self._done.get(place)}:
                self._check_topics(cluster)  # fetches go by name, so these events may be another topic's
                producer.begin()
                with follower.holding() as served:
                    self._check_model(cluster, follower)
                    self._note_changes(served)
                    predictions = self._answer(records, moved, producer, follower, served) if records.messages else None
                producer.commit(moved, membership, topic_ids)
                if predictions:
                    self._count(records, predictions, served)
            self._done = offsets
            if survey_due():
                self._survey(cluster, consumer, follower)
            if weighing_due():
                self._traffic.weigh_fields(follower)

    def _answer(
        self, records: Records, moved: Offsets, producer: Producer, follower: Follower, served: Served
    ) -> Predictions:
        position, events = places.without_replaced_topics(served.position, self._topics), records.column("value")
        learned = places.offsets_of(position)
        horizon = served.pipeline.horizon_for(max(self._missed(moved, learned), 2))
        batches = self._traffic.watched(served.pipeline.decoder, events)
        predictions = follower.predict(Decoded(batches), horizon, self.config.service.reasons)
        predictions.pipeline, is_resent = self.config.name, self._recent.resent(events, predictions)
        if predictions.rejections:
            self._reject(records, predictions, producer)
            records = records.only(predictions.accepted.tolist())
        if is_resent.any():  # the original of a replay was rejected, and taught nothing
            is_resent &= np.array(records.column("topic")) != self.deployment.retries
        self._resent = int(is_resent.sum())
        offsets, runs = records.column("offset"), _runs(records, moved)
        sources, is_seen = _sources(offsets, runs), _is_before(offsets, runs, learned) | is_resent
        answers = predictions.records(sources, is_seen, self._event_times(records, predictions))
        if position.clustering_offsets:
            _mark_clustered(answers, _is_before(offsets, runs, places.clustering_offsets_of(position)), served.pipeline)
        values = list(map(_encode, answers))
        keys = self._predictions.keys(self._fitting_keys(records.column("key"), values), sources)
        producer.send(self._predictions.name, values, keys)
        return predictions

    def _missed(self, moved: Offsets, learned: Offsets) -> int:
        """About how many events have been scored, in all partitions, that the model has not learned."""
        scored = self._group.others | self._done | moved
        return sum(max(offset - learned.get(partition, 0), 0) for partition, offset in scored.items())

    def _reject(self, records: Records, predictions: Predictions, producer: Producer) -> None:
        refused = {index: why for index, why in predictions.rejections.items() if why.reason != "tombstone"}
        letters, reasons = records.only(refused), list(refused.values())
        dead_letters.send(producer, self._dead_letters, letters, reasons)
        if reasons:
            source = letters.only([0]).sources()[0]
            self.log.warning("rejected %d, first %s (%s): %s", len(reasons), source, reasons[0].reason, reasons[0])

    def _event_times(self, records: Records, predictions: Predictions) -> Array | None:
        """For the evaluator's join. The timestamp of a replayed dead letter is not that of its event."""
        if not self.deployment.label_topics:
            return None
        if self.config.time_field:
            return predictions.times.clip(-1e18, 1e18)
        return np.where(
            [topic == self.deployment.retries for topic in records.column("topic")], np.nan, records.timestamps()
        )

    def _fitting_keys(self, keys: list[bytes | None], values: list[bytes]) -> list[bytes | None]:
        """A key so long that its prediction would be refused is left out."""
        room = self._predictions.record_bytes - RECORD_OVERHEAD - max(map(len, values), default=0)
        if max(map(len, filter(None, keys)), default=0) <= room:
            return keys
        return [key if key and len(key) <= room else None for key in keys]

    def _count(self, records: Records, predictions: Predictions, served: Served) -> None:
        self.metrics.count_events(predictions, served.pipeline.config, predicted=len(predictions.targets))
        self.metrics.count("resent_events", self._resent)
        self.metrics.observe("latency_seconds", time.time() - records.timestamps() / 1000)
        self._traffic.watch_scores(predictions, served.pipeline.events_learned)

    def _survey(self, cluster: Cluster, consumer: Consumer, follower: Follower) -> None:
        with follower.holding() as served:
            self._report(served)
            self._note_changes(served)
        self.metrics.set("model_source_up", follower.problem is None)
        self._check_topics(cluster)
        self._check_model(cluster, follower)
        self._group.survey(cluster, self._inputs, consumer.assignment, self._done)
        self.metrics.set("lag_events", self._group.lag)
        if self._group.is_stalled:
            self.log.warning("%d events are not being scored: waiting for %s", self._group.lag, self.waiting_for)

    def _report(self, served: Served) -> None:
        self.metrics.set_model(served.version, served.committed_at)
        self.metrics.set("model_pinned", served.is_pinned)
        self.metrics.set_only("model_answering", {served.pipeline.champion: 1})

    def _note_changes(self, served: Served) -> None:
        pin = f"pinned to version {served.version}" if served.is_pinned else "serving the newest version"
        serving = [pin, served.origin, f"{served.pipeline.champion} answers"]
        for before, now in zip(self._serving, serving, strict=False):
            if now and now != before:
                self.metrics.mark("change", now)
                self._traffic.model_changed()
        self._serving = serving

    def _check_topics(self, cluster: Cluster) -> None:
        self._topics |= identity.refreshed(cluster, self._inputs)

    def _check_model(self, cluster: Cluster, follower: Follower) -> None:
        if (stored := follower.stored_position).topic_ids != self._recognised_ids:
            self._recognise(cluster, stored)


def _runs(records: Records, moved: Offsets) -> Runs:
    """The stretches of records that come from one partition, each with its length."""
    if len(moved) == 1:
        return [(partition, len(records.messages)) for partition in moved]
    return [(partition, len(list(run))) for partition, run in groupby(records.partitions())]


def _sources(offsets: list[int], runs: Runs) -> list[str]:
    """As `Records.sources`, without asking each record for its topic and partition."""
    sources: list[str] = []
    for (topic, index), length in runs:
        prefix = f"{topic}/{index}/"
        sources += [f"{prefix}{offset}" for offset in offsets[len(sources) : len(sources) + length]]
    return sources


def _is_before(offsets: list[int], runs: Runs, learned: Offsets) -> Array:
    """Whether a model that has read up to `learned` has read each record."""
    ends = np.array([learned.get(partition, 0) for partition, _ in runs], np.int64)
    return np.array(offsets, np.int64) < ends.repeat([length for _, length in runs] or 0)


def _mark_clustered(answers: list[Record], is_clustered: Array, pipeline: Pipeline) -> None:
    """Clusterings learn ahead of the models that wait for labels, so they may have seen what those have not."""
    clusterings = [name for name, task in pipeline.tasks.items() if not task.is_supervised]
    for record in compress(answers, is_clustered.tolist()):
        for name in clusterings:
            (record.others[name] if record.others and name != record.model else record).seen = True
