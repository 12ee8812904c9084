"""Prints the speed tables of docs/benchmarks.md: python -m benchmarks [SECTION ...]"""

import subprocess
import sys

SECTIONS = ["library", "interfaces", "files", "service", "latency", "trainers", "monitoring", "join", "kinds"]

for section in sys.argv[1:] or SECTIONS:
    print(f"## {section}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{section}"], check=True)  # each with a heap of its own
