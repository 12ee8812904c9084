"""The demo: local servers, the service and a live stream, with a display of how it is going."""

import json
import random
import shlex
import threading
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import chain
from typing import Any, TypeAlias

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from consumers.admin.publishing import Publisher
from consumers.kafka import open_consumer
from consumers.local.servers import HOST, local_servers
from consumers.monitoring.metrics import values
from consumers.service import ROLES, Service
from consumers.topics.deployment import Deployment
from consumers.topics.setup import create_inputs
from stream_learner.cli.terminal import say
from stream_learner.core.text import printable
from stream_learner.pipeline.config import Config, load_config

EventsAndLabels: TypeAlias = tuple[list[bytes], list[bytes]]  # events, and their late labels
_LONGEST_DELAY_SECONDS = 1.2
_TITLES = {"auc": "AUC", "log_loss": "log loss", "accuracy": "accuracy", "rmse": "RMSE", "kmeans_cost": "k-means cost"}


class _Display:
    def __init__(self, service: Service, config: Config) -> None:
        self._metrics, self._config = service.metrics, config
        self._history = deque([(time.monotonic(), 0.0)], maxlen=8)
        self.latest: deque[bytes] = deque(maxlen=3)

    def _headline(self) -> str:
        events = values(self._metrics.events)
        predicted, learned = events["scorer", "predicted"], events["trainer", "learned"]
        version = values(self._metrics.model_version).get(("scorer",), 0)
        self._history.append((time.monotonic(), predicted))
        rate = (predicted - self._history[0][1]) / (self._history[-1][0] - self._history[0][0])
        return f"{rate:,.0f} events/s | {learned:,.0f} learned | {predicted:,.0f} predictions | version {version:.0f}"

    def _served(self, model: str) -> dict[str, float]:
        window = self._metrics.rolling.windows().get((model, "served"))
        return window.metrics() if window else {}

    def line(self) -> str:
        served = self._served(next(iter(self._config.models)))
        shown = [f"rolling {title} {served[name]:.3f}" for name, title in _TITLES.items() if name in served]
        return " | ".join([self._headline(), *shown[:1]])

    def panel(self) -> Group:
        table = Table("model", *_TITLES.values(), title=f"Served, last {self._config.service.window:,} events")
        for model in self._config.models:
            served = self._served(model)
            table.add_row(Text(model), *(f"{served[name]:.3f}" if name in served else "" for name in _TITLES))
        latest = (Text(line, "dim", no_wrap=True) for line in self.predictions())
        return Group(Text(self._headline(), "bold"), table, *latest)

    def predictions(self) -> list[str]:
        return [printable(value.decode(errors="replace")) for value in self.latest]


def _stream(deployment: Deployment, chunks: Iterable[EventsAndLabels], rate: float, stopping: threading.Event) -> None:
    """Publish the chunks. Each one's labels follow its events after a random delay."""
    delays, due = random.Random(0), list[tuple[float, bytes]]()
    with ExitStack() as stack:
        publisher = stack.enter_context(Publisher(deployment, deployment.events, rate=rate))
        late = [stack.enter_context(Publisher(deployment, topic)) for topic in deployment.label_topics]
        for events, labels in chunks:
            for _ in publisher.send(events):
                now = time.monotonic()
                if ready := [label for when, label in due if when <= now]:
                    due = [(when, label) for when, label in due if when > now]
                    list(late[0].send(ready))
                if stopping.is_set():
                    return
            due += [(time.monotonic() + delays.uniform(0.1, _LONGEST_DELAY_SECONDS), label) for label in labels]


def _watch(service: Service, deployment: Deployment, seconds: float, stopping: threading.Event) -> None:
    display, console = _Display(service, deployment.config), Console()
    end, next_line = time.monotonic() + seconds, time.monotonic() + 2
    with closing(open_consumer(deployment.config.kafka, deployment.named("reader"))) as consumer:
        consumer.assign({(deployment.predictions, 0): 0})
        with Live(console=console, auto_refresh=False, transient=not console.is_terminal) as live:
            while time.monotonic() < end and not stopping.wait(0.25):
                display.latest.extend(consumer.poll(50_000, 0.05).records.column("value"))
                if console.is_terminal:
                    live.update(display.panel(), refresh=True)
                elif time.monotonic() > next_line:
                    print(display.line(), flush=True)
                    next_line += 2
    if not console.is_terminal:
        print(*display.predictions(), display.line(), sep="\n")


def run(
    content: dict[str, Any], chunks: Iterable[EventsAndLabels], rate: float, seconds: float, stopping: threading.Event
) -> None:
    """Run the demo on `content`, which is a configuration without addresses."""
    chunks = iter(chunks)
    first = next(chunks)
    say("Starting Kafka and Redis on this machine.")
    with local_servers() as servers:
        content = content | {"kafka": {"brokers": servers.addresses["kafka"]}, "redis": servers.addresses["redis"]}
        path = servers.folder / "demo.yaml"
        path.write_text(json.dumps(content, indent=2))
        deployment = Deployment(load_config(content))  # not from the environment, which may name real servers
        service = Service(deployment, list(ROLES), stopping)
        with deployment.cluster() as cluster:
            create_inputs(cluster, deployment, 1)
        with service.running(HOST, None), ThreadPoolExecutor(1) as thread:
            while any(role.waiting_for for role in service.roles):
                if stopping.wait(0.1):
                    return
            say(f"Watch it live at {service.url} (metrics are at {service.url}metrics).")
            say("Ctrl-C stops everything. To try an event of your own:")
            say(f"  echo {shlex.quote(first[0][0].decode(errors='replace'))} | stream-learner publish {path} -")
            for label in first[1][:1]:
                say(f"  echo {shlex.quote(label.decode())} | stream-learner publish {path} - --labels")
            say(f"  stream-learner tail {path}")
            say(f"  stream-learner versions {path}")
            stream = thread.submit(_stream, deployment, chain([first], chunks), rate, stopping)
            stream.add_done_callback(lambda done: stopping.set() if done.exception() else None)
            try:
                _watch(service, deployment, seconds, stopping)
            finally:
                stopping.set()
            stream.result()
