"""Rolling statistics of the latest events, which a role or a feed owns."""

import time

import numpy as np

from consumers.monitoring.metrics import Metrics
from stream_learner.core.jit import Array
from stream_learner.metrics.drift import LossDrift
from stream_learner.metrics.window import RollingWindow
from stream_learner.pipeline.config import Config
from stream_learner.tasks.base import Classification


class RollingQuality:
    """Each model's window of judged events and its detector of rising loss, at the stage "prequential" or "served"."""

    def __init__(self, config: Config, metrics: Metrics, role: str, stage: str) -> None:
        self._config, self._metrics, self._role, self._stage = config, metrics, role, stage
        self._detectors: dict[str, LossDrift] = {}
        self.windows: dict[str, RollingWindow] = {}  # a model without one has no rolling metrics
        self.last_drift_at: float | None = None
        metrics.rolling.by_stage[stage] = self.windows

    def window(self, model: str) -> RollingWindow:
        if model not in self.windows:
            self.windows[model] = RollingWindow(self._config.task_of(model).scorecard, self._config.service.window)
        return self.windows[model]

    def watch_loss(self, model: str, rows: Array) -> None:
        """Take rows of `Output.judged`, and flag drift if the model's loss has risen."""
        if not self._config.service.drift:
            return
        task = self._config.task_of(model)
        if model not in self._detectors:
            self._detectors[model] = LossDrift(is_log_loss=isinstance(task, Classification))
        if self._detectors[model].has_risen(task.losses(rows)):
            self.last_drift_at = time.time()
            self._metrics.flag_drift(self._role, "loss", model, f"{self._stage} loss")

    def clear(self) -> None:
        self.windows.clear()
        self._detectors.clear()


class RollingShare:
    """The share of true flags among the last `size`."""

    def __init__(self, size: int) -> None:
        self._size, self._flags = size, np.zeros(0, np.bool_)
        self.value: float | None = None

    def add(self, flags: Array) -> None:
        self._flags = np.concatenate([self._flags, flags])[-self._size :]
        if len(self._flags):
            self.value = np.count_nonzero(self._flags) / len(self._flags)
