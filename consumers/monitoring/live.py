"""The live page: its files, and the recent past of this process's metrics, which it draws."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from consumers.monitoring.metrics import Metrics
from consumers.runtime.role import Role
from stream_learner.pipeline.config import Config

# path: package, file and type
FILES = {
    "/": ("consumers.monitoring", "page/index.html", "text/html"),
    "/live.css": ("consumers.monitoring", "page/live.css", "text/css"),
    "/live.js": ("consumers.monitoring", "page/live.js", "text/javascript"),
    "/plotly.js": ("plotly", "package_data/plotly.min.js", "text/javascript"),
}
POLICY = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:"
_SAMPLE_SECONDS, _SAMPLES = 2, 1800
_RECENT_DRIFT_SECONDS = 600


def read_file(path: str) -> bytes:
    package, name, _ = FILES[path]
    return files(package).joinpath(name).read_bytes()


class Live:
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
        metrics = self._metrics
        return {
            "name": self._config.name,
            "metric": self._title,
            "window": self._config.service.window,
            "models": self._models,
            "answering": next((model for (_, model) in metrics.values("model_answering")), None),
            "problems": self._problems(),
            "fields": sorted(((value, field) for (_, field), value in metrics.values("field_influence").items()))[::-1],
            "marks": [mark._asdict() for mark in metrics.marks()],
            "samples": [sample for sample in self._samples.copy() if sample["time"] > since],
            "most_samples": _SAMPLES,
        }

    def _totals(self) -> dict[str, float]:
        counts = self._metrics.values("events")
        return {role.name: sum(n for (name, _), n in counts.items() if name == role.name) for role in self._roles}

    def _gauges(self) -> dict[str, Any]:
        windows = {key: window for key, window in self._metrics.windows().items() if key[0] in self._models}
        versions = self._metrics.values("model_version")
        return {
            "quality": {", ".join(key): window.metrics().get(self._metric) for key, window in windows.items()},
            "lag": {role: lag for (role,), lag in self._metrics.values("lag_events").items()},
            "version": versions.get(("scorer",), versions.get(("trainer",))),
        }

    def _problems(self) -> list[str]:
        metrics, recent = self._metrics, time.time() - _RECENT_DRIFT_SECONDS
        problems = [f"The {role.name} is waiting for {cause}." for role in self._roles if (cause := role.waiting_for)]
        problems += [f"In recent events: {warning}." for role in self._roles for warning in role.warnings]
        if metrics.value("model_source_up", "scorer") == 0:
            problems.append("The scorer cannot refresh its model from Redis.")
        if metrics.value("model_pinned", "scorer"):
            problems.append("Serving is pinned to one version.")
        drifts = {f"{kind} of {of}" for (_, kind, of), at in metrics.values("drift_age_seconds").items() if at > recent}
        return problems + [f"Drift in the last ten minutes: {', '.join(sorted(drifts))}."] * bool(drifts)
