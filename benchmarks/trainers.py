"""Four trainers against one, on 1,000,000 events: python -m benchmarks.trainers"""

import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.library import print_table
from benchmarks.workloads import Workload
from consumers.local.servers import local_servers
from harness.rig import Rig, wait_for

EVENTS, PARTITIONS, STEPS, TIMED_COPIES = 1_000_000, 8, 20, 5
MODELS = {"main": {"kind": "logistic"}, "bayes": {"kind": "naive_bayes"}, "segments": {"kind": "kmeans"}}


def start(rig, count):
    trainers = [rig.start("trainer") for _ in range(count)]

    def is_shared():
        counts = [trainer.ready().metric("trainer_partitions") for trainer in trainers]
        return count == 1 or (all(counts) and sum(counts) == PARTITIONS)

    wait_for(is_shared, 120)
    return trainers


def configure(rig, workload, count, models):
    sharing = "several" if count > 1 else "one"
    rig.configure(workload.config() | {"models": models}, checkpoint_seconds=1, failover_seconds=3, trainers=sharing)
    rig.create_topic(partitions=PARTITIONS)


def learn_through_changes(rig, workload, records, count):
    """With several trainers, one is killed or stopped every few steps, and another joins."""
    configure(rig, workload, count, MODELS)
    trainers, size = start(rig, count), len(records) // STEPS
    for step in range(STEPS):
        rig.produce(records[step * size : (step + 1) * size], [b"%d" % key for key in range(size)])
        if count > 1 and step % 3 == 1:
            leaving = trainers.pop(0)
            (leaving.destroy if step % 2 else leaving.ready().stop)()
            trainers.append(rig.start("trainer"))
        time.sleep(1.2 if count > 1 else 0)
    return rig.await_learned(len(records))


def cost(rig, workload, records, count):
    """All trainers' CPU time from the start of a backlog to its last commit, which is published in one transaction."""
    configure(rig, workload, count, {"main": MODELS["main"]})
    processes = [psutil.Process(trainer.pid) for trainer in start(rig, count)]
    rig.produce(records[:10_000], [b"%d" % key for key in range(10_000)])
    rig.await_learned(10_000)
    producer = rig.producer(
        **{"transactional.id": rig.name, "queue.buffering.max.messages": 0, "message.timeout.ms": 60_000}
    )
    producer.init_transactions()
    producer.begin_transaction()
    for _ in range(TIMED_COPIES):
        for index, record in enumerate(records):
            producer.produce(rig.deployment.events, record, partition=index % PARTITIONS)
        producer.flush()
    before, total = sum(sum(process.cpu_times()[:2]) for process in processes), TIMED_COPIES * len(records)
    producer.commit_transaction()
    started = time.monotonic()
    wait_for(lambda: time.sleep(0.1) or rig.head().events_learned >= 10_000 + total, 300)
    cpu = sum(sum(process.cpu_times()[:2]) for process in processes) - before
    return cpu / total * 1e6, total / (time.monotonic() - started)


def main():
    bank, random, found, models = Workload("bank"), np.random.default_rng(0), {}, {}
    order = random.permutation(len(bank.records))
    held_out = [bank.records[place] for place in order[: len(order) // 4]]
    records = [bank.records[place] for place in random.choice(order[len(order) // 4 :], EVENTS)]
    with local_servers(jvm=["-Xmx1g"]) as servers, tempfile.TemporaryDirectory() as folder:
        for count in (1, 4):
            with Rig(servers.addresses, Path(folder)) as rig:
                model = models[count] = learn_through_changes(rig, bank, records, count)
            with Rig(servers.addresses, Path(folder)) as rig:
                cpu, rate = cost(rig, bank, records, count)
            results = model.predict(held_out)
            means = {name: o.losses(results.targets).mean() for name, o in results.outputs.items()}
            found[count] = {"held-out log loss": means["main"], "naive Bayes' log loss": means["bayes"]}
            found[count] |= {
                "k-means cost": means["segments"],
                "CPU µs an event": cpu,
                "million events a second": rate / 1e6,
            }
    one, four = (model.learners["bayes"].state for model in models.values())
    is_same = np.array_equal(one["table"].rows, four["table"].rows) and all(one["class_counts"] == four["class_counts"])
    columns = {
        f"{count} trainer{'s' * (count > 1)}": {k: f"{v:.4g}" for k, v in of.items()} for count, of in found.items()
    }
    ratios = {name: f"{found[4][name] / value:.3f}" for name, value in found[1].items()}
    print_table("bank", columns | {"ratio": ratios | {"naive Bayes' counts": "identical" if is_same else "DIFFERENT"}})


if __name__ == "__main__":
    main()
