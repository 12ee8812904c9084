"""A stream whose labels come late, with every odd case mixed in, and a plain batch join to check against."""

import time
from collections import Counter, defaultdict

import numpy as np

from harness import streams

WAIT_MS, EARLY_MS, GRACE_MS = 1_800_000, 120_000, 30_000
LABEL = streams.LABEL | {"wait": "30m", "missing": "no", "prior": 0.01}
YEARS_MS = 5 * 365 * 86_400_000


def clicks(size, hours=6, bias=-6.55, seed=0):
    """Events and labels, each with `time` in milliseconds. Labels are in order, give or take the grace."""
    random, start = np.random.default_rng(seed), int(time.time() - 86_400) * 1000
    events, labels = streams.events(size, seed, bias=bias), []
    for index, event in enumerate(events):
        event["time"] = start + index * hours * 3_600_000 // size + int(random.integers(2000))
        if event.pop("y") == "no":
            continue
        delay, case = int(random.integers(WAIT_MS + 1)), random.integers(40)
        sent = {
            0: [(-EARLY_MS // 2, "yes")],
            1: [(-EARLY_MS - 1, "yes")],
            2: [(WAIT_MS, "yes")],
            3: [(WAIT_MS + 1, "yes")],
            4: [(2 * WAIT_MS, "yes")],
            5: [(delay, "yes"), (delay, "yes")],
            6: [(delay // 2, "no"), (delay // 2 + 1, "yes")],
            7: [(delay // 2, "yes"), (delay, "no")],
            8: [(delay, "maybe")],
        }.get(case, [(delay, "yes")])
        labels += [{"id": event["id"], "y": value, "time": event["time"] + after} for after, value in sent]
        if case == 9:
            labels.append({"id": f"nobody{index}", "y": "yes", "time": event["time"]})
    labels.sort(key=lambda label: label["time"] + random.integers(GRACE_MS))
    labels.insert(len(labels) // 3, {"id": events[-1]["id"], "y": "yes", "time": start + YEARS_MS})
    labels.insert(len(labels) // 2, {"id": events[-2]["id"], "time": start})
    return events, labels


def closing_label(events):
    """One that moves the clock past every event's wait."""
    return {"id": "tick", "y": "yes", "time": events[-1]["time"] + 3 * WAIT_MS}


def batch_join(events, labels):
    """Each event's label by its id. `labels` are in the order of partition and offset."""
    by_id = defaultdict(list)
    for label in labels:
        if "y" in label:
            by_id[label["id"]].append(label)
    joined = {}
    for event in events:
        in_time = [label for label in by_id[event["id"]] if -EARLY_MS <= label["time"] - event["time"] <= WAIT_MS]
        joined[event["id"]] = min(in_time, key=lambda label: label["time"])["y"] if in_time else "no"
    return joined


def class_counts(joined):
    return Counter(label for label in joined.values() if label != "maybe")


def plain_clicks(times, rate=0.3, delay_ms=60_000, seed=0):
    """Events at these times, and in the order of time the labels of those that were clicked."""
    random = np.random.default_rng(seed)
    events = [{"id": number, "time": int(at)} for number, at in enumerate(times)]
    labels = [
        {"id": event["id"], "y": "yes", "time": event["time"] + int(random.integers(delay_ms))}
        for event in events
        if random.random() < rate
    ]
    return events, sorted(labels, key=lambda label: label["time"])


def heartbeat():
    return {"id": -1, "y": "yes", "time": int(time.time() * 1000)}


def truth(events, labels):
    return dict.fromkeys((event["id"] for event in events), "no") | {label["id"]: "yes" for label in labels}
