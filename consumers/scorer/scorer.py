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
from consumers.kafka.interface import RECORD_OVERHEAD, Consumer, Offsets, Partition, Producer, Records, Topics
from consumers.monitoring.metrics import set_only
from consumers.runtime.role import POLL_SECONDS, Every, Role
from consumers.scorer.group import ScorerGroup
from consumers.scorer.monitor import ScoringMonitor
from consumers.topics import dead_letters, identity, positions, setup
from consumers.topics.reading import read_recent
from consumers.topics.setup import OutputTopic
from stream_learner.checkpoints.position import Position
from stream_learner.core.errors import Unavailable
from stream_learner.core.jit import Array
from stream_learner.events.decoder import Decoded, Decoder
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.pipeline.predictions import Predictions
from stream_learner.pipeline.records import Record
from stream_learner.store.follower import Follower, Served

_BATCH = 10_000
_encode = msgspec.json.Encoder().encode
Runs = list[tuple[Partition, int]]  # a batch's partitions, run-length encoded


class Scorer(Role):
    """The role that answers each event, with a model that it follows in Redis."""

    name = "scorer"

    _follower: Follower | None = None  # outlives connections, so that scoring goes on without Redis

    def prepare(self) -> None:
        super().prepare()
        self._transaction = self.deployment.named(f"scorer.{uuid.uuid4().hex}")
        self._monitor = ScoringMonitor(self)
        self._scored: Offsets = {}
        self._served_before: list[str] = []
        self._timed_decoder: tuple[Decoder, Decoder] | None = None  # a model's own decoder, and ours for it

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
        self._topics = setup.prepare_topics(cluster, deployment)
        self._follower = follower = self._follower or self._first_model(cluster)
        if follower is None:
            return
        self._require_own_model(cluster, follower.stored_position)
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
    def _inputs(self) -> Topics:
        return {name: self._topics[name] for name in self.deployment.inputs}

    def _require_own_model(self, cluster: Cluster, stored: Position) -> None:
        """Stop if the stored model is another pipeline's."""
        of_events = identity.without_label_topic(stored, self.deployment)
        self._topics = identity.recognise(cluster, self.deployment, of_events, self._topics)
        identity.require_own_model(of_events, self.deployment, self._topics)
        self._recognised_ids = stored.topic_ids

    def _first_model(self, cluster: Cluster) -> Follower | None:
        """Start to follow the stored model, and wait if Redis has lost it. Return None if the process stops first."""
        with self.deployment.store() as store:
            if head := store.head():
                of_events = identity.without_label_topic(head.position, self.deployment)
                identity.require_own_model(of_events, self.deployment)
        while True:
            # Kafka first: the trainer writes there second, so a new pipeline's first commit cannot look like a loss.
            mirrored, _ = positions.read_mirror(cluster, self.deployment)
            with ExitStack() as unless_kept:
                follower = unless_kept.enter_context(Follower(self.config, self._has_scored_past))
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

    def _has_scored_past(self, position: Position) -> bool:
        """Say whether a model that has learned this far knows none of the events that are still to be scored."""
        learned = positions.clustering_offsets_of(positions.without_replaced_topics(position, self._topics))
        return all(offset >= learned.get(partition, 0) for partition, offset in self._scored.items())

    def _score(self, cluster: Cluster, consumer: Consumer, producer: Producer, follower: Follower) -> None:
        """Poll, and commit each batch's predictions, dead letters and offsets in one transaction."""
        self._scored, self._group, started_at = {}, ScorerGroup(self.deployment), None
        refresh_due, influence_due = Every(1), Every(5)
        while self.proceed(self._group.waiting_for(consumer.assignment)):
            records, offsets, membership = consumer.poll(_BATCH, POLL_SECONDS)
            if consumer.started_at is not started_at:  # it may have lost records that it had remembered, or gained some
                started_at = consumer.started_at
                self._recent = read_recent(self.deployment, cluster, started_at)
            if moved := {tp: offset for tp, offset in offsets.items() if offset != self._scored.get(tp)}:
                self._check_topics(cluster)  # fetches go by name, so these events may be another topic's
                producer.begin()
                with follower.holding() as served:
                    self._check_model(cluster, follower)
                    self._annotate_changes(served)
                    sent = self._send(records, moved, producer, follower, served) if records.messages else None
                producer.commit(moved, membership, self._topics)
                if sent:
                    self._count(records, sent, served)
            self._scored = offsets
            if refresh_due():
                self._refresh(cluster, consumer, follower)
            if influence_due():
                self._monitor.measure_influence(follower)

    def _send(
        self, records: Records, moved: Offsets, producer: Producer, follower: Follower, served: Served
    ) -> Predictions:
        """Predict a batch, and send its predictions and dead letters within the open transaction."""
        position, events = positions.without_replaced_topics(served.position, self._topics), records.column("value")
        learned = positions.offsets_of(position)
        horizon = served.pipeline.horizon_for(max(self._missed(moved, learned), 2))
        batches = self._monitor.decode_and_watch(self._decoder(served.pipeline), events)
        predictions = follower.predict(Decoded(batches), horizon, self.config.service.reasons)
        predictions.pipeline, is_resent = self.config.name, self._recent.resent(events, predictions)
        if predictions.rejections:
            self._reject(records, predictions, producer)
            records = records.only(predictions.accepted.tolist())
        if is_resent.any():  # the original of a replay was rejected, and so not learned
            is_resent &= np.array(records.column("topic")) != self.deployment.retries
        self._resent = int(is_resent.sum())
        offsets, runs = records.column("offset"), _runs(records, moved)
        sources, is_seen = _sources(offsets, runs), _is_before(offsets, runs, learned) | is_resent
        answers = predictions.records(sources, is_seen, self._event_times(records, predictions))
        if position.clustering_offsets:
            clustered = positions.clustering_offsets_of(position)
            _mark_clustered(answers, _is_before(offsets, runs, clustered), served.pipeline)
        values = list(map(_encode, answers))
        keys = self._predictions.keys(self._fitting_keys(records.column("key"), values), sources)
        producer.send(self._predictions.name, values, keys)
        return predictions

    def _decoder(self, pipeline: Pipeline) -> Decoder:
        """Return a decoder of the served model's fields, and of the event's time if the evaluator's join needs it."""
        if not (self.deployment.label_topics and self.config.time_field):
            return pipeline.decoder
        if not self._timed_decoder or self._timed_decoder[0] is not pipeline.decoder:
            self._timed_decoder = pipeline.decoder, pipeline.config.decoder(self.config.time_field)
        return self._timed_decoder[1]

    def _missed(self, moved: Offsets, learned: Offsets) -> int:
        """Estimate how many events have been scored, in all partitions, that the model has not learned."""
        scored = self._group.others | self._scored | moved
        return sum(max(offset - learned.get(partition, 0), 0) for partition, offset in scored.items())

    def _reject(self, records: Records, predictions: Predictions, producer: Producer) -> None:
        refused = {index: why for index, why in predictions.rejections.items() if why.reason != "tombstone"}
        letters, reasons = records.only(refused), list(refused.values())
        dead_letters.send(producer, self._dead_letters, letters, reasons)
        if reasons:
            source = letters.only([0]).sources()[0]
            self.log.warning("rejected %d, first %s (%s): %s", len(reasons), source, reasons[0].reason, reasons[0])

    def _event_times(self, records: Records, predictions: Predictions) -> Array | None:
        """Return the times for the evaluator's join. A replayed dead letter's timestamp is not that of its event."""
        if not self.deployment.label_topics:
            return None
        if self.config.time_field:
            return predictions.times.clip(-1e18, 1e18)
        is_replayed = [topic == self.deployment.retries for topic in records.column("topic")]
        return np.where(is_replayed, np.nan, records.timestamps())

    def _fitting_keys(self, keys: list[bytes | None], values: list[bytes]) -> list[bytes | None]:
        """Return the keys, without any that is so long that its prediction would be refused."""
        spare_bytes = self._predictions.record_bytes - RECORD_OVERHEAD - max(map(len, values), default=0)
        if max(map(len, filter(None, keys)), default=0) <= spare_bytes:
            return keys
        return [key if key and len(key) <= spare_bytes else None for key in keys]

    def _count(self, records: Records, predictions: Predictions, served: Served) -> None:
        self.metrics.events.labels(self.name, "predicted").inc(len(predictions.targets))
        self.metrics.count_input_problems(self.name, predictions, served.pipeline.config)
        self.metrics.resent_events.labels(self.name).inc(self._resent)
        self.metrics.latency_seconds.observe(self.name, time.time() - records.timestamps() / 1000)
        self._monitor.watch_scores(predictions, served.pipeline.events_learned)

    def _refresh(self, cluster: Cluster, consumer: Consumer, follower: Follower) -> None:
        with follower.holding() as served:
            self.metrics.set_model(self.name, served.version, served.committed_at)
            self.metrics.model_pinned.labels(self.name).set(served.is_pinned)
            set_only(self.metrics.model_answering, self.name, {served.pipeline.champion: 1})
            self._annotate_changes(served)
        self.metrics.model_source_up.labels(self.name).set(follower.problem is None)
        self._check_topics(cluster)
        self._check_model(cluster, follower)
        self._group.refresh(cluster, self._inputs, consumer.assignment, self._scored)
        self.metrics.lag_events.labels(self.name).set(self._group.lag)
        if self._group.is_stalled:
            self.log.warning("%d events are not being scored: waiting for %s", self._group.lag, self.waiting_for)

    def _annotate_changes(self, served: Served) -> None:
        pin = f"pinned to version {served.version}" if served.is_pinned else "serving the newest version"
        serving = [pin, served.origin, f"{served.pipeline.champion} answers"]
        for before, now in zip(self._served_before, serving, strict=False):
            if now and now != before:
                self.metrics.annotate_change(self.name, now)
                self._monitor.model_changed()
        self._served_before = serving

    def _check_topics(self, cluster: Cluster) -> None:
        self._topics |= identity.refresh_topics(cluster, self._inputs)

    def _check_model(self, cluster: Cluster, follower: Follower) -> None:
        if (stored := follower.stored_position).topic_ids != self._recognised_ids:
            self._require_own_model(cluster, stored)


