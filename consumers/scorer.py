"""The scorer: poll, predict, and write predictions, dead letters and offsets in one Kafka transaction.

No transaction is open during a poll, so a rebalance finds nothing half done. After a crash the broker
aborts the open transaction, and its events are read again.
"""

import time
import uuid
from contextlib import ExitStack, closing
from itertools import groupby

import msgspec
import numpy as np

from consumers import dead_letters
from consumers import topics as places
from consumers.kafka import open_consumer, open_producer
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import RECORD_OVERHEAD, Consumer, Offsets, Producer, Records
from consumers.monitoring.traffic import Traffic
from consumers.role import POLL_SECONDS, Every, Role, require_same_model
from stream_learner.checkpoints.follower import Follower, Served
from stream_learner.checkpoints.position import Position
from stream_learner.errors import Unavailable
from stream_learner.jit import Array
from stream_learner.join.stamps import Stamper
from stream_learner.pipeline import Predictions

_BATCH = 10_000
_encode = msgspec.json.Encoder().encode


class Scorer(Role):
    name = "scorer"

    _follower: Follower | None = None  # outlives connections, so that scoring goes on without Redis

    def prepare(self) -> None:
        super().prepare()
        self._stamper = Stamper(self.config.id, self.config.time_field)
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
        self._limits = {
            topic: cluster.record_bytes(topic) for topic in (deployment.predictions, deployment.dead_letters)
        }
        producer = open_producer(self.config.kafka, list(self._limits.values()), self._transaction, seconds)
        stack.enter_context(closing(producer))
        consumer = stack.enter_context(closing(open_consumer(self.config.kafka, deployment.named("scorer"), seconds)))
        self._topic_ids = {name: self._topics[name].id for name in deployment.inputs}
        consumer.subscribe(self._topic_ids)
        self.log.info("scoring with version %d", follower.version)
        self._score(cluster, consumer, producer, follower)

    def _first_model(self, cluster: Cluster) -> Follower | None:
        while True:
            # Kafka first: the trainer writes there second, so a new pipeline's first commit cannot look like a loss.
            mirrored, _ = places.witnessed(cluster, self.deployment)
            with ExitStack() as unless_kept:
                follower = unless_kept.enter_context(Follower(self.config, self._has_scored))
                self.connected()
                with follower.holding() as served:
                    if not served.is_pinned:
                        require_same_model(served.pipeline.config, self.config)
                if follower.version or not mirrored:
                    unless_kept.pop_all()
                    return follower
            self.log.error("waiting for a model: Redis has lost it; use `stream-learner push` or `reset`")
            if not self.proceed("a model") or self.stopping.wait(0.5):
                return None

    def _has_scored(self, position: Position) -> bool:
        """Whether a model that has learned this far knows none of the events that are still to be scored."""
        learned = places.valid_offsets(position, self._topics)
        return all(offset >= learned.get(partition, 0) for partition, offset in self._done.items())

    def _score(self, cluster: Cluster, consumer: Consumer, producer: Producer, follower: Follower) -> None:
        done = self._done = {}
        survey_due, weighing_due = Every(1), Every(5)
        while self.proceed():
            records, offsets, membership = consumer.poll(_BATCH, POLL_SECONDS)
            if moved := {partition: offset for partition, offset in offsets.items() if offset != done.get(partition)}:
                self._check_topics(cluster)  # fetches go by name, so these events may be another topic's
                producer.begin()
                with follower.holding() as served:
                    self._note_changes(served)
                    predictions = self._answer(records, moved, producer, follower, served) if records.messages else None
                producer.commit(moved, membership, self._topic_ids)
                if predictions:
                    self._count(records, predictions, served)
            done = self._done = offsets
            if survey_due():
                self._survey(cluster, follower)
            if weighing_due():
                self._traffic.weigh_fields(follower)

    def _answer(
        self, records: Records, moved: Offsets, producer: Producer, follower: Follower, served: Served
    ) -> Predictions:
        deployment = self.deployment
        sources, ahead = _places(records, moved, places.valid_offsets(served.position, self._topics))
        missed = int(ahead.max()) * len(self._topics[deployment.events].partitions)
        horizon = served.pipeline.horizon_for(max(missed, 2))
        predictions = follower.predict(records.column("value"), horizon, self.config.service.reasons)
        if predictions.rejections:
            refused = {index: why for index, why in predictions.rejections.items() if why.reason != "tombstone"}
            letters, reasons = records.only(refused), list(refused.values())
            dead_letters.send(
                producer, deployment.dead_letters, self._limits[deployment.dead_letters], letters, reasons
            )
            if reasons:
                source = letters.only([0]).sources()[0]
                self.log.warning("rejected %d, first %s (%s): %s", len(reasons), source, reasons[0].reason, reasons[0])
            accepted = predictions.accepted.tolist()
            records, sources, ahead = records.only(accepted), list(map(sources.__getitem__, accepted)), ahead[accepted]
        values = list(map(_encode, predictions.records(sources, ahead < 0, self._event_times(records))))
        producer.send(deployment.predictions, values, self._fitting_keys(records.column("key"), values))
        return predictions

    def _event_times(self, records: Records) -> Array | None:
        """For the evaluator's join. The timestamp of a replayed dead letter is not that of its event."""
        if not self.deployment.label_topics:
            return None
        if self._stamper.has_time:
            return self._stamper.stamp(records.column("value")).times.clip(-1e18, 1e18)
        return np.where(
            [topic == self.deployment.retries for topic in records.column("topic")], np.nan, records.timestamps()
        )

    def _fitting_keys(self, keys: list[bytes | None], values: list[bytes]) -> list[bytes | None]:
        """A key so long that its prediction would be refused is left out."""
        room = self._limits[self.deployment.predictions] - RECORD_OVERHEAD - max(map(len, values), default=0)
        if max(map(len, filter(None, keys)), default=0) <= room:
            return keys
        return [key if key and len(key) <= room else None for key in keys]

    def _count(self, records: Records, predictions: Predictions, served: Served) -> None:
        self.metrics.count_events(predictions, served.pipeline.config, predicted=len(predictions.targets))
        self.metrics.observe("latency_seconds", time.time() - records.timestamps() / 1000)
        self._traffic.add(records, predictions, served.pipeline.events_learned)

    def _survey(self, cluster: Cluster, follower: Follower) -> None:
        with follower.holding() as served:
            self._report(served)
            self._note_changes(served)
        self.metrics.set("model_source_up", follower.problem is None)
        self._check_topics(cluster)
        self.metrics.set("lag_events", cluster.lag(self._done))

    def _report(self, served: Served) -> None:
        self.metrics.set_model(served.version, served.committed_at)
        self.metrics.set("model_pinned", served.is_pinned)
        self.metrics.set_only("model_answering", {served.pipeline.answering: 1})

    def _note_changes(self, served: Served) -> None:
        pin = f"pinned to version {served.version}" if served.is_pinned else "serving the newest version"
        serving = [pin, served.origin, f"{served.pipeline.answering} answers"]
        for before, now in zip(self._serving, serving, strict=False):
            if now and now != before:
                self.metrics.mark("change", now)
                self._traffic.model_changed()
        self._serving = serving

    def _check_topics(self, cluster: Cluster) -> None:
        topics = cluster.topics(self._topic_ids)
        if {name: topic.id for name, topic in topics.items()} != self._topic_ids:
            raise Unavailable("an input topic was deleted; one that is created in its place is read from its start")
        self._topics |= topics


def _places(records: Records, moved: Offsets, learned: Offsets) -> tuple[list[str], Array]:
    """Each record's source, and how far it lies past the model's offset; negative if the model has learned it."""
    sources, ahead, first = list[str](), np.array(offsets := records.column("offset")), 0
    runs = [(partition, len(offsets)) for partition in moved]
    if len(runs) > 1:
        partitions = zip(records.column("topic"), records.column("partition"), strict=True)
        runs = [(partition, len(list(run))) for partition, run in groupby(partitions)]
    for (topic, index), length in runs:
        end, prefix = first + length, f"{topic}/{index}/"
        sources += [f"{prefix}{offset}" for offset in offsets[first:end]]
        ahead[first:end], first = ahead[first:end] - learned.get((topic, index), 0), end
    return sources, ahead
