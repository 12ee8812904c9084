"""The data of the live page, whose HTML, style and script are in `page/`."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from consumers.monitoring.metrics import Metrics, values
from consumers.runtime.role import Role
from stream_learner.pipeline.config import Config

_SAMPLE_SECONDS, _SAMPLES = 2, 1800
_RECENT_DRIFT_SECONDS = 600


class LivePage:
    """Samples this process's metrics, and keeps their last hour for the page to draw."""

    def __init__(self, config: Config, metrics: Metrics, roles: Sequence[Role]) -> None:
        self._config, self._metrics, self._roles = config, metrics, roles
        self._models = config.contenders
        self._metric, self._title = config.task_of(self._models[0]).headline
        self._samples: deque[dict[str, Any]] = deque(maxlen=_SAMPLES)

    def record(self, closing: threading.Event) -> None:
        """Take samples until told to close; fewer where a large window makes them slow."""
        pause, before, last = 0.0, dict[str, float](), 0.0
        while not closing.wait(pause):
            now, started, totals = time.time(), time.thread_time(), self._totals()
            rates = {role: (total - before.get(role, 0)) / (now - last) for role, total in totals.items() if last}
            if self._samples or any(totals.values()):  # the charts start with the first event
                self._samples.append({"time": now, "rate": rates} | self._gauges())
            before, last, pause = totals, now, max(_SAMPLE_SECONDS, 100 * (time.thread_time() - started))

    def data(self, since: float) -> dict[str, Any]:
        """Return what the page shows, with only the samples that were taken after `since`."""
        metrics = self._metrics
        return {
            "name": self._config.name,
            "metric": self._title,
            "window": self._config.service.window,
            "models": self._models,
            "answering": next((model for (_, model) in values(metrics.model_answering)), None),
            "problems": self._problems(),
            "fields": sorted(((value, field) for (_, field), value in values(metrics.field_influence).items()))[::-1],
            "marks": [annotation._asdict() for annotation in metrics.annotations.copy()],
            "samples": [sample for sample in self._samples.copy() if sample["time"] > since],
            "most_samples": _SAMPLES,
        }

    def _totals(self) -> dict[str, float]:
        counts = values(self._metrics.events)
        return {role.name: sum(n for (name, _), n in counts.items() if name == role.name) for role in self._roles}

    def _gauges(self) -> dict[str, Any]:
        windows = {key: found for key, found in self._metrics.rolling.windows().items() if key[0] in self._models}
        versions = values(self._metrics.model_version)
        return {
            "quality": {", ".join(key): window.metrics().get(self._metric) for key, window in windows.items()},
            "lag": {role: lag for (role,), lag in values(self._metrics.lag_events).items()},
            "version": versions.get(("scorer",), versions.get(("trainer",))),
        }

    def _problems(self) -> list[str]:
        metrics = self._metrics
        problems = [f"The {role.name} is waiting for {cause}." for role in self._roles if (cause := role.waiting_for)]
        problems += [f"In recent events: {warning}." for role in self._roles for warning in role.warnings]
        if values(metrics.model_source_up).get(("scorer",)) == 0:
            problems.append("The scorer cannot refresh its model from Redis.")
        if values(metrics.model_pinned).get(("scorer",)):
            problems.append("Serving is pinned to one version.")
        recent = [labels for labels, age in values(metrics.drift_age_seconds).items() if age < _RECENT_DRIFT_SECONDS]
        if drifts := {f"{kind} of {subject}" for _, kind, subject in recent}:
            problems.append(f"Drift in the last ten minutes: {', '.join(sorted(drifts))}.")
        return problems
