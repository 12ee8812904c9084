"""How `train` grows with its file: python -m benchmarks.files"""

import gzip
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.library import print_table
from benchmarks.workloads import Workload

COPIES = (10, 100)


def train(*arguments):
    """Seconds, and the peak resident memory as the kernel's own count for the command."""
    start = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "consumers", "train", *arguments, "--quiet"])
    peak = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = max([peak, *(int(line.split()[1]) for line in status.splitlines() if line.startswith("VmHWM"))])
        time.sleep(0.01)
    assert process.returncode == 0
    return f"{time.monotonic() - start:.1f} s, {peak / 1024:.0f} MiB"


def main():
    bank, found = Workload("bank"), {}
    header, _, rows = gzip.decompress(bank.path.read_bytes()).partition(b"\n")
    with tempfile.TemporaryDirectory() as folder:
        config, path = Path(folder, "config.yaml"), Path(folder, "bank.csv")
        config.write_text(json.dumps(bank.config()))
        train(config, bank.path)  # compiles
        for copies in COPIES:
            path.write_bytes(header + b"\n" + rows * copies)
            found[f"{copies * len(bank.frame):,} rows"] = {
                "in order": train(config, path),
                "--shuffle": train(config, path, "--shuffle"),
            }
    print_table("train on CSV", found)


if __name__ == "__main__":
    main()
