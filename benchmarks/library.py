"""CPU time to predict and learn an event through the Python API, beside the peers.

python -m benchmarks.library [STREAM ...]
"""

import sys
import time

from benchmarks import peers
from benchmarks.workloads import Workload
from stream_learner import Pipeline

STREAMS = [
    "bank",
    "elec2",
    "avazu",
    "sms_spam",
    "criteo",
    "pendigits",
    "covtype",
    "ag_news",
    "california",
    "bike_sharing",
]
BATCH = 500


def microseconds(make, events, passes=3):
    """The best of the passes, each with a new model."""
    times = []
    for _ in range(passes):
        learn, start = make(), time.process_time()
        learn(events)
        times.append((time.process_time() - start) / len(events) * 1e6)
    return min(times)


def in_batches(config, finish=len, size=BATCH):
    def make():
        learn = Pipeline.from_config(config).learn
        return lambda events: [finish(learn(events[first : first + size])) for first in range(0, len(events), size)]

    return make


def one_by_one(config):
    def make():
        learn_one = Pipeline.from_config(config).learn_one
        return lambda events: list(map(learn_one, events))

    return make


def measure(workload):
    copies = max(1, 80_000 // len(workload.records))
    records, default = workload.records * copies, workload.config()
    peer_times = {peer.name: microseconds(lambda p=peer: p(workload).learn, records[:15_000]) for peer in peers.PEERS}
    ours = {
        "JSON bytes": (in_batches(default), records),
        "JSON bytes, 10% bad": (in_batches(default), workload.spoiled() * copies),
        "JSON bytes to JSON lines": (in_batches(default, lambda results: len(results.to_json_lines())), records),
        "dicts": (in_batches(default), workload.dicts * copies),
        "pandas": (
            lambda: Pipeline.from_config(default).learn,
            workload.frame.iloc[list(range(len(workload.frame))) * copies],
        ),
        "learn_one": (one_by_one(default), workload.dicts[:10_000]),
    }
    times = {name: microseconds(*arguments) for name, arguments in ours.items()}
    fastest = min(peer_times.values())
    return {name: f"{value:.1f}" for name, value in peer_times.items()} | {
        name: f"{value:.2f} ({fastest / value:.1f}x)" for name, value in times.items()
    }


def predict_then_learn(workload):
    def make():
        pipeline = Pipeline.from_config(workload.config())

        def run(events):
            for event in events:
                pipeline.predict_one(event)
                pipeline.learn_one(event)

        return run

    events, target = workload.dicts[:10_000], workload.target
    pairs = [({k: v for k, v in e.items() if k != target}, e[target] == workload.classes[1]) for e in events]
    river, ours = microseconds(lambda: peers.river_pipeline(workload), pairs), microseconds(make, events)
    return {"River's pipeline": f"{river:.1f}", "`predict_one`, then `learn_one`": f"{ours:.1f} ({river / ours:.1f}x)"}


def print_table(corner, columns):
    """`columns` maps each heading to its cells by row."""
    print(f"| {corner} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for row in dict.fromkeys(row for cells in columns.values() for row in cells):
        print(f"| {row} | {' | '.join(cells.get(row, '') for cells in columns.values())} |", flush=True)
    print()


def main(*streams):
    print_table("µs an event", {name: measure(Workload(name)) for name in streams or STREAMS})
    print_table("µs an event", {"bank": predict_then_learn(Workload("bank"))})


if __name__ == "__main__":
    main(*sys.argv[1:])
