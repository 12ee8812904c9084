"""What docker-compose.yml sets up, without its containers; and the commands that start local servers."""

import json
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from consumers.local.servers import HOST
from harness.rig import COMMAND, Rig, wait_for
from tests.support.containers import COMPOSE

ROOT = Path(__file__).resolve().parents[2]


def test_compose_opens_ports_on_loopback_only_and_mounts_files_that_exist():
    assert all(port.startswith("127.0.0.1:") for service in COMPOSE.values() for port in service.get("ports", []))
    mounts = [re.search(r"\./[^:}]+", volume) for service in COMPOSE.values() for volume in service["volumes"]]
    assert all((ROOT / mount[0]).exists() for mount in mounts if mount)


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
    done = subprocess.run(
        [*COMMAND, "demo", "--seconds", "10"], capture_output=True, text=True, timeout=180, check=True
    )
    assert float(re.findall(r"rolling AUC (\S+)", done.stdout)[-1]) > 0.7
    assert "stream-learner publish" in done.stderr and "Watch it live at http://127.0.0.1:" in done.stderr
