"""The examples' READMEs, command by command."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from harness.rig import wait_for
from stream_learner.config.loading import read_yaml

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def follow(example, rig, cli, monkeypatch):
    folder = shutil.copytree(EXAMPLES / example, rig.folder / example)
    monkeypatch.chdir(folder)
    rig.path, content = folder / "pipeline.yaml", read_yaml(folder / "pipeline.yaml")
    rig.configure(content)
    for line in "".join(re.findall(r"```sh\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)).splitlines():
        command, _, output = line.partition(" > ")
        program, *arguments = shlex.split(command)
        if program == "python":
            subprocess.run([sys.executable, *arguments], check=True)
        else:
            Path(output or "output.txt").write_text(cli(*arguments).out)
    return folder


def test_click_through(rig, cli, monkeypatch):
    follow("click-through", rig, cli, monkeypatch)
    from_history = rig.head().events_learned
    rig.start("scorer")
    rig.await_predictions(60_000)
    service = rig.start("run")
    rig.await_learned(from_history + 14_000)
    wait_for(lambda: (service.metric("events_total", outcome="counted") or 0) > 50_000)
    assert service.metric("rolling_auc", stage="served") > 0.8


def test_card_fraud_and_a_threshold_that_changes_without_retraining(rig, cli, monkeypatch):
    folder = follow("card-fraud", rig, cli, monkeypatch)
    for name, threshold in (("flagged", 0.1), ("flagged-strictly", 0.5)):
        records = list(map(json.loads, (folder / f"{name}.jsonl").read_text().splitlines()))
        assert {(record["prediction"], record["score"] > threshold) for record in records} == {
            ("fraud", True),
            ("genuine", False),
        }
    trainer = rig.start("trainer")
    assert rig.await_learned(83_000).events_learned < 85_000
    assert trainer.metric("rolling_auc") is None  # it has learned from labels that no scorer had yet
    rig.configure(rig.content | {"label": rig.content["label"] | {"threshold": 0.02}})
    rig.start("scorer")
    served = rig.await_predictions(100_000)
    assert all(record["version"] and (record["prediction"] == "fraud") == (record["score"] > 0.02) for record in served)