def _runs(records: Records, moved: Offsets) -> Runs:
    """Return the stretches of records that come from one partition, each with its length."""
    if len(moved) == 1:
        return [(partition, len(records.messages)) for partition in moved]
    return [(partition, len(list(run))) for partition, run in groupby(records.partitions())]


def _sources(offsets: list[int], runs: Runs) -> list[str]:
    """Return what `Records.sources` does, without asking each record for its topic and partition."""
    sources: list[str] = []
    for (topic, index), length in runs:
        prefix = f"{topic}/{index}/"
        sources += [f"{prefix}{offset}" for offset in offsets[len(sources) : len(sources) + length]]
    return sources


def _is_before(offsets: list[int], runs: Runs, learned: Offsets) -> Array:
    """Say of each record whether a model that has read up to `learned` has read it."""
    ends = np.array([learned.get(partition, 0) for partition, _ in runs], np.int64)
    return np.array(offsets, np.int64) < ends.repeat([length for _, length in runs] or 0)


def _mark_clustered(answers: list[Record], is_clustered: Array, pipeline: Pipeline) -> None:
    """Mark clusterings' answers as seen. They learn ahead of the models that wait for labels."""
    clusterings = [name for name, task in pipeline.tasks.items() if not task.is_supervised]
    for record in compress(answers, is_clustered.tolist()):
        for name in clusterings:
            (record.others[name] if record.others and name != record.model else record).seen = True
