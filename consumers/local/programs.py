"""The servers' programs: from PATH where they are new enough, else installed once into the user's cache."""

import asyncio
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from stream_learner.cli.terminal import say
from stream_learner.core.errors import StreamLearnerError

# Not 4.3 or 4.4: they drop the marker that ends a transaction while its partition has no leader.
KAFKA_VERSION = "4.2.2"
_JARS = [f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}", "org.apache.logging.log4j:log4j-slf4j-impl:2.25.5"]
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


class LocalServerError(StreamLearnerError):
    """A local server could not be installed or started."""


class _Requirement(NamedTuple):
    package: str  # on conda-forge
    version_flag: str
    least_version: tuple[int, int]


_REQUIREMENTS = {
    "java": _Requirement("openjdk>=17,<22", "-version", (17, 0)),
    "mvn": _Requirement("maven", "--version", (3, 6)),
    "redis-server": _Requirement("redis-server>=7", "--version", (7, 0)),
    "prometheus": _Requirement("prometheus", "--version", (2, 30)),
}


def _is_new_enough(path: str, need: _Requirement) -> bool:
    done = subprocess.run([path, need.version_flag], capture_output=True, text=True, check=False)
    found = re.search(r'(?:version "?|v=|Maven )(\d+)(?:\.(\d+))?', done.stdout + done.stderr)
    return not done.returncode and found is not None and (int(found[1]), int(found[2] or 0)) >= need.least_version


def _cached(name: str, install: Callable[[Path], None]) -> Path:
    """Return a folder in the cache, which `install` fills unless an earlier call finished doing so."""
    if not all(map(find_spec, ("rattler", "filelock", "platformdirs"))):
        raise LocalServerError("local servers need the extra `local`: in a clone, pip install '.[local]'")
    from filelock import FileLock
    from platformdirs import user_cache_path

    folder = Path(os.environ.get("STREAM_LEARNER_CACHE") or user_cache_path("stream-learner")).absolute() / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / ".complete").exists():
            say(f"Installing {name} into {folder}, this once.")
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            (folder / ".complete").touch()
    return folder


async def _install_package(package: str, prefix: Path) -> None:
    import rattler

    try:
        records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, target_prefix=prefix, show_progress=False)
    except Exception as error:  # its exceptions share no base
        raise LocalServerError(f"cannot install {package} from conda-forge: {error}") from None


@cache
def program(name: str) -> Path:
    """Return the path of a program, and install it first if need be."""
    need = _REQUIREMENTS[name]
    if (path := shutil.which(name)) and _is_new_enough(path, need):
        return Path(path)
    return _cached(name, lambda prefix: asyncio.run(_install_package(need.package, prefix))) / "bin" / name


def _fetch_jars(folder: Path) -> None:
    dependency = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
    dependencies = "".join(dependency.format(*jar.split(":")) for jar in _JARS)
    about = "<groupId>local</groupId><artifactId>kafka</artifactId><version>1</version>"
    pom = f"<project><modelVersion>4.0.0</modelVersion>{about}<dependencies>{dependencies}</dependencies></project>"
    environment = dict(os.environ)
    if shutil.which("java") != str(program("java")):
        environment["JAVA_HOME"] = str(program("java").resolve().parents[1])
    with tempfile.TemporaryDirectory() as work:
        Path(work, "pom.xml").write_text(pom)
        command = [str(program("mvn")), "-q", "-B", _COPY_JARS, "-DincludeScope=runtime", f"-DoutputDirectory={folder}"]
        done = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        output = (done.stdout + done.stderr).strip()[:400]
        raise LocalServerError(f"Maven could not fetch Kafka {KAFKA_VERSION}: {output}")


def kafka_classpath() -> str:
    return str(_cached(f"kafka-{KAFKA_VERSION}", _fetch_jars) / "*")
