"""Events a second through real Kafka, beside the bare client doing the same reads and writes.

python -m benchmarks.service [CLIENT ...]
"""

import gc
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks.library import print_table
from benchmarks.workloads import Workload
from consumers.kafka import open_consumer, open_producer
from consumers.local.servers import local_servers
from tests.support.rig import CLIENTS, Rig, wait_for

COPIES = {"librdkafka": 50, "kafka-python": 15}
OUTCOMES = {"trainer": "learned", "scorer": "predicted", "evaluator": "seen"}
PREDICTION = (
    b'{"prediction":"no","score":0.1234567890123456,"label":"no","model":"main","version":12,"source":"%s/0/123456"}'
)


def rates(samples):
    """Events a second, and CPU microseconds an event, between the first and the last of (events, wall, CPU)."""
    events, wall, cpu = (last - first for first, last in zip(samples[0], samples[-1], strict=True))
    return events / wall, cpu / events * 1e6


def role_rates(rig, role, total):
    """From when a tenth is done, so that start-up does not count."""
    process = rig.start(role)
    cpu_times, samples = psutil.Process(process.pid).cpu_times, []

    def sample():
        done = sum(process.metric("events_total", outcome=name) or 0 for name in ("rejected", OUTCOMES[role]))
        if total / 10 < done < total:
            samples.append((done, time.monotonic(), sum(cpu_times()[:2])))
        time.sleep(0.15)
        return done >= total

    wait_for(sample, 900)
    process.stop()
    return rates(samples)


def bare_rates(rig, total, answers):
    """The adapter's consume loop; with `answers`, each batch is also answered in a transaction."""
    settings, topic, samples, done = rig.deployment.config.kafka, f"{rig.name}.bare", [], 0
    if answers:
        rig.create_topic(topic)
    consumer, producer = open_consumer(settings, f"{topic}.{answers}"), open_producer(settings, [1 << 20], topic)
    with closing(consumer), closing(producer):
        consumer.subscribe({rig.deployment.events: ""})
        while done < total:
            records, offsets, membership = consumer.poll(10_000, 0.1)
            values = records.column("value")
            if answers and values:
                producer.begin()
                producer.send(topic, [PREDICTION % topic.encode()] * len(values), records.column("key"))
                producer.commit(offsets, membership)
            done += len(values)
            if done > total / 10:
                samples.append((done, time.monotonic(), time.process_time()))
    return rates(samples)


def measure(addresses, folder, client, workload):
    found = {}
    for suffix, records in (("", workload.records), (", 10% bad", workload.spoiled())):
        with Rig(addresses, folder, client) as rig:
            rig.configure(workload.config(), checkpoint_seconds=1, failover_seconds=10)
            rig.create_topic()
            for _ in range(COPIES[client]):
                rig.produce(records)
            total = len(records) * COPIES[client]
            for role in ("trainer", "scorer") if suffix else OUTCOMES:
                found[role + suffix] = role_rates(rig, role, total)
            if not suffix:
                found["bare consume"], found["bare transaction"] = (
                    bare_rates(rig, total, answers) for answers in (False, True)
                )
    return {name: f"{rate:,.0f}/s, {cpu:.1f} µs" for name, (rate, cpu) in found.items()}


if __name__ == "__main__":
    gc.set_threshold(50_000)  # as in the service
    with local_servers(jvm=["-Xmx1g"]) as servers, tempfile.TemporaryDirectory() as folder:
        bank = Workload("bank")
        print_table(
            "bank",
            {client: measure(servers.addresses, Path(folder), client, bank) for client in sys.argv[1:] or CLIENTS},
        )
