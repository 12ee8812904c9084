"""The long fault run: python -m benchmarks.faults [--client C] [--brokers 3 --partitions 4]"""

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from consumers.local.servers import local_servers
from harness.faults import weather
from harness.rig import CLIENTS, Rig


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--client", choices=CLIENTS, default="librdkafka")
    parser.add_argument("--trainers", choices=["one", "several"], default="one")
    for name, default in {"events": 1_000_000, "faults": 110, "brokers": 1, "partitions": 1, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    folder, report = (
        Path(tempfile.mkdtemp(prefix="stream-learner-faults-")),
        partial(print, file=sys.stderr, flush=True),
    )
    report(f"The processes log to {folder}")
    with local_servers(options.brokers) as servers, Rig(servers.addresses, folder, options.client) as rig:
        counts = weather(
            rig, servers, options.events, options.faults, options.partitions, options.seed, report, options.trainers
        )
    print(json.dumps(vars(options) | counts))


if __name__ == "__main__":
    main()
