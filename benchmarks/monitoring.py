"""What metrics, drift and history cost: each role through real Kafka as shipped, and with them cut out.

python -m benchmarks.monitoring [ROLE ...]
"""

import gc
import logging
import statistics
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from benchmarks.library import print_table
from benchmarks.service import rates
from benchmarks.workloads import Workload
from consumers.local.servers import HOST, local_servers
from consumers.monitoring.metrics import values
from consumers.service import Service
from harness.rig import Rig, get
from stream_learner.store.writer import TrainerStats

EVENTS, ROUNDS, SCRAPE_SECONDS = 1_000_000, 9, 5
OUTCOMES = {"trainer": "learned", "scorer": "predicted"}
MONITORING = [
    "consumers.web.live.LivePage.record",
    "consumers.monitoring.quality.RollingQuality.watch_loss",
    "consumers.monitoring.collectors.BatchHistogram.observe",
    "consumers.monitoring.metrics.Metrics.count_input_problems",
    "consumers.scorer.monitor.ScoringMonitor.watch_scores",
    "consumers.scorer.monitor.ScoringMonitor.measure_influence",
    "stream_learner.pipeline.predictions.Output.judged",
    "stream_learner.metrics.window.RollingWindow.add",
]


def cut_out_monitoring(stack):
    """The counter of events stays, to follow the progress by."""
    stand_ins = dict.fromkeys(MONITORING, lambda *_: None) | {
        "consumers.scorer.monitor.ScoringMonitor.decode_and_watch": lambda _, decoder, events: decoder.decode(events),
        "consumers.trainer.monitor.TrainingMonitor.stats": lambda _, lag: TrainerStats(lag),
    }
    for name, stand_in in stand_ins.items():
        stack.enter_context(patch(name, stand_in))


def run(source, workload, role, total, is_monitored):
    """A new pipeline on the events of `source`, from when a tenth is done. A monitored one is scraped too."""
    with Rig(source.addresses, source.folder) as rig:
        service = {"checkpoint_seconds": 1, "failover_seconds": 10} | ({} if is_monitored else {"history": 0})
        rig.configure(workload.config(), {"events": source.deployment.events}, **service)
        if role == "scorer":  # a model to serve
            for key in source.redis.keys(source.key("*")):
                rig.redis.copy(key, key.replace(source.name.encode(), rig.name.encode()))
        if not is_monitored:
            cut_out_monitoring(rig)
        running, samples, done, scrape_at = Service(rig.deployment, [role], threading.Event()), [], 0, 0
        with running.running(HOST, 0):
            while done < total * 0.99:
                time.sleep(0.005)
                before, done = done, values(running.metrics.events)[role, OUTCOMES[role]]
                if done > max(before, total / 10):
                    samples.append((done, time.monotonic(), time.process_time()))
                if is_monitored and samples and time.monotonic() > scrape_at:
                    get(f"{running.url}metrics")
                    scrape_at = time.monotonic() + SCRAPE_SECONDS
        return rates(samples)


def compare(source, workload, role, total):
    rounds = [[run(source, workload, role, total, monitored) for monitored in (True, False)] for _ in range(ROUNDS)]
    found = {}
    for name, runs in zip(("as shipped", "without"), zip(*rounds, strict=True), strict=True):
        rate, cpu = map(statistics.median, zip(*runs, strict=True))
        found[name] = f"{rate:,.0f}/s, {cpu:.2f} µs"
    for name, costs in (
        ("throughput lost", [1 - shipped[0] / bare[0] for shipped, bare in rounds]),
        ("share of CPU", [1 - bare[1] / shipped[1] for shipped, bare in rounds]),
    ):
        found[name] = f"{statistics.median(costs):.1%} ({min(costs):.1%} to {max(costs):.1%})"
    return found


if __name__ == "__main__":
    gc.set_threshold(50_000)  # as in the service
    logging.disable(logging.WARNING)  # this stream does drift
    with ExitStack() as stack:
        servers, bank = stack.enter_context(local_servers(jvm=["-Xmx1g"])), Workload("bank")
        source = stack.enter_context(Rig(servers.addresses, Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        source.configure(bank.config())
        source.create_topic()
        source.produce(bank.records)
        with Service(source.deployment, ["trainer"], threading.Event()).running(HOST, 0):
            source.await_learned(len(bank.records))
        copies = EVENTS // len(bank.records)
        for _ in range(copies):
            source.produce(bank.records)
        total = (copies + 1) * len(bank.records)
        print_table("bank", {role: compare(source, bank, role, total) for role in sys.argv[1:] or OUTCOMES})
