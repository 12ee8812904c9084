"""Events whose labels may be lost are unknown, never negative, from topics and from files."""

import time

import numpy as np
import pytest

from harness import streams
from stream_learner.events.files.event_file import EventFile
from stream_learner.events.files.options import FileOptions
from stream_learner.join.file_join import FileJoin
from stream_learner.pipeline.config import load_config
from tests.support import late
from tests.support.simulation import EVENTS, LABELS

HOUR, WAIT, SIZE = 3_600_000, 600_000, 20_000
START = int(time.time() * 1000) - 80 * HOUR
STEADY = START + np.linspace(0, 6 * HOUR, SIZE)
GAPS = {"born": (-1, 4), "outage": (2, 4), "shorter than the wait": (3, 3.12)}


def without(labels, first_hour, last_hour):
    return [label for label in labels if not first_hour < (label["time"] - START) / HOUR < last_hour]


def assert_unknown_only_around(joined, events, labels, first_hour, last_hour):
    """Every event is unknown whose label could have come in the gap, and hardly any other."""
    truth, start, end = late.truth(events, labels), START + first_hour * HOUR, START + last_hour * HOUR
    assert len(joined) == len(events)
    for event in events:
        distance = max(start - WAIT - event["time"], event["time"] - late.EARLY_MS - end)
        allowed = [None] if distance < 0 else [None] * (distance < 120_000) + [truth[event["id"]]]
        assert joined[event["id"]] in allowed, event


@pytest.fixture
def join_files(tmp_path):
    def join(events, labels):
        config = load_config(streams.config(label=late.LABEL | {"wait": "10m", "time": "time"}))
        (tmp_path / "labels.jsonl").write_bytes(b"\n".join(streams.records(labels)))
        with EventFile(tmp_path / "labels.jsonl", FileOptions(), config.known_fields) as file:
            joining = FileJoin(config, file, is_complete=False)
        joining.find_outages([events[:5000], events[5000:]])
        joined = dict(zip((event["id"] for event in events), joining.join(events).labels, strict=True))
        return joined, " ".join(joining.finish()[1])

    return join


@pytest.mark.parametrize("gap", GAPS)
@pytest.mark.parametrize("partitions", [(1, 1), (5, 3)])
def test_events_around_a_gap_are_unknown_whatever_the_restarts(simulate, gap, partitions):
    events, labels = late.plain_clicks(STEADY)
    results = []
    for stops in ([], range(1000, SIZE, 1500)):
        run = simulate(partitions)
        run.send(LABELS, [*without(labels, *GAPS[gap]), late.heartbeat()])
        run.send(EVENTS, events)
        for until in stops:
            run.run(until)
            run.feed.refresh(run.topics)
            run.start()
        results.append(run.run())
        assert stops or "label_outage" in run.feed.warnings[-1]
    assert results[0] == results[1]
    assert_unknown_only_around(results[0], events, labels, *GAPS[gap])


@pytest.mark.parametrize("gap", [(-1, 4), (2, 4)])
@pytest.mark.parametrize("partition", [None, 1])
def test_a_gap_is_found_live_too_and_in_one_partition(simulate, gap, partition):
    run, (events, labels) = simulate((2, 3)), late.plain_clicks(STEADY)
    labels = [label | {"partition": hash((label["id"], 2)) % 3} for label in labels]
    kept = {label["id"] for label in without(labels, *gap)}
    if partition and gap[0] > 0:
        kept |= {label["id"] for label in labels if label["partition"] != partition}
    for step in range(25):
        start, end = START + step * HOUR / 4, START + (step + 1) * HOUR / 4
        run.send(EVENTS, [event for event in events if start <= event["time"] < end])
        run.send(LABELS, [label for label in labels if start <= label["time"] < end and label["id"] in kept])
        run.run(seconds=5)
        if step % 6 == 5:
            run.start()
    run.send(LABELS, [late.heartbeat()])
    assert_unknown_only_around(run.run(), events, labels, *gap)


