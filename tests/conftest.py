import gc
import os
import shutil
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"

for variable in [name for name in os.environ if name.startswith("STREAM_LEARNER_") and name != "STREAM_LEARNER_CACHE"]:
    del os.environ[variable]  # they may name a developer's real servers

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def lacking(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def pytest_collection_modifyitems(items):
    for item in items:
        if {"addresses", "own_servers", "local_program", "tool"}.intersection(getattr(item, "fixturenames", ())):
            item.add_marker("servers")


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        lacking(f"the public data sets are not in {DATA}")
    return DATA


@pytest.fixture(scope="session")
def local_program():
    from consumers.local.programs import LocalServerError, kafka_classpath, program

    def find(name):
        try:
            return kafka_classpath() if name == "kafka" else program(name)
        except LocalServerError as error:
            lacking(str(error))

    return find


@pytest.fixture(scope="session")
def tool():
    """Finds a program that `.ci/run` installs."""
    places = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return lambda name: shutil.which(name, path=places) or lacking(f"{name} is not installed; see .ci/run")


@pytest.fixture
def own_servers(local_program):
    """Starts local servers that a test may kill."""
    from consumers.local.servers import local_servers

    for name in ("redis-server", "kafka"):
        local_program(name)
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(local_servers(**options))


@pytest.fixture(scope="session")
def addresses(local_program):
    """Kafka and Redis for the whole run: in containers where a Docker engine answers, else local."""
    from consumers.local.servers import local_servers
    from tests.support import containers

    if containers.docker_answers():
        with containers.servers() as found:
            yield found
        return
    for name in ("redis-server", "kafka"):
        local_program(name)
    with local_servers() as servers:
        yield servers.addresses


@pytest.fixture
def rig(addresses, tmp_path):
    from harness.rig import Rig

    with Rig(addresses, tmp_path) as rig:
        yield rig


@pytest.fixture
def store(rig):
    with closing(rig.deployment.store()) as store:
        yield store


@pytest.fixture(params=["kafka-python", "librdkafka"])
def client(request):
    return request.param


@pytest.fixture
def each_rig(rig, client):
    """A rig for each Kafka client."""
    rig.client = client
    rig.configure()
    return rig


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command in this process. With `fails`, it must give one line of error, which is returned."""
    from consumers.cli import main

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["stream-learner", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        gc.unfreeze()
        outcome = Outcome(stopped.value.code, *capsys.readouterr())
        assert outcome.code == (1 if fails else 0), outcome
        if not fails:
            return outcome
        (error,) = [line for line in outcome.err.splitlines() if line.startswith("error: ")]
        return error

    return run
