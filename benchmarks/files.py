"""`train` on files, beside Vowpal Wabbit's native reader: python -m benchmarks.files"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet

from benchmarks.library import print_table
from benchmarks.workloads import DATA, Workload

COMMAND = [sys.executable, "-m", "consumers"]
COPIES = 122  # of the bank file, for 5,000,000 rows


class Cost(NamedTuple):
    wall: float
    cpu: float
    mebibytes: float

    def __str__(self):
        return f"{self.wall:.2f} s, CPU {self.cpu:.1f} s, {self.mebibytes:.0f} MiB"


def run(*command):
    """The peak memory is read while it runs, since the count at its exit includes this process's at the fork."""
    start, peak = time.monotonic(), 0
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = max([peak, *(int(line.split()[1]) for line in status.splitlines() if line.startswith("VmHWM"))])
        time.sleep(0.01)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    assert process.returncode == 0, command
    return Cost(time.monotonic() - start, ended[2].ru_utime + ended[2].ru_stime, peak / 1024)


def best(*command):
    return min(run(*command) for _ in range(3))


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def in_vw_format(workload):
    for event in workload.dicts:
        features = [f"{name}:{event[name]}" for name in workload.numbers]
        features += [f"{name}={event[name]}" for name in workload.categories]
        yield f"{1 if event[workload.target] == workload.classes[1] else -1} | {' '.join(features)}\n"


def against_vw(folder, bank, csv):
    plain = write(folder / "plain.yaml", bank.config("logistic", solver="sgd"))
    text, parquet = write(folder / "bank.vw", "".join(in_vw_format(bank)).encode() * COPIES), folder / "bank.parquet"
    pyarrow.parquet.write_table(pa.concat_tables([pa.Table.from_pandas(bank.frame)] * COPIES), parquet)
    vw = best(sys.executable, "-m", "vowpalwabbit", "-d", text, "--quiet", "--loss_function", "logistic")
    ours = {"CSV": csv, "Parquet": parquet}
    costs = {name: best(*COMMAND, "train", plain, path, "--quiet") for name, path in ours.items()}
    rows = {f"`train`, {name}": f"{cost} ({vw.wall / cost.wall:.2f}x)" for name, cost in costs.items()}
    print_table(f"{COPIES * len(bank.frame):,} rows", {"one-rate logistic": {"Vowpal Wabbit": str(vw)} | rows})


def growth(folder, bank, files):
    config, found = write(folder / "default.yaml", bank.config()), {}
    run(*COMMAND, "train", config, bank.path, "--quiet")  # compiles
    for copies, path in files.items():
        found[f"{copies * len(bank.frame):,} rows"] = {
            order or "in order": str(run(*COMMAND, "train", config, path, "--quiet", *order.split()))
            for order in ("", "--shuffle")
        }
    print_table("`train`, default model", found)


def start_up(folder):
    config = folder / "iris.yaml"
    label = (DATA / "iris.csv").read_text().partition("\n")[0].split(",")[-1].strip('"')
    run(*COMMAND, "init", DATA / "iris.csv", "--label", label, "-o", config)
    commands = {"`--help`": ["--help"], "`train` on iris": ["train", config, DATA / "iris.csv", "--quiet"]}
    print_table("Start-up", {"cached": {name: str(best(*COMMAND, *words)) for name, words in commands.items()}})


def main():
    bank = Workload("bank")
    header, _, rows = gzip.decompress(bank.path.read_bytes()).partition(b"\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = {n: write(folder / f"{n}.csv", header + b"\n" + rows * n) for n in (12, 120, COPIES)}
        against_vw(folder, bank, files.pop(COPIES))
        growth(folder, bank, files)
        start_up(folder)


if __name__ == "__main__":
    main()
