"""A copy of a pipeline's model that keeps itself current from Redis. The scorer uses it, and so can any program."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, Self
from weakref import WeakSet

from msgspec import UNSET

from stream_learner.checkpoints.format import Checkpoint
from stream_learner.checkpoints.position import Position
from stream_learner.config.environment import from_environment
from stream_learner.config.loading import ConfigSource
from stream_learner.core.errors import ConfigError, StreamLearnerError, Unavailable
from stream_learner.learners.base import Horizon
from stream_learner.pipeline.config import Config, load_config
from stream_learner.pipeline.migration import adopt_settings
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.pipeline.predictions import Predictions
from stream_learner.store.history import Chain
from stream_learner.store.overrides import Overrides
from stream_learner.store.redis_store import Head, RedisStore

log = logging.getLogger(__name__)
_POLL_SECONDS, _LONGEST_HOLD_SECONDS = 0.05, 0.5
_RECENT_SECONDS = 60


class Served(NamedTuple):
    """The version that a `Follower` serves. Its pipeline may be used only inside `Follower.holding`."""

    pipeline: Pipeline
    chain: Chain  # empty for the prior
    position: Position
    origin: str = ""
    is_pinned: bool = False
    lag: int | None = None

    @property
    def version(self) -> int:
        return self.chain[-1].version if self.chain else 0

    @property
    def committed_at(self) -> float | None:
        return self.chain[-1].committed_at if self.chain else None


class Follower(AbstractContextManager["Follower"]):
    """Predicts with what the scorers serve, pins and promotions included. Threads may share it, and it survives a fork.

    Predicting never waits for Redis: a thread fetches each version, and applies it between two calls.
    """

    def __init__(self, config: Config, is_due: Callable[[Position], bool] = lambda _: True) -> None:
        """Start from the prior if Redis has no model. A new version is held back for a moment until it `is_due`."""
        self._config, self._is_due = config, is_due
        self._store = RedisStore(config.redis.get_secret_value(), config.name)
        self._served = Served(Pipeline(config), [], Position())
        self._seen: tuple[Overrides, str] | None = None
        self._lock = threading.RLock()
        self.stored_position = Position()  # of the newest version, also while another is pinned
        self.problem: str | None = None  # why the model is not being refreshed
        self._refresh()
        self._start()

    @classmethod
    def from_config(cls, source: ConfigSource, wait_seconds: float = 30) -> Self:
        """Follow the pipeline of a YAML file or a dict. Raise `Unavailable` unless it has a model within the wait."""
        config, deadline = load_config(source, from_environment()), time.monotonic() + wait_seconds
        follower = cls(config)
        while not follower.version:
            if time.monotonic() > deadline:
                follower.close()
                raise Unavailable(f"Redis at {follower._store.connection.address} holds no model for {config.name!r}")
            time.sleep(_POLL_SECONDS)
        follower.predict([{}])  # so that no request waits for kernels to compile
        follower.predict_one({})
        return follower

    @property
    def version(self) -> int:
        """The version that is served, which is 0 until there is a checkpoint."""
        return self._served.version

    def predict(self, events: Any, horizon: Horizon | None = None, reasons: int = 0) -> Predictions:
        """Predict like `Pipeline.predict`. The horizon is `near` for a model that is keeping up, and else `far`."""
        with self.holding() as served:
            horizon = horizon or self._horizon(served)
            predictions = served.pipeline.predict(events, horizon, reasons=reasons)
        predictions.version, predictions.horizon = served.version, UNSET if horizon == "near" else horizon
        return predictions

    def predict_one(
        self, event: Mapping[str, Any] | bytes | str, horizon: Horizon | None = None, reasons: int = 0
    ) -> dict[str, Any]:
        """Predict like `Pipeline.predict_one`, and add the version to the record."""
        with self._lock:
            served = self._served
            horizon = horizon or self._horizon(served)
            record = served.pipeline.predict_one(event, horizon, reasons)
        if "error" not in record:
            record["version"] = served.version
            record |= {} if horizon == "near" else {"horizon": horizon}
        return record

    @contextmanager
    def holding(self) -> Iterator[Served]:
        """Lend the served version, which does not change during the block."""
        with self._lock:
            yield self._served

    def close(self) -> None:
        _following.discard(self)
        self._closing.set()
        self._thread.join()
        self._store.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _horizon(self, served: Served) -> Horizon:
        wait = (self._config.label and self._config.label.wait) or 0
        if served.lag is None or time.time() - (served.committed_at or 0) + wait > _RECENT_SECONDS:
            return "far"
        return served.pipeline.horizon_for(max(served.lag, 2))

    def _start(self) -> None:
        self._lock, self._closing = threading.RLock(), threading.Event()
        self._thread = threading.Thread(target=self._follow, name="follower", daemon=True)
        self._thread.start()
        _following.add(self)

    def _follow(self) -> None:
        while not self._closing.wait(_POLL_SECONDS * (10 if self.problem else 1)):
            try:
                self._refresh()
                self.problem = None
            except Exception as error:  # whatever it is, the thread must live to try again
                problem = str(error) if isinstance(error, StreamLearnerError) else f"the refresh failed with {error!r}"
                if problem != self.problem:
                    log.error("serving the model at hand, because %s", problem)
                self.problem = problem

    def _refresh(self) -> None:
        overrides, token = seen = self._store.overrides.read_with_head_token()
        if seen == self._seen:
            return
        if not (token or overrides.pin) and self.version:
            raise StreamLearnerError(f"Redis at {self._store.connection.address} has lost this pipeline's checkpoints")
        if head := self._store.head():
            self.stored_position = head.position
            self._require_own_events(head.position)
        served, deltas = self._fetch(head, overrides)
        deadline = time.monotonic() + _LONGEST_HOLD_SECONDS
        while self.version and not self._is_due(served.position) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS / 10)
        with self._lock:
            for delta in deltas:
                served.pipeline.apply(delta)
            overrides.set_champion(served.pipeline)
            self._served, self._seen = served, seen

    def _require_own_events(self, position: Position) -> None:
        """Refuse the model of another pipeline, whose configuration was copied with its name."""
        events = self._config.kafka.events
        if events and position.topic_ids and events not in position.topic_ids:
            raise ConfigError(
                f"the model that Redis holds for {self._config.name!r} did not learn from the topic {events!r}; "
                "give another pipeline a name of its own, or correct kafka.events"
            )

    def _fetch(self, head: Head | None, overrides: Overrides) -> tuple[Served, list[Checkpoint]]:
        """Return the version to serve, and the deltas that its pipeline still lacks."""
        served = self._served
        if pin := overrides.pin:
            if served.chain == [pin]:
                return served, []
            checkpoint = self._store.blobs.read(pin)
            if checkpoint.header.version != pin.version:  # another was pinned meanwhile
                return served, []
            pipeline = adopt_settings(Pipeline.restore(checkpoint), self._config)
            return Served(pipeline, [pin], checkpoint.header.position, served.origin, is_pinned=True), []
        if head and (deltas := self._store.deltas_since(served.chain, head)) is not None:
            return served._replace(chain=head.chain, position=head.position, lag=head.lag), deltas
        if head and (loaded := self._store.load()):
            pipeline = adopt_settings(loaded.pipeline, self._config)
            return Served(pipeline, loaded.chain, loaded.header.position, head.origin, lag=head.lag), []
        return served, []


def _after_fork() -> None:
    """Start the followers' threads again, since none survives a fork, as when a web server starts its workers."""
    for follower in list(_following):
        follower._start()


_following: WeakSet[Follower] = WeakSet()
os.register_at_fork(after_in_child=_after_fork)
