"""What the trainer, the scorer and the evaluator share: after a fault they drop their connections and start over."""

import ctypes
import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import ClassVar

import numpy as np

from consumers.kafka.cluster import Cluster
from consumers.monitoring.metrics import Metrics
from consumers.topics.deployment import Deployment
from stream_learner.core.errors import Unavailable
from stream_learner.join.decoder import JoinDecoder
from stream_learner.join.table import LabelTable
from stream_learner.metrics.drift import LossDrift
from stream_learner.pipeline.config import ModelConfig
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.pipeline.repeats import RecentRecords

POLL_SECONDS = 0.1
_SERVERS = "Kafka and Redis"
_START_UP_SECONDS = 30
_STUCK_SECONDS = 300
_PROBATION_SECONDS = 3  # of work after an error, so that one which comes back each time never looks ready
# glibc keeps what a thread has freed, such as the buffers of a whole checkpoint, until it is asked to return it.
_return_memory = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)


class Every:
    """A timer that returns True when it is first called, and then at most once in each interval."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._due = seconds, 0.0

    def __call__(self) -> bool:
        if (now := time.monotonic()) < self._due:
            return False
        self._due = now + self._seconds
        return True


def compile_kernels(config: ModelConfig) -> None:
    """Compile before a lease is taken or a group is joined, because that takes longer than their timeouts."""
    if config.label and config.label.topic:
        columns, table = JoinDecoder("id", None, "label").decode([{"id": 1, "label": 1}]), LabelTable(config.label)
        table.add(columns)
        table.join(columns.keys, columns.times, watermark=0.0)
    pipeline = Pipeline(config)
    pipeline.learn([dict.fromkeys(config.features.fields, index) for index in range(64)]).to_json_lines()
    pipeline.predict([{}], reasons=1)
    RecentRecords().resent([b"{}"] * 2, pipeline.predict([b"{}"] * 2))
    LossDrift(is_log_loss=True).has_risen(np.zeros(1))


class Role(ABC):
    """A loop over Kafka that reports its readiness, and starts over with new connections after a passing error."""

    name: ClassVar[str]

    def __init__(self, deployment: Deployment, metrics: Metrics, stopping: threading.Event) -> None:
        self.deployment, self.config, self.stopping = deployment, deployment.config, stopping
        self.metrics, self.log = metrics, logging.getLogger(self.name)
        metrics.start_at_zero(self.name)
        self.waiting_for: str | None = "start-up"
        self.warnings: list[str] = []  # about recent events
        self._has_connected, self._trim_due = False, Every(5)
        self._last_step = time.monotonic()
        self._error, self._error_clears_at = "", math.inf

    @abstractmethod
    def work(self, cluster: Cluster, stack: ExitStack) -> None:
        """Work until `proceed` says to stop. All that it did not commit is dropped when it raises."""

    def prepare(self) -> None:
        """Do the slow set-up, once and on the role's own thread."""
        compile_kernels(self.config)

    def run(self) -> None:
        """Prepare, and then call `work` again and again until the process stops or an error lasts."""
        self.prepare()
        give_up_at = time.monotonic() + _START_UP_SECONDS
        while self.proceed(_SERVERS):
            with ExitStack() as stack:
                try:
                    self.work(stack.enter_context(self.deployment.cluster()), stack)
                except Unavailable as error:
                    if not self._has_connected and time.monotonic() > give_up_at:
                        raise
                    self.log.warning("will try again: %s", error)
                    self.metrics.retries.labels(self.name).inc()
                    self._error, self._error_clears_at = str(error), math.inf
                    self.proceed(_SERVERS)  # before the clients are closed, which can take a while
            if self._error:
                self.stopping.wait(0.5)

    def proceed(self, waiting_for: str | None = None) -> bool:
        """Report that the role is alive and what it is waiting for, if anything, and say whether to go on."""
        self._last_step = time.monotonic()
        if self._trim_due():
            _return_memory(ctypes.c_size_t(0))
        self._has_connected |= waiting_for is None
        if self._error and waiting_for is None:
            self._error_clears_at = min(self._error_clears_at, self._last_step + _PROBATION_SECONDS)
            self._error = self._error if self._last_step < self._error_clears_at else ""
        if self._error and waiting_for in (None, _SERVERS):
            waiting_for = f"an error to pass: {self._error}"
        if waiting_for != self.waiting_for:
            self.waiting_for = waiting_for
            self.metrics.ready.labels(self.name).set(waiting_for is None)
        return not self.stopping.is_set()

    def connected(self) -> None:
        """Declare start-up over: from here on, an outage is waited out however long it lasts."""
        self._has_connected = True

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() - self._last_step > _STUCK_SECONDS
