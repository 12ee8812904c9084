"""Both feeds hand out a backlog in about time order."""

import time

import numpy as np
import pytest

from consumers.feeds import queues
from consumers.topics.dead_letters import CLUSTER_ONLY, SCORE_ONLY
from tests.support import late
from tests.support.simulation import EVENTS, LABELS, RETRIES

START = int(time.time() - 86_400) * 1000


def backlog(size):
    return [{"id": number, "time": START + 1000 * number} for number in range(size)]


@pytest.mark.parametrize("partitions", [(1, 0), (16, 0), (16, 2)])
def test_a_backlog_comes_in_time_order_in_bounded_memory_and_across_restarts(simulate, monkeypatch, partitions):
    monkeypatch.setattr(queues, "_MOST_BUFFER_BYTES", 0)
    run, (events, labels) = simulate(partitions), late.plain_clicks(START + 1000 * np.arange(60_000))
    run.send(EVENTS, events)
    if partitions[1]:
        run.send(LABELS, [*labels, late.heartbeat()])
    for until in (10_000, 30_000, 60_000):
        run.start()
        run.run(until)
        assert max(map(len, run.feed._queues.values())) < 2500
        assert sum(at for (topic, _), at in run.feed.offsets.items() if topic == EVENTS) == len(run.handed_out)
    order, ordered = [number for number, _ in run.handed_out], 59_000 if partitions[1] else 60_000
    assert order[:ordered] == list(range(ordered))  # in the last wait, a labelled event may pass one that waits
    assert sorted(order) == list(range(60_000))


@pytest.mark.parametrize(
    "wild", [-1, 0, START + 20 * 3_600_000, START + late.YEARS_MS], ids=["none", "epoch", "hours ahead", "years ahead"]
)
def test_wild_and_missing_timestamps_move_nothing_else(simulate, wild):
    run, events = simulate((4, 0)), backlog(20_000)
    odd = {*range(100), *range(5000, 5200), 9000, 12_000}
    run.send(EVENTS, [event | {"time": wild} if event["id"] in odd else event for event in events])
    order = list(run.run())
    assert sorted(order) == list(range(20_000))
    assert [number for number in order if number not in odd] == sorted(set(order) - odd)


def test_equal_timestamps_still_come_in_batches(simulate):
    run = simulate((8, 0))
    run.send(EVENTS, [event | {"time": START} for event in backlog(20_000)])
    assert len(run.run(1)) <= queues.BATCH
    assert len(run.run()) == 20_000


def test_empty_partitions_markers_and_replays_hold_nothing_back(simulate):
    run = simulate((4, 0))
    run.send(EVENTS, backlog(5000), partition=0)
    run.send(EVENTS, [{"id": 0, "time": START, "is_marker": True}] * 3, partition=1)
    skipped = [{"id": -2, "time": START, "headers": [header]} for header in (SCORE_ONLY, CLUSTER_ONLY)]
    run.send(RETRIES, [{"id": -1, "time": START}, *skipped])
    assert sorted(run.run(5001)) == list(range(-1, 5000))
    assert run.seconds < 2
    assert run.feed.offsets == run.topics.ends(run.topics.records)


def test_a_partition_that_delivers_nothing_is_waited_for_only_briefly(simulate):
    run = simulate((2, 0))
    run.send(EVENTS, backlog(5000))
    run.topics.leaderless.add((EVENTS, 1))
    assert len(run.run()) == len(run.topics.records[EVENTS, 0])
    run.topics.leaderless.clear()
    assert len(run.run()) == 5000


def test_a_slow_learner_does_not_lose_the_order(simulate, monkeypatch):
    monkeypatch.setattr(queues, "_MOST_BUFFER_BYTES", 0)
    run = simulate((8, 0))
    run.send(EVENTS, backlog(40_000))
    while len(run.run(len(run.handed_out) + 1)) < 40_000:
        run.seconds += 60
    assert list(run.run()) == list(range(40_000))


def test_live_records_are_handed_out_at_once_and_a_poll_need_not_wait(simulate):
    run = simulate((4, 0))
    run.start()
    for event in backlog(20):
        run.send(EVENTS, [event])
        assert [len(run.feed.poll(wait=False).values) for _ in range(2)] == [1, 0]
    assert run.seconds == 0
