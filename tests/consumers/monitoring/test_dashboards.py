"""The shipped dashboards and alert rules, against real Prometheus."""

import json
import re
import subprocess
import urllib.parse
from pathlib import Path

from ruamel.yaml import YAML

from consumers.local import clicks
from consumers.local.servers import HOST, Server, free_ports
from harness.rig import Rig, get, wait_for
from stream_learner.config.loading import read_yaml
from tests.support.containers import COMPOSE

ROOT = Path(__file__).resolve().parents[3]
RULES = ROOT / "dashboards" / "prometheus"
BOARDS = [json.loads(path.read_text()) for path in (ROOT / "dashboards" / "grafana" / "dashboards").glob("*.json")]


def test_each_alert_passes_its_case_and_has_a_runbook_entry(tool):
    done = subprocess.run(
        [tool("promtool"), "test", "rules", RULES / "alerts.test.yml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    alerts = sorted(re.findall(r"- alert: (\w+)", (RULES / "alerts.yml").read_text()))
    assert alerts == sorted(case["name"] for case in read_yaml(RULES / "alerts.test.yml")["tests"])
    assert alerts == sorted(re.findall(r"^### (\w+)", (ROOT / "docs" / "runbook.md").read_text(), re.MULTILINE))


class Prometheus(Server):
    """With the shipped configuration, but for its intervals and where it finds its targets."""

    def __init__(self, program, folder, roles):
        settings, (port,) = read_yaml(RULES / "prometheus.yml"), free_ports(1)
        settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        settings["rule_files"] = [str(RULES / name) for name in settings["rule_files"]]
        del settings["scrape_configs"][0]["dns_sd_configs"]
        settings["scrape_configs"][0]["static_configs"] = [{"targets": [f"{HOST}:{role.port}" for role in roles]}]
        YAML(typ="safe").dump(settings, folder / "prometheus.yml")
        super().__init__("Prometheus", [program, f"--web.listen-address={HOST}:{port}"], folder, port)

    def api(self, path, **query):
        status, body = get(f"http://{HOST}:{self.port}/api/v1/{path}?{urllib.parse.urlencode(query)}")
        assert status in (200, 503), body
        return json.loads(body)["data"] if status == 200 else {}

    def has_data(self, expression, rig):
        query = expression.replace("$pipeline", rig.name).replace("$__rate_interval", "10s")
        return any(series["value"][1] != "NaN" for series in self.api("query", query=query).get("result", []))


def troubled_clicks():
    """Batches with bad events and without one field, whose concept and prices change every 3,000 events."""
    for number, (events, _) in enumerate(clicks.impressions(chunk=300)):
        is_changed, parsed = number // 10 % 2, map(json.loads, events)
        events = [
            event
            | {"query": None, "price": event["price"] * (1 + 9 * is_changed)}
            | {"clicked": (event["site"] < "n") != is_changed}
            for event in parsed
        ]
        yield events, [b"not json", b'{"price": "high"}', b'{"clicked": "maybe"}'] * 30


def test_every_query_names_real_metrics_and_every_panel_has_data(rig, local_program, tmp_path, cli):
    rig.configure(read_yaml(ROOT / "examples" / "quickstart.yaml"))
    cli(COMPOSE["topic"]["command"][0], rig.path)
    roles = [rig.start(COMPOSE[name]["command"][0]) for name in ("trainer", "scorer", "evaluator")]
    late = rig.enter_context(Rig(rig.addresses, tmp_path))
    label = {"field": "price", "task": "regression", "topic": f"{late.name}.labels", "wait": "5s", "missing": "skip"}
    late.configure({"features": {"category": ["site"]}, "label": label})
    cli("topics", late.path)
    roles += [late.start(role) for role in ("trainer", "scorer", "evaluator")]
    prometheus = Prometheus(local_program("prometheus"), tmp_path, roles)
    rig.callback(prometheus.kill)
    prometheus.start()
    for role in roles:
        role.ready()

    targets = [target for board in BOARDS for panel in board["panels"] for target in panel["targets"]]
    queries = {query["expr"] for query in (*targets, *(board["annotations"]["list"][0] for board in BOARDS))}
    alerts = ("EventsRejected", "LabelsUnusable", "FieldAbsent", "LossDrift", "InputDrift")
    empty, batches = queries | {f'ALERTS{{alertname="{alert}"}}' for alert in alerts}, troubled_clicks()

    def all_have_data():
        events, bad = next(batches)
        records = [json.dumps(event).encode() for event in events]
        rig.produce(records + bad)
        for topic in (label["topic"], late.deployment.events):
            late.produce(records, topic=topic)
        empty.difference_update([query for query in empty if any(prometheus.has_data(query, of) for of in (rig, late))])
        return not empty

    wait_for(all_have_data, 90, empty)
    rules = [rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}
    texts = [
        *queries,
        *(rule["query"] for rule in rules),
        *(board["templating"]["list"][0]["query"] for board in BOARDS),
    ]
    unknown = {name for text in texts for name in re.findall(r"stream_learner_\w+|pipeline:\w+", text)}
    wait_for(lambda: unknown.difference_update(prometheus.api("label/__name__/values")) or not unknown, 20, unknown)
