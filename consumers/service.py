"""Roles running in one process, each in a thread, behind one metrics port."""

import logging
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from consumers.errors import ServiceError
from consumers.evaluator.evaluator import Evaluator
from consumers.kafka import client_name
from consumers.monitoring.metrics import Metrics
from consumers.runtime.role import Role
from consumers.scorer.scorer import Scorer
from consumers.topics.deployment import Deployment
from consumers.trainer.trainer import Trainer
from consumers.web.server import serving

log = logging.getLogger(__name__)
ROLES: dict[str, type[Role]] = {role.name: role for role in (Trainer, Scorer, Evaluator)}
DEFAULT_PORT = 9464


class Service:
    """Runs some of a pipeline's roles in this process, each in its own thread, and serves their HTTP port."""

    def __init__(self, deployment: Deployment, roles: Sequence[str], stopping: threading.Event) -> None:
        self._deployment, self._stopping = deployment, stopping
        self.metrics = Metrics(deployment.config)
        self.roles = [ROLES[name](deployment, self.metrics, stopping) for name in roles]
        self.url = ""

    @contextmanager
    def running(self, host: str, port: int | None) -> Iterator[None]:
        """Run the roles during the block. One that fails stops the others, and its error is raised at the end."""
        client = client_name(self._deployment.config.kafka)
        with ExitStack() as stack:
            url = self.url = f"http://{host}:{self._listen(stack, host, port)}/"
            log.info("%s on %s; live page at %s, metrics at %smetrics", self._deployment.config.name, client, url, url)
            threads = stack.enter_context(ThreadPoolExecutor(len(self.roles)))
            outcomes = [threads.submit(role.run) for role in self.roles]
            for outcome in outcomes:
                outcome.add_done_callback(lambda _: self._stopping.set())
            try:
                yield
            finally:
                self._stopping.set()
        for outcome in outcomes:
            outcome.result()

    def _listen(self, stack: ExitStack, host: str, port: int | None) -> int:
        try:
            chosen = DEFAULT_PORT if port is None else port
            return stack.enter_context(serving(self._deployment.config, self.metrics, self.roles, host, chosen))
        except OSError as error:
            if port is None:  # as when a second role runs on this machine
                return self._listen(stack, host, 0)
            reason = error.strerror
            raise ServiceError(f"cannot serve metrics on {host}:{port} ({reason}); see --metrics-port") from None
