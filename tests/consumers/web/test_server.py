from http.client import HTTPConnection
from types import SimpleNamespace

import pytest

from consumers.monitoring.metrics import Metrics
from consumers.web.server import serving
from harness import streams
from stream_learner.pipeline.config import load_config


@pytest.fixture(scope="module")
def ask():
    config = load_config(streams.config())
    role = SimpleNamespace(name="scorer", is_stuck=False, waiting_for="a model", warnings=[])
    with serving(config, Metrics(config), [role], "127.0.0.1", 0) as port:

        def ask(path, method="GET"):
            connection = HTTPConnection("127.0.0.1", port)
            connection.request(method, path)
            with connection.getresponse() as response:
                return response.status, response.headers, response.read()

        yield ask


@pytest.mark.parametrize(
    ("path", "status", "kind"),
    [
        ("/", 200, "text/html"),
        ("/live.css", 200, "text/css"),
        ("/live.js", 200, "text/javascript"),
        ("/plotly.js", 200, "text/javascript"),
        ("/live.json", 200, "application/json"),
        ("/live.json?since=1.5", 200, "application/json"),
        ("/live.json?since=soon", 400, "text/plain"),
        ("/healthz", 200, "text/plain"),
        ("/index.html", 404, "text/plain"),
    ],
)
def test_each_path_has_its_status_and_headers(ask, path, status, kind):
    found, headers, _ = ask(path)
    assert (found, headers["Content-Type"]) == (status, f"{kind}; charset=utf-8")
    assert headers["X-Content-Type-Options"] == "nosniff" and "default-src 'none'" in headers["Content-Security-Policy"]


@pytest.mark.parametrize("method", ["GET", "OPTIONS", "POST"])
def test_a_probe_gets_the_truth_with_any_method(ask, method):
    status, _, body = ask("/readyz", method)
    assert (status, body) == (503, b"scorer is waiting for a model\n")


def test_metrics_are_served_as_prometheus_text(ask):
    status, headers, _ = ask("/metrics")
    assert status == 200 and headers["Content-Type"].startswith("text/plain; version=")
