"""The trainer: poll, learn, and commit the model with its offsets when that is due.

`Trainer._train` is the loop, and `Trainer._commit` shows the order of a commit. Whether a trainer works alone or merges
with others is left to its `Strategy`.
"""

import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import NamedTuple

from consumers.errors import OffsetGone, ServiceError
from consumers.feeds.feed import FeedBatch
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Topics
from consumers.monitoring.quality import RollingQuality
from consumers.runtime.role import Every, Role
from consumers.topics import identity, positions, setup
from consumers.trainer.cursors import Cursor, Cursors
from consumers.trainer.merging import MergingWriter
from consumers.trainer.monitor import TrainingMonitor
from consumers.trainer.strategy import SoleWriter, Strategy, TrainerState
from stream_learner.checkpoints.position import ByPartition, Position
from stream_learner.pipeline.diagnostics import table_warnings
from stream_learner.pipeline.merging import unmergeable
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.store.blobs import Loaded
from stream_learner.store.lease import Fenced
from stream_learner.store.redis_store import Head
from stream_learner.store.writer import Writer

_LAST_COMMIT_SECONDS = 2  # how long the last commit waits for the lease


class _InFlight(NamedTuple):
    """A commit that is on its way to Redis, and the step that the loop must take once it has arrived."""

    sending: Future[Head]
    finish: Callable[[Head], None]


def _offsets(position: Position) -> tuple[ByPartition, ByPartition]:
    return position.offsets, position.clustering_offsets


