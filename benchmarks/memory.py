"""Memory of each role as events with unique ids flow, and while Redis or the broker is down.

python -m benchmarks.memory [CLIENT]
"""

import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.library import print_table
from consumers.admin.status import status
from consumers.local.servers import local_servers
from harness import streams
from harness.rig import Rig, wait_for

STEP = 100_000
OUTAGE_SECONDS = 60


def main(client="librdkafka"):
    templates = [
        record.replace(b'"id": "e0"', b'"id": "e%d"')
        for record in streams.records([e | {"id": "e0"} for e in streams.events(STEP)])
    ]
    with (
        local_servers(jvm=["-Xmx1g"]) as servers,
        tempfile.TemporaryDirectory() as folder,
        Rig(servers.addresses, Path(folder), client) as rig,
    ):
        features = streams.FEATURES | {"category": ["site", "id"]}
        rig.configure(
            streams.config(features=features, models=streams.ALL_MODELS), checkpoint_seconds=1, failover_seconds=10
        )
        rig.create_topic()
        roles, found, sent = [rig.start(role).ready() for role in ("trainer", "scorer", "evaluator")], {}, 0

        def publish_until(total):
            nonlocal sent
            for first in range(sent, total, STEP):
                rig.produce([template % index for index, template in enumerate(templates, first)])
            sent = total

        def catch_up():
            wait_for(
                lambda: time.sleep(1) or not any(status(rig.deployment)[lag] for lag in ("lag", "scorer_lag")),
                3000,
            )

        def note(moment):
            sizes = {role.role: psutil.Process(role.pid).memory_info().rss / 2**20 for role in roles}
            found[moment] = sizes | {
                "Redis": rig.redis.info("memory")["used_memory"] / 2**20 if servers.redis.listens() else 0
            }

        for total in (1_000_000, 10_000_000):
            publish_until(total)
            catch_up()
            note(f"{total:,} events")
        for server in (servers.redis, servers.kafka.nodes[0]):
            server.kill()
            if server is servers.redis:
                publish_until(sent + 1_000_000)
            time.sleep(OUTAGE_SECONDS)
            note(f"{server.name} down")
            server.start()
            time.sleep(10)
            catch_up()
    print_table(
        f"MiB, {client}",
        {moment: {name: f"{size:.0f}" for name, size in sizes.items() if size} for moment, sizes in found.items()},
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
