"""The HTTP port: the live page, /metrics, /healthz and /readyz. It changes nothing."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

import msgspec
from flask import Flask, Response, request, send_file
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


def _health(problems: list[str]) -> Response:
    return Response("\n".join(problems or ["ok"]) + "\n", 503 if problems else 200, mimetype="text/plain")


def _application(metrics: Metrics, roles: Sequence[Role], page: LivePage) -> Flask:
    registry = CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)
    app = Flask(__name__, static_folder="page", static_url_path="")
    app.add_url_rule("/", "page", lambda: app.send_static_file("index.html"))
    app.add_url_rule("/plotly.js", "plotly", lambda: send_file(str(files("plotly") / "package_data/plotly.min.js")))
    app.add_url_rule("/metrics", "metrics", lambda: make_wsgi_app(registry))
    app.register_error_handler(404, lambda _: Response("not found\n", 404, mimetype="text/plain"))

    @app.get("/live.json")
    def live_data() -> Response:
        try:
            since = float(request.args.get("since") or 0)
        except ValueError:
            return Response("expected ?since=SECONDS\n", 400, mimetype="text/plain")
        return Response(msgspec.json.encode(page.data(since)), mimetype="application/json")

    @app.get("/healthz")
    def liveness() -> Response:
        return _health([f"{role.name} is stuck" for role in roles if role.is_stuck])

    @app.get("/readyz")
    def readiness() -> Response:
        return _health([f"{role.name} is waiting for {cause}" for role in roles if (cause := role.waiting_for)])

    @app.after_request
    def secure(response: Response) -> Response:
        response.headers.update({"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff"})
        return response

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
