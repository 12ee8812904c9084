"""The HTTP port: the live page, /metrics, /healthz and /readyz. It changes nothing."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

import msgspec
from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from consumers.monitoring import live
from consumers.monitoring.metrics import Metrics
from consumers.runtime.role import Role
from stream_learner.pipeline.config import Config

_HEADERS = [("Content-Security-Policy", live.POLICY), ("X-Content-Type-Options", "nosniff")]


class _SilentHandler(WSGIRequestHandler):
    timeout = 30

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _answer(path: str, query: str, roles: Sequence[Role], page: live.Live) -> tuple[str, str, bytes]:
    """The status, the type and the body."""
    if path in live.FILES:
        return "200 OK", live.FILES[path][2], live.read_file(path)
    if path == "/live.json":
        try:
            since = float(query.removeprefix("since=") or 0)
        except ValueError:
            return "400 Bad Request", "text/plain", b"expected ?since=SECONDS\n"
        return "200 OK", "application/json", msgspec.json.encode(page.data(since))
    if path == "/healthz":
        problems = [f"{role.name} is stuck" for role in roles if role.is_stuck]
    elif path == "/readyz":
        problems = [f"{role.name} is waiting for {cause}" for role in roles if (cause := role.waiting_for)]
    else:
        return "404 Not Found", "text/plain", b"not found\n"
    status = "503 Service Unavailable" if problems else "200 OK"
    return status, "text/plain", "\n".join([*(problems or ["ok"]), ""]).encode()


def _application(metrics: Metrics, roles: Sequence[Role], page: live.Live) -> Any:
    registry = CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)
    scrape = make_wsgi_app(registry)

    def application(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            return scrape(environ, start_response)
        status, kind, body = _answer(environ["PATH_INFO"], environ["QUERY_STRING"], roles, page)
        start_response(status, [("Content-Type", f"{kind}; charset=utf-8"), *_HEADERS])
        return [body]

    return application


@contextmanager
def serving(config: Config, metrics: Metrics, roles: Sequence[Role], host: str, port: int) -> Iterator[int]:
    """Gives the port, which the system chooses where `port` is 0."""
    page, closing = live.Live(config, metrics, roles), threading.Event()
    with make_server(host, port, _application(metrics, roles, page), ThreadingWSGIServer, _SilentHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="metrics", daemon=True).start()
        threading.Thread(target=page.record, args=(closing,), name="live", daemon=True).start()
        try:
            yield server.server_port
        finally:
            closing.set()
            server.shutdown()
