"""What docker-compose.yml sets up, without its containers; and the commands that start local servers."""

import json
import re
import signal
import subprocess
import urllib.parse
from pathlib import Path

import psutil
import pytest
from ruamel.yaml import YAML

from consumers.local import clicks
from consumers.local.servers import HOST, Server, free_ports
from stream_learner.config import read_yaml
from tests.support.containers import COMPOSE
from tests.support.rig import COMMAND, Rig, get, wait_for

ROOT = Path(__file__).resolve().parents[2]
DASHBOARDS = ROOT / "dashboards"


def test_compose_opens_ports_on_loopback_only_and_mounts_files_that_exist():
    assert all(port.startswith("127.0.0.1:") for service in COMPOSE.values() for port in service.get("ports", []))
    mounts = [re.search(r"\./[^:}]+", volume) for service in COMPOSE.values() for volume in service["volumes"]]
    assert all((ROOT / mount[0]).exists() for mount in mounts if mount)


def start_prometheus(program, folder, targets):
    """With the shipped configuration, but for where it finds its targets."""
    settings, (port,) = read_yaml(DASHBOARDS / "prometheus" / "prometheus.yml"), free_ports(1)
    settings["global"] = {"scrape_interval": "500ms", "evaluation_interval": "1s"}
    settings["rule_files"] = [str(DASHBOARDS / "prometheus" / name) for name in settings["rule_files"]]
    del settings["scrape_configs"][0]["dns_sd_configs"]
    settings["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
    YAML(typ="safe").dump(settings, folder / "prometheus.yml")
    return Server("Prometheus", [program, f"--web.listen-address={HOST}:{port}"], folder, port)


def test_every_panel_has_data_and_the_alerts_see_bad_events(rig, local_program, tmp_path, cli):
    rig.configure(read_yaml(ROOT / "examples" / "quickstart.yaml"))
    cli(COMPOSE["topic"]["command"][0], rig.path)
    roles = [rig.start(COMPOSE[name]["command"][0]) for name in ("trainer", "scorer", "evaluator")]
    joined = rig.enter_context(Rig(rig.addresses, tmp_path))
    joined.configure(clicks.CONFIG | {"label": clicks.CONFIG["label"] | {"topic": f"{joined.name}.labels"}})
    cli("topics", joined.path)
    roles.append(joined.start("trainer"))
    prometheus = start_prometheus(local_program("prometheus"), tmp_path, [f"{HOST}:{role.port}" for role in roles])
    rig.callback(prometheus.kill)
    prometheus.start()
    chunks = clicks.impressions(chunk=100)

    def api(path, **query):
        status, body = get(f"http://{HOST}:{prometheus.port}/api/v1/{path}?{urllib.parse.urlencode(query)}")
        assert status in (200, 503), body
        return json.loads(body)["data"] if status == 200 else {}

    def has_data(expression):
        events = [b'{"clicked":%d,' % (index % 2) + event[1:] for index, event in enumerate(next(chunks)[0])]
        events = [event.replace(b'"query"', b'"renamed"') for event in events]
        rig.produce(events + [b"not json", b'{"clicked": "maybe"}'] * 10)
        query = expression.replace("$pipeline", rig.name).replace("$__rate_interval", "5s")
        return [series for series in api("query", query=query).get("result", []) if series["value"][1] != "NaN"]

    for path in (DASHBOARDS / "grafana" / "dashboards").glob("*.json"):
        for target in (target for panel in json.loads(path.read_text())["panels"] for target in panel["targets"]):
            wait_for(lambda target=target: has_data(target["expr"]), 60, target["expr"])
    for alert in ("EventsRejected", "LabelsUnusable", "FieldAbsent"):
        wait_for(lambda alert=alert: has_data(f'ALERTS{{alertname="{alert}"}}'), 60, alert)
    rules = [rule for group in api("rules")["groups"] for rule in group["rules"]]
    used = {name for rule in rules for name in re.findall(r"stream_learner_\w+", rule["query"])}
    wait_for(lambda: used <= set(api("label/__name__/values")))
    assert {rule["health"] for rule in rules} == {"ok"}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_servers_answer_and_never_outlive_the_command(how, own_servers, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([*COMMAND, "servers", "--json"], stdout=subprocess.PIPE) as command:
        try:
            with Rig(json.loads(command.stdout.readline()), tmp_path) as rig:
                rig.create_topic()
                assert rig.redis.ping()
            children = psutil.Process(command.pid).children()
            listening = [c for child in children for c in child.net_connections() if c.status == psutil.CONN_LISTEN]
            assert {connection.laddr.ip.removeprefix("::ffff:") for connection in listening} == {HOST}
        finally:
            command.send_signal(how)
    wait_for(lambda: all(not child.is_running() or child.status() == psutil.STATUS_ZOMBIE for child in children), 20)


def test_the_demo_learns(own_servers):
    done = subprocess.run([*COMMAND, "demo", "--seconds", "7"], capture_output=True, text=True, timeout=180, check=True)
    assert float(re.findall(r"rolling AUC (\S+)", done.stdout)[-1]) > 0.7
    assert "stream-learner publish" in done.stderr
