"""The trainer: poll, learn, and commit the model with its offsets when that is due.

A crash at any point loses only what was not committed, and those events are read again.
The offsets in Kafka are a mirror: nothing is ever resumed from them.
"""

import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress

from consumers.errors import OffsetGone, ServiceError
from consumers.kafka.cluster import Cluster
from consumers.kafka.interface import Topic
from consumers.runtime.role import Every, Role
from consumers.topics import identity
from consumers.topics import positions as places
from consumers.trainer.learning import Learning
from stream_learner.checkpoints.position import ByPartition, Position
from stream_learner.core.errors import Unavailable
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.store.redis_store import Fenced, Head, Loaded
from stream_learner.store.writer import Draft, Writer

_NOTED_EVENTS, _NOTED_METRICS = 10_000, ("auc", "log_loss", "accuracy", "rmse", "mae", "kmeans_cost")


def _progress(position: Position) -> tuple[ByPartition, ByPartition]:
    return position.offsets, position.clustering_offsets


class Trainer(Role):
    name = "trainer"

    def prepare(self) -> None:
        super().prepare()
        service = self.config.service
        self._store = self.deployment.store()
        self._sending: Future[Head] | None = None
        self._writer = Writer(self._store, service.failover_seconds, service.history)
        self._pipeline = Pipeline(self.config)
        self._has_model = False
        self.metrics.set("trainer_active", False)
        self._topics: dict[str, Topic] = {}
        self._position = Position()  # of `_pipeline`
        self._checked_origin: str | None = None
        self._setup_warnings: list[str] = []

    def work(self, cluster: Cluster, stack: ExitStack) -> None:
        places.prepare_topics(cluster, self.deployment)
        is_first_try = True
        while not self._writer.acquire():
            self._check_stored(cluster)
            if is_first_try:
                self.log.info("standing by: another trainer is active")
                self.metrics.drop_windows("prequential")
                is_first_try = False
            if not self.proceed() or self.stopping.wait(0.25):
                return
        stack.callback(self._release)
        self._writer.keep_lease(lambda: not self.is_stuck)
        self.connected()
        self._restore(cluster)
        self._serve(cluster, stack)

    def _serve(self, cluster: Cluster, stack: ExitStack) -> None:
        """Learn from `_position` on."""
        self.metrics.set("trainer_active", True)
        self._sender, self._sending = stack.enter_context(ThreadPoolExecutor(1, "sender")), None
        try:
            self._train(cluster, Learning(self, cluster, stack, self._pipeline, self._position))
        except Fenced as error:
            self.log.warning("dropping what was not committed: %s", error)
            self.metrics.drop_windows("prequential")
        except OffsetGone:
            identity.refreshed(cluster, self._topics)  # a topic that was created again is the better explanation
            raise
        finally:
            self._has_model |= self._sending is not None and self._sending.exception() is None

    def _check_stored(self, cluster: Cluster) -> None:
        """A standby that could not take over stops now, and after each command, not when it is needed."""
        head = self._store.head()
        if head and head.origin != self._checked_origin and (loaded := self._store.load()):
            self._require_fit(cluster, loaded)
            self._checked_origin = head.origin

    def _require_fit(self, cluster: Cluster, loaded: Loaded) -> dict[str, Topic]:
        """Returns the topics, if this trainer can learn on from the stored model in them."""
        position = loaded.header.position
        topics = identity.recognise(cluster, self.deployment, position, places.input_topics(cluster, self.deployment))
        identity.require_own_model(position, self.deployment, topics)
        identity.require_same_model(loaded.pipeline.config, self.config, position)
        for name in identity.replaced_topics(position, topics):
            raise ServiceError(
                f"the model's offsets belong to a topic {name!r} that was deleted and created again; "
                "`stream-learner resume CONFIG` keeps the model and reads the new topic from its start"
            )
        return topics

    def _restore(self, cluster: Cluster) -> Loaded | None:
        mirrored, version = places.witnessed(cluster, self.deployment)
        loaded = self._writer.load()
        if loaded is None and (mirrored or self._has_model):
            raise self._lost_state()
        self._writer.witness(version)
        topics = self._require_fit(cluster, loaded) if loaded else places.input_topics(cluster, self.deployment)
        if loaded:
            if loaded.header.version < version:
                self.log.error(
                    "Redis went back from version %d to %d; learning on from there", version, loaded.header.version
                )
            self.log.info(
                "active, from version %d with %d events learned", loaded.header.version, loaded.pipeline.events_learned
            )
            self.metrics.set_model(loaded.header.version, loaded.chain[-1].committed_at)
        else:
            self.log.info("active, with a new model from the oldest event")
        position = loaded.header.position if loaded else Position()
        offsets = places.with_unread_partitions(cluster, places.offsets_of(position), topics)
        self._pipeline = loaded.pipeline if loaded else Pipeline(self.config)
        self._pipeline.retune(self.config)
        self._position = places.position_at(offsets, topics, position.label_floor, position)
        self._topics, self._has_model = topics, loaded is not None
        self._setup_warnings = places.retention_warnings(cluster, self.deployment)
        return loaded

    def _train(self, cluster: Cluster, learning: Learning) -> None:
        service = self.config.service
        self._position = learning.position(self._topics, self._position)
        committed, is_due = _progress(self._position), False
        commit_due, renewal_due = Every(service.checkpoint_seconds), Every(service.failover_seconds / 4)
        survey_due, mirror_due = Every(1), Every(60)
        while self.proceed() and self._has_its_partitions():
            learning.step()
            self._position = learning.position(self._topics, self._position)
            if self._sending and self._sending.done():
                self._finish_commit(cluster)
            is_due = is_due or (_progress(self._position) != committed and commit_due())
            if is_due and not self._sending and self._start_commit(cluster):
                committed, is_due = _progress(self._position), False
            if renewal_due():
                self._renew(self._current_warnings(learning))
            if survey_due():
                self._survey(cluster, learning)
            if not self._sending and mirror_due() and (head := self._latest_head()):
                places.mirror(cluster, self.deployment, head.position, head.version)  # Kafka forgets an idle group
        self._finish_commit(cluster)
        if _progress(self._position) != committed and self._start_commit(cluster, is_last=True):
            self._finish_commit(cluster)

    def _has_its_partitions(self) -> bool:
        return True

    def _latest_head(self) -> Head | None:
        return self._writer.head

    def _renew(self, warnings: list[str]) -> None:
        self._writer.renew(warnings, is_sending=self._sending is not None)

    def _start_commit(self, cluster: Cluster, is_last: bool = False) -> bool:
        """Copy what has changed, and leave the rest to another thread. Says whether it could start."""
        identity.refreshed(cluster, self._topics)  # fetches go by name, so these events may be another topic's
        self._sending = self._sender.submit(self._writer.send, self._draft(self._pipeline, self._position))
        return True

    def _draft(self, pipeline: Pipeline, position: Position) -> Draft:
        drifts = [at for (role, *_), at in self.metrics.values("drift_age_seconds").items() if role == self.name]
        lag = int(self.metrics.value("lag_events", self.name) or 0)
        return self._writer.draft(pipeline, position, self._quality(), max(drifts, default=None), lag)

    def _finish_commit(self, cluster: Cluster) -> Head | None:
        if self._sending is None:
            return None
        head, self._sending, self._has_model = self._sending.result(), None, True
        self.metrics.set_model(head.version, head.committed_at)
        self.metrics.set("checkpoint_size_bytes", head.chain[-1].size)
        places.mirror(cluster, self.deployment, head.position, head.version)
        return head

    def _quality(self) -> dict[str, dict[str, float]]:
        windows = self.metrics.windows().items()
        found = {model: window.metrics(_NOTED_EVENTS) for (model, stage), window in windows if stage == "prequential"}
        return {model: {key: of[key] for key in _NOTED_METRICS if key in of} for model, of in found.items()}

    def _survey(self, cluster: Cluster, learning: Learning) -> None:
        self._topics = identity.refreshed(cluster, self._topics)
        learning.survey(cluster, self._topics_to_read())
        for model, load in self._pipeline.table_loads().items():
            self.metrics.set("table_load_ratio", load, model)

    def _topics_to_read(self) -> dict[str, Topic]:
        return self._topics

    def _whole_position(self) -> Position:
        """Of `_pipeline`, in every partition."""
        return self._position

    def _current_warnings(self, learning: Learning) -> list[str]:
        self.warnings = [*learning.warnings(), *self._setup_warnings]
        if self.warnings:
            self.log.warning("in recent events: %s", "; ".join(self.warnings))
        return self.warnings

    def _lost_state(self) -> ServiceError:
        model = "MODEL"
        if self._has_model:  # this process holds the only whole copy
            with (
                suppress(OSError),
                tempfile.NamedTemporaryFile(prefix=f"{self.config.name}-", suffix=".model", delete=False) as file,
            ):
                file.write(self._pipeline.checkpoint(position=self._whole_position()).encode())
                model = file.name
        return ServiceError(
            "Redis holds no model for this pipeline, but one was committed before: its state was lost, or this is "
            f"another Redis. `stream-learner push CONFIG {model}` goes on from a saved model, and "
            "`stream-learner reset CONFIG` starts afresh"
        )

    def _release(self) -> None:
        self.metrics.set("trainer_active", False)
        self.warnings = []
        self.metrics.clear_gauges(but=("ready", "trainer_active"))
        with suppress(Unavailable):
            self._writer.release()
