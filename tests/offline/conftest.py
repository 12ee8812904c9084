import json
from typing import NamedTuple

import pandas as pd
import pytest

from harness import streams


class Result(NamedTuple):
    summary: dict
    err: str

    @property
    def main(self):
        return self.summary["models"]["main"]


@pytest.fixture
def write(tmp_path):
    """Writes events in the format that the name's suffix says."""

    def write(name, events):
        path = tmp_path / name
        if path.suffix == ".jsonl":
            path.write_bytes(b"\n".join(streams.records(events)))
        elif path.suffix == ".parquet":
            pd.DataFrame(events).to_parquet(path)
        else:
            pd.DataFrame(events).to_csv(path, index=False)
        return path

    return write


@pytest.fixture
def command(cli, tmp_path):
    def command(name, config, path, *options, fails=False):
        (tmp_path / "c.yaml").write_text(json.dumps(config))
        outcome = cli(name, tmp_path / "c.yaml", path, "--json", *options, fails=fails)
        return outcome if fails else Result(json.loads(outcome.out), outcome.err)

    return command


@pytest.fixture
def predicted(command, tmp_path):
    """Trains, and gives the result with the prediction records."""

    def predicted(config, path, *options):
        result = command("train", config, path, "--predictions", tmp_path / "out.jsonl", *options)
        return result, list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))

    return predicted
