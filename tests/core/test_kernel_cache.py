"""The cache of compiled kernels, on a copy of the package that a test may edit."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT

SCRIPT = """
from stream_learner.core import draws
print(draws.uniforms(1, 1)[0], sum(draws._draw.stats.cache_hits.values()))
"""


@pytest.fixture
def package(tmp_path):
    return shutil.copytree(ROOT / "stream_learner", tmp_path / "stream_learner", ignore=lambda *_: ["__pycache__"])


def draw(package, **environment):
    """A kernel's result, which depends on a helper in another file, and whether the kernel came from the cache."""
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | environment
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=package.parent, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    value, hits = done.stdout.split()
    return value, hits == "1"


def test_an_edit_to_a_helper_in_another_file_compiles_again(package):
    (first, _), again = draw(package), draw(package)
    assert again == (first, True)
    helper = package / "core" / "hashing.py"
    helper.write_text(helper.read_text().replace("2.0**-53", "2.0**-54"))
    assert draw(package) == (str(float(first) / 2), False)
    assert len(list(package.rglob("*_draw*.nbc"))) == 1


def test_an_edit_in_another_folder_compiles_again(package):
    first, _ = draw(package)
    with (package / "features" / "scaling.py").open("a") as file:
        file.write("REACH = 20.0\n")
    assert draw(package) == (first, False)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:999] + data[1000:]])
def test_a_damaged_file_is_compiled_again_and_replaced(package, damage):
    first, _ = draw(package)
    for path in package.rglob("*.nbc"):
        path.write_bytes(damage(path.read_bytes()))
    assert [draw(package), draw(package)] == [(first, False), (first, True)]


def test_kernels_run_where_no_folder_can_be_written(package, tmp_path):
    """A file in the place of each folder stops root too, as permissions would not."""
    (blocked := tmp_path / "blocked").touch()
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    value, was_cached = draw(package, **places)
    assert 0 < float(value) < 1 and not was_cached
