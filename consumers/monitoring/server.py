"""The HTTP port: /metrics, /healthz and /readyz."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from consumers.monitoring.metrics import Metrics
from consumers.role import Role


class _SilentHandler(WSGIRequestHandler):
    timeout = 30

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _application(metrics: Metrics, roles: Sequence[Role]) -> Any:
    registry = CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)
    scrape = make_wsgi_app(registry)

    def application(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/healthz":
            problems = [f"{role.name} is stuck" for role in roles if role.is_stuck]
        elif environ["PATH_INFO"] == "/readyz":
            problems = [f"{role.name} is waiting for {cause}" for role in roles if (cause := role.waiting_for)]
        else:
            return scrape(environ, start_response)
        start_response("503 Service Unavailable" if problems else "200 OK", [("Content-Type", "text/plain")])
        return ["\n".join([*(problems or ["ok"]), ""]).encode()]

    return application


@contextmanager
def serving(metrics: Metrics, roles: Sequence[Role], host: str, port: int) -> Iterator[int]:
    """Gives the port, which the system chooses where `port` is 0."""
    with make_server(host, port, _application(metrics, roles), ThreadingWSGIServer, _SilentHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="metrics", daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
