"""Delays at 2,000 events a second while a trainer commits: python -m benchmarks.latency [CLIENT ...]"""

import multiprocessing
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import confluent_kafka
import numpy as np
import orjson

from benchmarks.library import print_table
from benchmarks.workloads import Workload
from consumers.kafka import open_consumer, open_producer
from consumers.local.servers import local_servers
from harness.rig import CLIENTS, Rig
from stream_learner import Pipeline
from stream_learner.core.state import state_bytes

RATE, SECONDS, WARM_UP_SECONDS = 2000, 20, 4
BARE_PAUSES = (0, 0, 0.002, 0.005)  # the best counts; the first run also warms the broker up
ANSWER = b'{"prediction":"no","score":0.1234567890123456,"label":"no","model":"main","version":12,"source":"e/0/123"}'


def bare_scorer(settings, events, predictions, pause):
    """The scorer's loop and transaction, with no model. A transaction that follows another too soon is retried."""
    consumer, producer = open_consumer(settings, predictions), open_producer(settings, [1 << 20], predictions)
    consumer.subscribe({events: ""})
    while True:
        records, offsets, membership = consumer.poll(10_000, 0.1)
        if records.messages:
            producer.begin()
            producer.send(predictions, [ANSWER] * len(records.messages), records.column("key"))
            producer.commit(offsets, membership)
            time.sleep(pause)


def publish(rig, records, sent):
    producer, start = rig.producer(**{"linger.ms": 0}), time.monotonic()
    for index in range(len(sent)):
        time.sleep(max(start + index / RATE - time.monotonic(), 0))
        sent[index] = time.monotonic()
        producer.produce(rig.deployment.events, records[index % len(records)], b"%d" % index)
    producer.flush(30)


def watch(rig, records):
    """When each event was sent, and when its answer could be read; the answers' versions; what each version knew."""
    sent, read, versions = np.zeros((3, RATE * SECONDS))
    settings = {"bootstrap.servers": rig.addresses["kafka"], "group.id": "watch", "enable.auto.commit": False}
    publisher, learned = threading.Thread(target=publish, args=(rig, records, sent)), {}
    with closing(confluent_kafka.Consumer(settings)) as consumer, closing(rig.deployment.store()) as store:
        consumer.assign([confluent_kafka.TopicPartition(rig.deployment.predictions, 0, 0)])
        publisher.start()
        while not read[-1]:
            if messages := consumer.consume(1, 0.1):
                messages += consumer.consume(10_000, 0)
                places = [int(message.key()) for message in messages]
                read[places], versions[places] = time.monotonic(), orjson.loads(messages[0].value())["version"]
                if (head := store.head()) and head.version not in learned:
                    learned[head.version] = head.events_learned
    return sent, read, versions, learned


def percentiles(seconds):
    return np.percentile(seconds[RATE * WARM_UP_SECONDS :], [50, 99])


def measure(addresses, folder, client, workload):
    found = {}
    for pause in (*BARE_PAUSES, None):
        with Rig(addresses, folder, client) as rig:
            rig.configure(workload.config(), checkpoint_seconds=1, failover_seconds=10)
            rig.create_topic()
            rig.create_topic(rig.deployment.predictions)
            rig.start("trainer").ready()  # beside the bare loop too, so that both have the same share of the cores
            if pause is not None:
                topics = rig.deployment.config.kafka, rig.deployment.events, rig.deployment.predictions
                bare = multiprocessing.get_context("spawn").Process(target=bare_scorer, args=(*topics, pause))
                bare.start()
                rig.callback(bare.kill)
                time.sleep(3)
            else:
                rig.start("scorer").ready()
            sent, read, versions, learned = watch(rig, workload.records)
        name = "scorer" if pause is None else "bare loop"
        found[name] = np.minimum(found.get(name, np.inf), percentiles(read - sent))
    known = np.array([learned.get(int(version), 0) for version in versions])
    first_served = np.searchsorted(np.maximum.accumulate(known), np.arange(known.max()), side="right")
    fresh, ratio = percentiles(read[first_served] - sent[: len(first_served)]), found["scorer"] / found["bare loop"]
    rows = {f"event to answer, {name}": "{:.1f} / {:.1f} ms".format(*1000 * times) for name, times in found.items()}
    return rows | {
        "scorer / bare loop": "{:.2f} / {:.2f}".format(*ratio),
        "event to a served model that has learned it": "{:.2f} / {:.2f} s".format(*fresh),
    }


def checkpoint(bits=22):
    """A delta of 1% of the slots, once most of them have been in use."""
    config = {"name": "large", "features": {"category": ["key"], "bits": bits}, "label": {"field": "y"}}
    pipeline, random = Pipeline.from_config(config), np.random.default_rng(0)

    def learn(first, count):
        pipeline.learn([{"key": key} for key in range(first, first + count)], random.random(count) < 0.5)

    for first in range(0, 2 << bits, 1 << 20):
        learn(first, 1 << 20)
    table, since = pipeline.state["models/main/table"], pipeline.clocks()
    learn(0, (1 << bits) // 100)
    start, delta = time.perf_counter(), pipeline.checkpoint(since=since).encode()
    seconds, touched = time.perf_counter() - start, len(table.changed_since(since["models/main/table"]))
    return {
        "slots touched": f"{touched / 2**bits:.2%}",
        "delta / table": f"{len(delta) / state_bytes({'table': table}):.2%} ({len(delta) / 2**20:.1f} MiB)",
        "time to encode": f"{seconds * 1000:.0f} ms",
    }


def main(*clients):
    with local_servers(jvm=["-Xmx1g"]) as servers, tempfile.TemporaryDirectory() as folder:
        found = {
            client: measure(servers.addresses, Path(folder), client, Workload("bank")) for client in clients or CLIENTS
        }
    print_table("median / p99", found)
    print_table("Checkpoint", {"2^22 slots": checkpoint()})


if __name__ == "__main__":
    main(*sys.argv[1:])
