"""A kind in a user's own package: found by its entry point, checked, trained and stored like any other."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import tomllib

import pytest

from harness import streams
from stream_learner import CheckpointError, Pipeline
from stream_learner.learners import base
from stream_learner.learners.registry import ENTRY_POINTS
from tests.conftest import ROOT

EXAMPLE = ROOT / "examples" / "own-learner"


@pytest.fixture
def site(tmp_path):
    """The example, laid out as pip installs it."""
    points = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"][ENTRY_POINTS]
    (about := tmp_path / "ftrl_learner-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: ftrl-learner\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text(f"[{ENTRY_POINTS}]\nftrl = {points['ftrl']}\n")
    shutil.copy(EXAMPLE / "ftrl_learner.py", tmp_path)
    return tmp_path


def python(site, *arguments):
    path = os.pathsep.join([str(site), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | {"PYTHONPATH": path}
    return subprocess.run([sys.executable, *arguments], cwd=site, env=environment, capture_output=True, text=True)


def edit(site, old, new):
    source = (site / "ftrl_learner.py").read_text()
    assert old in source
    (site / "ftrl_learner.py").write_text(source.replace(old, new))


def train(site):
    (site / "config.yaml").write_text(json.dumps(streams.config("ftrl", l1=0.5)))
    (site / "events.jsonl").write_bytes(b"\n".join(streams.records(streams.events(3000))))
    done = python(site, "-m", "consumers", "train", "config.yaml", "events.jsonl", "-o", "own.model", "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["models"]["main"]


def test_the_example_passes_the_checks(site):
    done = python(site, "-m", "stream_learner.conformance", "ftrl")
    assert done.stdout.endswith("All checks passed.\n"), done.stdout + done.stderr


def test_the_example_is_trained_and_stored_and_is_named_where_it_is_absent(site):
    assert train(site)["auc"] > 0.8
    assert "weights_in_use" in python(site, "-m", "consumers", "inspect", "own.model").stdout
    with pytest.raises(CheckpointError, match="unknown kind 'ftrl'"):
        Pipeline.load(site / "own.model")


def test_an_edit_to_a_helper_of_its_kernel_takes_effect(site):
    before = train(site)
    edit(site, "_LARGEST_MARGIN = 30.0", "_LARGEST_MARGIN = 0.01")
    assert train(site)["log_loss"] > before["log_loss"] + 0.1


def test_the_check_of_any_state_catches_a_kernel_that_trusts_its_state(site):
    edit(site, "        table.clock[0] += 1\n", "        table.clock[0] += 1\n        values[table.stamps[0]] += 0\n")
    script = "from stream_learner.conformance import cases, checks; checks.any_finite_state_is_safe(cases.Case('ftrl'))"
    assert "IndexError" in python(site, "-c", script).stderr


def test_the_example_in_the_base_class_passes_the_checks(site):
    code = textwrap.dedent(base.__doc__[base.__doc__.index("    import numpy") : base.__doc__.index("\nWith a name")])
    (site / "ftrl_learner.py").write_text(f"{code}\nFtrl = Tiny\n")
    done = python(site, "-m", "stream_learner.conformance", "ftrl")
    assert done.stdout.endswith("All checks passed.\n"), done.stdout + done.stderr