@pytest.mark.parametrize("gap", GAPS)
def test_a_gap_in_a_file_is_found(join_files, gap):
    events, labels = late.plain_clicks(STEADY)
    joined, warnings = join_files(events, [late.heartbeat(), *without(labels, *GAPS[gap])[::-1]])
    assert_unknown_only_around(joined, events, labels, *GAPS[gap])
    assert "labels may be lost" in warnings


@pytest.mark.parametrize("count", [1, 50])
def test_labels_dated_far_ahead_do_not_complete_a_file(join_files, count):
    events, labels = late.plain_clicks(STEADY, delay_ms=WAIT)
    labels = without(labels, 6, 99)
    wrong = [{"id": -1, "y": "yes", "time": START + 14 * HOUR}] * count
    assert join_files(events, labels + wrong) == join_files(events, labels)


def harmless(kind):
    hours = np.sort(np.random.default_rng(1).uniform(0, 72, 30_000))
    is_day, lot = hours % 24 < 14, np.arange(len(hours)) % 100
    kept = {"closed at night": is_day, "quiet at night": is_day | (lot == 0)}.get(kind, lot >= 0)
    events, labels = late.plain_clicks(START + hours[kept] * HOUR, 0.002 if kind == "rare" else 0.3)
    if kind == "few clicks at night":
        labels = [label for label in labels if is_day[label["id"]] or lot[label["id"]] < 3]
    if kind == "in batches":
        labels = [label | {"time": label["time"] // 480_000 * 480_000 + 480_000} for label in labels]
    if kind == "in runs":
        labels = [label | {"partition": at // 700 % 3} for at, label in enumerate(labels)]
    return events, labels


@pytest.mark.parametrize(
    "kind", ["rare", "closed at night", "quiet at night", "few clicks at night", "in batches", "in runs"]
)
def test_a_silence_that_the_stream_explains_is_no_outage(simulate, join_files, kind):
    run, (events, labels) = simulate((2, 3)), harmless(kind)
    run.send(EVENTS, events)
    run.send(LABELS, [*labels, late.heartbeat()])
    assert run.run() == late.truth(events, labels)
    assert "may be lost" not in join_files(events, labels)[1]


@pytest.mark.parametrize("when", ["before the start", "while stopped", "while reading"])
@pytest.mark.parametrize("wrong", [8 * HOUR, -8 * HOUR])
def test_events_whose_labels_were_deleted_are_too_old(simulate, when, wrong):
    run, (events, labels) = simulate((2, 1)), late.plain_clicks(STEADY)
    first_left = labels[4000]
    run.send(EVENTS, events)
    run.send(LABELS, labels[:1000])
    decided = len(run.run()) if when != "before the start" else 0
    run.send(LABELS, [*labels[1000:4000], *[first_left | {"id": -2, "time": first_left["time"] + wrong}] * 2])
    run.send(LABELS, [*labels[4000:], late.heartbeat()])
    run.topics.deleted[LABELS, 0] = 4000
    if when == "while stopped":
        run.start()
    hours = [(events[decided]["time"] + WAIT - START) / HOUR, (first_left["time"] - START) / HOUR]
    assert_unknown_only_around(run.run(), events, labels, *hours)
    assert run.outcomes.keys() == {"labelled", "missing", "too_old"}
    assert "too_old" in run.feed.warnings[-1]


def test_a_deletion_of_labels_that_are_no_longer_needed_costs_nothing(simulate):
    run, (events, labels) = simulate(), late.plain_clicks(STEADY)
    run.send(EVENTS, events)
    run.send(LABELS, labels[:5000])
    run.run()
    run.topics.deleted[LABELS, 0] = run.feed.offsets[LABELS, 0] + 1
    run.send(LABELS, [*labels[5000:], late.heartbeat()])
    run.start()
    assert run.run() == late.truth(events, labels)
