"""A trainer with late labels beside the same one with the labels inline: python -m benchmarks.join [RATE] [CLIENT]

30 minutes of event time at RATE events a second, 1% of them labelled up to 30 minutes later. Every label is in the
table before the first event may go, and a trainer's share of the events is timed.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.library import print_table
from benchmarks.service import rates
from benchmarks.workloads import Workload
from consumers.local.servers import local_servers
from harness.rig import Rig, wait_for

SPAN_MS, STEP, TIMED_EVENTS = 1_800_000, 200_000, 4_000_000


def publish(rig, topic, workload, rate):
    """The first of the events, and the labels of all. The rest would only wait in Kafka."""
    random, start, total = np.random.default_rng(0), int(time.time() * 1000) - 3 * SPAN_MS, rate * SPAN_MS // 1000
    bodies = [record[1:] for record in workload.records]
    for first in range(0, min(TIMED_EVENTS, total), STEP):
        numbers = range(first, first + STEP)
        values = [b'{"id":"e%d",%s' % (number, bodies[number % len(bodies)]) for number in numbers]
        rig.produce(values, times=[start + number * 1000 // rate for number in numbers])
    numbers = np.arange(0, total, 100)
    times = (
        start + numbers * 1000 // rate + (random.random(len(numbers)) * (SPAN_MS - numbers * 1000 // rate)).astype(int)
    )
    order = times.argsort()
    values = [b'{"id":"e%d","y":"yes"}' % number for number in [*numbers[order].tolist(), -1]]
    rig.produce(values, topic=topic, times=[*times[order].tolist(), start + 2 * SPAN_MS + 60_000])
    return min(TIMED_EVENTS, total)


def measure(rig, total):
    trainer, samples, peak, labels = rig.start("trainer"), [], 0, 0
    process = psutil.Process(trainer.pid)

    def sample():
        nonlocal peak, labels
        time.sleep(0.25)
        done = trainer.metric("events_total", outcome="learned") or 0
        peak, labels = max(peak, process.memory_info().rss), max(labels, trainer.metric("labels_waiting") or 0)
        if total / 10 < done < total:
            samples.append((done, time.monotonic(), sum(process.cpu_times()[:2])))
        return done >= total

    wait_for(sample, 900)
    trainer.stop()
    rate, cpu = rates(samples)
    return {
        "events a second": f"{rate:,.0f}",
        "CPU µs": f"{cpu:.2f}",
        "peak MB": f"{peak / 1e6:.0f}",
        "labels": f"{labels:,.0f}",
    }


def main(rate="50000", client="librdkafka"):
    workload, found = Workload("bank"), {}
    with (
        local_servers(jvm=["-Xmx1g"]) as servers,
        tempfile.TemporaryDirectory() as folder,
        Rig(servers.addresses, Path(folder), client) as rig,
    ):
        config, topic = workload.config(), f"{rig.name}.labels"
        rig.create_topic()
        rig.create_topic(topic)
        total, events = publish(rig, topic, workload, int(rate)), rig.deployment.events
        for name, label in (("inline", {}), ("joined", {"topic": topic, "wait": "30m", "missing": "no"})):
            rig.name = name
            rig.configure(
                config | {"label": config["label"] | label},
                {"events": events},
                checkpoint_seconds=1,
                failover_seconds=10,
            )
            found[name] = measure(rig, total)
    print_table(client, found)


if __name__ == "__main__":
    main(*sys.argv[1:])
