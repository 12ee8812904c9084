"""Every kind through every interface, on a narrow, a wide and a text stream, beside the linear peers.

python -m benchmarks.interfaces [KIND ...]
"""

import gc
import gzip
import logging
import sys
import tempfile
import threading
import time
from pathlib import Path

from benchmarks import peers
from benchmarks.files import COMMAND, run, write
from benchmarks.library import in_batches, microseconds, one_by_one, print_table
from benchmarks.service import loop_rates, rates
from benchmarks.workloads import Workload
from consumers.local.servers import HOST, local_servers
from consumers.monitoring.metrics import values
from consumers.service import Service
from harness.rig import Rig
from stream_learner import Pipeline
from stream_learner.learners.registry import KINDS, learner_class

STREAMS = {"narrow": "elec2", "wide": "covtype", "text": "sms_spam"}
BACKLOG, SECONDS = 600_000, 0.4  # each cell has about that much work, so slow kinds get fewer events


def role_cost(rig, role, total):
    """In this process, whose kernels are loaded, from the first batch on."""
    running, samples = Service(rig.deployment, [role], threading.Event()), []
    outcomes = ("learned", "predicted", "seen", "counted", "untrained")
    with running.running(HOST, 0):
        while len(samples) < 2 or (samples[-1][0] < total and samples[-1][1] < samples[0][1] + 2 * SECONDS):
            time.sleep(0.005)
            counts = values(running.metrics.events)
            done = sum(counts.get((role, outcome), 0) for outcome in outcomes)
            if done > (samples[-1][0] if samples else 0):
                samples.append((done, time.monotonic(), time.process_time()))
            if len(samples) == 1 and done >= total:
                return None, done
    return rates(samples)[1], samples[-1][0]


def through_kafka(source, config):
    with Rig(source.addresses, source.folder) as rig:
        rig.configure(config, {"events": source.deployment.events}, checkpoint_seconds=1, failover_seconds=10)
        found, total = {}, BACKLOG
        for role in ("trainer", "scorer", "evaluator"):
            found[role], done = role_cost(rig, role, total)
            total = done if role == "scorer" else total
        return found


def through_files(folder, workload, config, count):
    """A large file's time less a small one's, for each added row; and the small one's in all."""
    content = workload.path.read_bytes()
    header, _, rows = (gzip.decompress(content) if workload.path.suffix == ".gz" else content).partition(b"\n")
    copies, settings, model = 1 + count // len(workload.frame), write(folder / "a.yaml", config), folder / "a.model"
    small, large = folder / "small.csv", write(folder / "large.csv", header + b"\n" + rows * copies)
    workload.frame[:100].to_csv(small, index=False)
    found = {}
    for name, words in {"train": [settings, "-o", model, "--quiet"], "predict": [model]}.items():
        few, many = (run(*COMMAND, name, *words, path) for path in (small, large))
        found[f"`{name}`"] = (many.cpu - few.cpu) / (copies * len(workload.frame) - 100) * 1e6
        found[f"`{name}`, 100 rows, s"] = few.wall
    return found


def measure(source, workload, kind):
    config = workload.config(kind)
    Pipeline.from_config(config).learn(workload.frame[:100])  # compiles
    count = int(SECONDS / microseconds(in_batches(config), workload.records[:1000]) * 1e6)
    places = [place % len(workload.records) for place in range(min(count, 100_000))]
    records, few = [workload.records[place] for place in places], workload.dicts[: min(count, 2000)]
    in_python = {
        "batches of 500": (in_batches(config), records),
        "batches of 10": (in_batches(config, size=10), records[:5000]),
        "`learn_one`": (one_by_one(config), few),
        "table": (lambda: Pipeline.from_config(config).learn, workload.frame.iloc[places]),
    }
    found = {name: microseconds(*arguments, passes=1) for name, arguments in in_python.items()}
    return found | through_files(source.folder, workload, config, 3 * count) | through_kafka(source, config)


def of_peer(source, workload, peer):
    cost = microseconds(lambda: peer(workload).learn, workload.records[:5000], passes=1)
    found = dict.fromkeys(("batches of 500", "batches of 10", "`learn_one`"), cost)
    total = int(2 * SECONDS / cost * 1e6) + 20_000
    return found | {role: loop_rates(source, total, role, peer(workload))[1] for role in ("trainer", "scorer")}


def main(*kinds):
    logging.disable(logging.WARNING)  # a stream that is repeated drifts each time
    gc.set_threshold(50_000)  # as in the service
    with local_servers(jvm=["-Xmx1g"]) as servers, tempfile.TemporaryDirectory() as folder:
        for shape, name in STREAMS.items():
            workload = Workload(name)
            with Rig(servers.addresses, Path(folder)) as source:
                source.create_topic()
                source.produce((workload.records * (1 + BACKLOG // len(workload.records)))[:BACKLOG])
                gc.freeze()  # or every role would pay for collecting among the stream's dicts
                suited = [k for k in kinds or KINDS if learner_class(k).tasks & {workload.task, "clustering"}]
                rows = {f"`{kind}`": measure(source, workload, kind) for kind in suited}
                rows |= {peer.name: of_peer(source, workload, peer) for peer in peers.PEERS}
            columns = {
                column: {row: f"{cells[column]:.1f}" for row, cells in rows.items() if cells.get(column)}
                for column in next(iter(rows.values()))
            }
            print_table(f"CPU µs an event, {shape} ({name})", columns)


if __name__ == "__main__":
    main(*sys.argv[1:])
