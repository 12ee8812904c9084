"""A few wrong times neither flush the wait, nor hold the table, nor block learning."""

import time

import numpy as np
import pytest

from tests.support import late
from tests.support.simulation import EVENTS, LABELS

HOUR, SIZE = 3_600_000, 12_000


def history():
    return late.plain_clicks(time.time() * 1000 - np.linspace(20 * HOUR, 10 * HOUR, SIZE), delay_ms=500_000)


@pytest.mark.parametrize("shift", [8 * HOUR, -8 * HOUR])
@pytest.mark.parametrize(("count", "partitions"), [(2, (1, 1)), (60, (3, 2))])
def test_wrong_labels_anywhere_in_a_partition_change_nothing(simulate, shift, count, partitions):
    run, (events, labels) = simulate(partitions), history()
    run.send(EVENTS, events)
    sent = 0
    for end in (0, 1000, 2000, len(labels)):
        run.send(LABELS, labels[sent:end])
        run.send(LABELS, [{"id": -2, "y": "yes", "time": labels[end - bool(end)]["time"] + shift}] * count, 0)
        if sent := end:
            run.run()  # with the wrong labels at the very end
            run.start()
    for partition in range(partitions[1]):
        run.send(LABELS, [late.heartbeat()], partition)
    assert run.run() == late.truth(events, labels)


@pytest.mark.parametrize("shift", [8 * HOUR, 300_000, -8 * HOUR, -400_000 * HOUR])
@pytest.mark.parametrize("count", [1, 60])
def test_wrong_events_leave_the_others_joined_and_the_table_small(simulate, shift, count):
    run, (events, labels) = simulate(), history()
    wrong = {first + at for first in (0, 3000, 6000, 9000, SIZE - count) for at in range(count)}
    events = [event | {"time": event["time"] + shift * (event["id"] in wrong)} for event in events]
    run.send(LABELS, [*labels, late.heartbeat()])
    for first in range(0, SIZE, 4000):
        run.send(EVENTS, events[first : first + 4000])
        joined = run.run()
    right = {number: label for number, label in late.truth(events, labels).items() if number not in wrong}
    assert len(joined) == SIZE and right.items() <= joined.items()
    assert run.feed.label_floor > events[-3500]["time"] - HOUR
    if abs(shift) > HOUR:
        assert {joined[number] for number in wrong if 100 < number < 10_000} == {None}


def test_an_event_dated_minutes_ahead_does_not_block_a_live_partition(simulate):
    run, now = simulate(wait="5s", grace="1s"), time.time() * 1000
    events, labels = late.plain_clicks(now - np.linspace(60_000, 10_000, 300), delay_ms=1000)
    events[-20]["time"] = int(now) + 500_000
    run.send(EVENTS, events)
    run.send(LABELS, [*labels, late.heartbeat()])
    assert run.run() == late.truth(events, labels) | {events[-20]["id"]: None}


@pytest.mark.parametrize("disorder", ["shuffled", "two sources", "one after another"])
def test_events_that_are_out_of_order_by_nature_are_all_joined(simulate, disorder):
    run, (events, labels) = simulate(), history()
    random = np.random.default_rng(0).random(SIZE)
    places = {"shuffled": random, "two sources": np.arange(SIZE) + 600 * (random < 0.7)}.get(disorder, random < 0.5)
    run.send(EVENTS, [events[at] for at in np.argsort(places, kind="stable")][: SIZE - 1000])
    run.send(LABELS, [*labels, late.heartbeat()])
    assert run.run().items() <= late.truth(events, labels).items()
    assert len(run.handed_out) == SIZE - 1000


def test_history_that_is_published_one_partition_after_another_is_all_joined(simulate):
    run, (events, labels) = simulate((2, 1)), history()
    run.send(LABELS, [*labels, late.heartbeat()])
    for partition in (0, 1):
        run.send(EVENTS, events[partition:5000:2], partition)
        joined = run.run()
    assert joined.items() <= late.truth(events, labels).items()


def test_a_heartbeat_ends_the_wait_of_events_whose_labels_are_rare(simulate):
    run, (events, labels) = simulate(), history()
    run.send(EVENTS, events)
    run.send(LABELS, labels := labels[:2000:400])
    assert len(run.run()) < 8000
    run.send(LABELS, [late.heartbeat()])
    assert run.run() == late.truth(events, labels)
