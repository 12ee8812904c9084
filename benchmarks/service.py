"""Events a second through real Kafka, beside the peers and the bare client on the same reads and writes.

python -m benchmarks.service [CLIENT ...]
"""

import gc
import sys
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

import orjson
import psutil

from benchmarks import peers
from benchmarks.library import print_table
from benchmarks.workloads import Workload
from consumers.kafka import open_consumer, open_producer
from consumers.local.servers import local_servers
from consumers.runtime.role import Every
from harness.rig import CLIENTS, Rig, wait_for

COPIES = {"librdkafka": 50, "kafka-python": 15}
PEER_EVENTS = 250_000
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
        lines = process.get("/metrics")[1].splitlines()  # one scrape, since the role pays for each
        outcomes = [f'outcome="{name}"' for name in ("rejected", OUTCOMES[role])]
        counters = [line for line in lines if line.startswith("stream_learner_events_total")]
        done = sum(float(line.split()[-1]) for line in counters if any(outcome in line for outcome in outcomes))
        if total / 10 < done < total:
            samples.append((done, time.monotonic(), sum(cpu_times()[:2])))
        time.sleep(0.1 if role == "evaluator" else 0.3)
        return done >= total

    wait_for(sample, 900)
    process.stop()
    return rates(samples)


def answers_of(peer, records):
    """Records with the fields that ours have."""
    return [
        orjson.dumps({"prediction": "yes", "score": score, "label": label, "model": "main", "version": 1, "source": at})
        for (score, label), at in zip(peer.predict(records.column("value")), records.sources(), strict=True)
    ]


def loop_rates(rig, total, role, peer=None):
    """A lean loop on our adapter, with a role's guarantee; without a peer, the bare client.

    A trainer writes its model and offsets to Redis as one value each second. A scorer answers in transactions.
    """
    settings, topic, samples, done = rig.deployment.config.kafka, f"{rig.name}.{uuid.uuid4().hex}", [], 0
    rig.create_topic(topic)
    consumer, producer = open_consumer(settings, topic), open_producer(settings, [1 << 20], topic)
    save_due = Every(1)
    with closing(consumer), closing(producer):
        if role == "trainer":
            consumer.assign({(rig.deployment.events, 0): 0})
        else:
            consumer.subscribe({rig.deployment.events: ""})
        while done < total:
            records, offsets, membership = consumer.poll(10_000, 0.1)
            if role == "scorer" and records.messages:
                bare = [PREDICTION % topic.encode()] * len(records.column("value")) if peer is None else None
                producer.begin()
                producer.send(topic, bare or answers_of(peer, records), records.column("key"))
                producer.commit(offsets, membership)
            elif (values := records.column("value")) and peer:
                peer.learn(values)
                if save_due():
                    rig.redis.hset(topic, mapping={"model": peer.saved(), "offsets": str(offsets)})
            done += len(records.messages)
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
            for role in () if suffix else ("trainer", "scorer"):
                found[f"{role}, bare client"] = loop_rates(rig, total, role)
                for make in peers.PEERS:
                    (peer := make(workload)).learn(records[:5000])
                    found[f"{role}, {peer.name}"] = loop_rates(rig, PEER_EVENTS, role, peer)
    cells = {name: f"{rate:,.0f}/s, {cpu:.1f} µs" for name, (rate, cpu) in sorted(found.items(), reverse=True)}
    for role in ("trainer", "scorer"):
        cells[role] += f" ({min(found[f'{role}, {peer.name}'][1] for peer in peers.PEERS) / found[role][1]:.2f}x)"
    return cells


if __name__ == "__main__":
    gc.set_threshold(50_000)  # as in the service
    with local_servers(jvm=["-Xmx1g"]) as servers, tempfile.TemporaryDirectory() as folder:
        bank = Workload("bank")
        assert bank.records
        gc.freeze()  # or the peers would pay for collecting among the stream's dicts
        print_table(
            "bank",
            {client: measure(servers.addresses, Path(folder), client, bank) for client in sys.argv[1:] or CLIENTS},
        )
