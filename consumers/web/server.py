"""The HTTP port: the live page, /metrics, /healthz and /readyz. It changes nothing."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPMethod, HTTPStatus
from importlib.resources import files
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

import msgspec
from flask import Flask, Response, request
from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from consumers.monitoring.metrics import Metrics
from consumers.runtime.role import Role
from consumers.web.live import LivePage
from stream_learner.pipeline.config import Config

_POLICY = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:"


class _SilentHandler(WSGIRequestHandler):
    timeout = 30

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _answer(body: bytes | str, kind: str = "text/plain", status: HTTPStatus = HTTPStatus.OK) -> Response:
    headers = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff"}
    return Response(body, f"{status} {status.phrase}", headers, content_type=f"{kind}; charset=utf-8")


def _health(problems: list[str]) -> Response:
    return _answer("\n".join(problems) + "\n", status=HTTPStatus.SERVICE_UNAVAILABLE) if problems else _answer("ok\n")


def _file(package: str, name: str, kind: str) -> Response:
    return _answer(files(package).joinpath(name).read_bytes(), kind)


def _live_data(page: LivePage) -> Response:
    try:
        since = float(request.query_string.removeprefix(b"since=") or 0)
    except ValueError:
        return _answer("expected ?since=SECONDS\n", status=HTTPStatus.BAD_REQUEST)
    return _answer(msgspec.json.encode(page.data(since)), "application/json")


def _application(metrics: Metrics, roles: Sequence[Role], page: LivePage) -> Flask:
    registry = CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)
    views: dict[str, Callable[[], Any]] = {
        "/": lambda: _file("consumers.web", "page/index.html", "text/html"),
        "/live.css": lambda: _file("consumers.web", "page/live.css", "text/css"),
        "/live.js": lambda: _file("consumers.web", "page/live.js", "text/javascript"),
        "/plotly.js": lambda: _file("plotly", "package_data/plotly.min.js", "text/javascript"),
        "/live.json": lambda: _live_data(page),
        "/metrics": lambda: make_wsgi_app(registry),
        "/healthz": lambda: _health([f"{role.name} is stuck" for role in roles if role.is_stuck]),
        "/readyz": lambda: _health([f"{r.name} is waiting for {cause}" for r in roles if (cause := r.waiting_for)]),
    }
    app = Flask(__name__, static_folder=None)
    for path, view in views.items():
        # Any method, since a load balancer may probe with OPTIONS, which Flask would itself answer with 200.
        app.add_url_rule(path, path, view, methods=list(HTTPMethod))
    app.register_error_handler(404, lambda _: _answer("not found\n", status=HTTPStatus.NOT_FOUND))
    return app


@contextmanager
def serving(config: Config, metrics: Metrics, roles: Sequence[Role], host: str, port: int) -> Iterator[int]:
    """Serve HTTP during the block, and yield the port, which the system chooses if `port` is 0."""
    page, closing = LivePage(config, metrics, roles), threading.Event()
    with make_server(host, port, _application(metrics, roles, page), ThreadingWSGIServer, _SilentHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="metrics", daemon=True).start()
        threading.Thread(target=page.record, args=(closing,), name="live", daemon=True).start()
        try:
            yield server.server_port
        finally:
            closing.set()
            server.shutdown()