class Trainer(Role):
    """The role that learns. A crash loses only what was not committed, and those events are read again."""

    name = "trainer"

    def prepare(self) -> None:
        self._store, self._state = self.deployment.store(), TrainerState(Pipeline(self.config), Position(), {})
        self._writer = Writer(self._store, self.config.service.failover_seconds, self.config.service.history)
        self._quality = RollingQuality(self.config, self.metrics, self.name, "prequential")
        self._strategy = self._choose_strategy()
        self._was_stored = False  # whether Redis is known to have held a version of this model
        self._in_flight: _InFlight | None = None
        self._checked_origin: str | None = None
        super().prepare()
        self.metrics.trainer_active.labels(self.name).set(False)

    def _choose_strategy(self) -> Strategy:
        if self.config.service.trainers == "several":
            if not (models := ", ".join(map(repr, unmergeable(self._state.pipeline)))):
                return MergingWriter(self, self._store, self._writer)
            self.log.warning("one trainer learns and the others stand by, because %s cannot merge", models)
        return SoleWriter(self, self._writer, on_standby=self._quality.clear)

    def work(self, cluster: Cluster, stack: ExitStack) -> None:
        """Stand by until the strategy has work for this trainer, train while it has, and so on."""
        self._strategy.connect(setup.prepare_topics(cluster, self.deployment), stack)
        while_active = stack.enter_context(ExitStack())
        while not self.stopping.is_set():
            if not self._strategy.activate():
                self._stand_by(cluster)
                continue
            self._start(cluster, while_active)
            try:
                self._train(cluster, Cursors(self, cluster, while_active, self._state))
            except Fenced as error:
                self.log.warning("dropping what was not committed: %s", error)
                self._quality.clear()
            except OffsetGone:
                identity.refresh_topics(cluster, self._state.topics)  # a topic that was created again explains more
                raise
            while_active.close()

    def _train(self, cluster: Cluster, cursors: Cursors) -> None:
        """Poll, learn, and commit when due, until the process stops or this trainer's partitions change."""
        service, state, feed = self.config.service, self._state, cursors.main.feed
        commit_due, heartbeat_due = Every(service.checkpoint_seconds), Every(service.failover_seconds / 4)
        refresh_due = Every(1)
        state.position = cursors.position(state)
        sent_offsets = _offsets(state.position)  # those of the last commit that was started
        is_waiting_to_commit = False  # for the commit before it to arrive, or for the lease
        while self.proceed() and self._strategy.keeps_partitions():
            for cursor, batch in cursors.poll():
                self._learn(cursor, batch, is_counted=cursor is cursors.main)
            state.position = cursors.position(state)

            self._finish_commit(wait=False)
            offsets = _offsets(state.position)
            is_waiting_to_commit = is_waiting_to_commit or (offsets != sent_offsets and commit_due())
            if is_waiting_to_commit and not self._in_flight and self._commit(cluster, feed.lag):
                sent_offsets, is_waiting_to_commit = offsets, False

            if refresh_due():
                self._refresh(cluster, cursors)
            if heartbeat_due():
                self._heartbeat(cluster, cursors.main)
        self._finish_commit(wait=True)
        if _offsets(state.position) != sent_offsets and self._commit(cluster, feed.lag, _LAST_COMMIT_SECONDS):
            self._finish_commit(wait=True)

    def _learn(self, cursor: Cursor, batch: FeedBatch, is_counted: bool) -> None:
        before = cursor.pipeline.events_learned
        predictions = cursor.pipeline.learn(batch.values, batch.labels)
        is_resent = cursor.recent.resent(batch.values, predictions)
        self._monitor.judge(batch, predictions, is_resent)
        if is_counted:  # two cursors read the same events
            self._monitor.count(predictions, cursor.pipeline.events_learned - before, int(is_resent.sum()))

    def _commit(self, cluster: Cluster, lag: int, wait_seconds: float = 0) -> bool:
        """Start to commit the model with its offsets, and say whether the lease could be had.

        The *head* is Redis's record of the newest commit, and a commit's *parent* is the head that it builds on. The
        *lease* is a lock on writing that expires. Each time it is taken, a counter in Redis rises: the *epoch*. A
        trainer whose epoch or parent is stale is *fenced*: its commit is refused, and it loads the stored model again.

        1. Hold the lease. A sole trainer already does; one of several takes it now.
        2. Check that the topics are still the same. Fetches go by name, so the events may be those of a namesake.
        3. With several trainers, merge into the stored model.
        4. Copy what has changed, with the offsets. From here the loop learns on, and another thread does 5 and 6.
        5. Upload the copy, and swap Redis's head if the epoch and the parent are still ours. The swap is the commit.
           If the chain of deltas has grown long, compact it into a new base, with a second swap of the same version.
        6. With several trainers, release the lease.
        7. Back in the loop, mirror the offsets and the version to Kafka.

        A crash before the swap leaves the old head: the lease and any upload expire, and the next trainer reads the
        events since then again. After the swap, the next trainer goes on from the new head. Before 6, it first waits
        for the lease to expire. Before 7, the mirror is behind, which is harmless: no trainer resumes from it. It
        serves lag tools, and shows that a model existed if Redis loses it.
        """
        if not self._strategy.begin_commit(wait_seconds):  # 1
            return False
        identity.refresh_topics(cluster, self._state.topics)  # 2
        pipeline, position = self._strategy.merge(cluster, self._state)  # 3
        prepared = self._writer.prepare(pipeline, position, self._monitor.stats(lag))  # 4

        def send() -> Head:
            head = self._writer.send(prepared)  # 5
            self._was_stored = True
            self._strategy.end_commit(head)  # 6
            return head

        def finish(head: Head) -> None:
            self.metrics.set_model(self.name, head.version, head.committed_at)
            self.metrics.checkpoint_size_bytes.labels(self.name).set(head.chain[-1].size)
            positions.write_mirror(cluster, self.deployment, head.position, head.version)  # 7

        self._in_flight = _InFlight(self._sender.submit(send), finish)
        return True

    def _finish_commit(self, wait: bool) -> None:
        """Take the last step of a commit that has been sent, or raise what went wrong with it."""
        if (commit := self._in_flight) and (wait or commit.sending.done()):
            self._in_flight = None
            commit.finish(commit.sending.result())

    def _refresh(self, cluster: Cluster, cursors: Cursors) -> None:
        """Take up added partitions, and bring the gauges up to date."""
        self._state.topics = identity.refresh_topics(cluster, self._state.topics)
        cursors.refresh(cluster, self._strategy.own_topics(self._state.topics))
        self.metrics.lag_events.labels(self.name).set(cursors.main.feed.lag)
        for model, load in self._state.pipeline.table_loads().items():
            self.metrics.table_load_ratio.labels(self.name, model).set(load)

    def _heartbeat(self, cluster: Cluster, main: Cursor) -> None:
        """Publish the warnings, and raise `Fenced` if the stored model is no longer the one that this builds on."""
        self.warnings = [*self._monitor.warnings(), *main.feed.warnings, *table_warnings(main.pipeline)]
        self.warnings += self._setup_warnings
        if self.warnings:
            self.log.warning("in recent events: %s", "; ".join(self.warnings))
        head = self._strategy.heartbeat(self.warnings, is_sending=self._in_flight is not None)
        if head and not self._in_flight and self._mirror_due():  # Kafka forgets the offsets of an idle group
            positions.write_mirror(cluster, self.deployment, head.position, head.version)

    def _stand_by(self, cluster: Cluster) -> None:
        """Wait for a moment. A standby that could not take over stops now, and not when it is needed."""
        head = self._store.head()
        if head and head.origin != self._checked_origin and (loaded := self._store.load()):
            self._require_fit(cluster, loaded)
            self._checked_origin = head.origin
        self.proceed(self._strategy.waiting_for)
        self.stopping.wait(self._strategy.standby_seconds)

    def _start(self, cluster: Cluster, while_active: ExitStack) -> None:
        """Become active, with the stored model. Closing `while_active` waits for any commit, and frees the lease."""
        while_active.callback(self._stop)
        self.connected()
        self._restore(cluster)
        self.metrics.trainer_active.labels(self.name).set(True)
        self._monitor, self._mirror_due = TrainingMonitor(self, self._quality), Every(60)
        self._sender = while_active.enter_context(ThreadPoolExecutor(1, "sender"))
        self._in_flight = None

    def _stop(self) -> None:
        self.metrics.trainer_active.labels(self.name).set(False)
        self.metrics.clear_gauges(self.name, but=(self.metrics.ready, self.metrics.trainer_active))
        self.warnings = []
        self._writer.lease.release()

    def _restore(self, cluster: Cluster) -> None:
        """Replace the state with the stored model and its offsets, or with a new model if there never was one."""
        mirrored_offsets, last_version = positions.read_mirror(cluster, self.deployment)
        loaded = self._writer.load()
        if loaded is None and (mirrored_offsets or self._was_stored):
            raise self._lost_model_error()
        self._writer.skip_versions_past(last_version)
        if loaded:
            pipeline, position, topics = loaded.pipeline, loaded.header.position, self._require_fit(cluster, loaded)
            if (version := loaded.header.version) < last_version:
                self.log.error("Redis went back from version %d to %d; learning on from there", last_version, version)
            self.log.info("active, from version %d with %d events learned", version, pipeline.events_learned)
            self.metrics.set_model(self.name, version, loaded.chain[-1].committed_at)
        else:
            pipeline, position, topics = Pipeline(self.config), Position(), setup.input_topics(cluster, self.deployment)
            self.log.info("active, with a new model from the oldest event")
        offsets = positions.with_unread_partitions(cluster, positions.offsets_of(position), topics)
        pipeline.retune(self.config)
        position = positions.position_at(offsets, topics, position.label_floor, position)
        self._state, self._was_stored = TrainerState(pipeline, position, topics), loaded is not None
        self._setup_warnings = setup.retention_warnings(cluster, self.deployment)
        self._state.position = self._strategy.starting_position(cluster, self._state, loaded.chain if loaded else [])

    def _require_fit(self, cluster: Cluster, loaded: Loaded) -> Topics:
        """Return the topics, or raise unless this trainer can learn on from the stored model in them."""
        position = loaded.header.position
        topics = identity.recognise(cluster, self.deployment, position, setup.input_topics(cluster, self.deployment))
        identity.require_own_model(position, self.deployment, topics)
        identity.require_same_model(loaded.pipeline.config, self.config, position)
        if replaced := identity.replaced_topics(position, topics):
            raise ServiceError(
                f"the model's offsets belong to a topic {replaced[0]!r} that was deleted and created again; "
                "`stream-learner resume CONFIG` keeps the model and reads the new topic from its start"
            )
        return topics

    def _lost_model_error(self) -> ServiceError:
        """Return the error for an empty Redis, after saving to a file any model that this process still holds."""
        model = "MODEL"
        if self._was_stored:  # this process holds the only whole copy
            position, prefix = self._strategy.whole_position(self._state), f"{self.config.name}-"
            with suppress(OSError), tempfile.NamedTemporaryFile(prefix=prefix, suffix=".model", delete=False) as file:
                file.write(self._state.pipeline.checkpoint(position=position).encode())
                model = file.name
        return ServiceError(
            "Redis holds no model for this pipeline, but one was committed before: its state was lost, or this is "
            f"another Redis. `stream-learner push CONFIG {model}` goes on from a saved model, and "
            "`stream-learner reset CONFIG` starts afresh"
        )
