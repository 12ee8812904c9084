"""The checks. Each takes a `Case`, and raises if its kind breaks the promise that the check is named for."""

import json
import subprocess
import sys
from typing import get_args

import numba
import numpy as np

from stream_learner.checkpoints import format
from stream_learner.conformance import cases
from stream_learner.conformance.cases import Case, snapshot
from stream_learner.core.state import flat_arrays, state_bytes
from stream_learner.learners.base import Horizon
from stream_learner.pipeline.pipeline import Pipeline

_HORIZONS = get_args(Horizon)
# The accuracy to beat, or else minus the loss. One centre would cost 4.8, and the mean target 540.
_BARS = {"clustering": -3.9, "regression": -100, "binary": 0.7, "multiclass": 0.55}


def batch_boundaries_never_matter(case: Case) -> None:
    whole, events = case.pipeline(), case.events(1300)
    expected = whole.learn(events).to_dicts()
    for size in (1, 7, 500):
        model, batches = case.pipeline(), (events[first : first + size] for first in range(0, len(events), size))
        assert [record for batch in batches for record in model.learn(batch).to_dicts()] == expected
        assert snapshot(model) == snapshot(whole)


def predicting_and_saving_change_nothing(case: Case) -> None:
    model = case.pipeline()
    model.learn(case.events(700))
    before = snapshot(model)
    for horizon in _HORIZONS:
        model.predict(case.events(100, seed=1), horizon)
    model.checkpoint().encode()
    assert snapshot(model) == before


def an_event_is_predicted_before_it_is_learned(case: Case) -> None:
    model = case.pipeline()
    for event in case.events(150):
        predicted, returned = model.predict([event], "next").outputs["main"], model.learn([event]).outputs["main"]
        assert np.array_equal(predicted.rows, returned.rows[:, : predicted.rows.shape[1]])


def a_base_and_its_deltas_continue_identically(case: Case) -> None:
    model, events = case.pipeline(), case.events(3000)
    model.learn(events[:300])
    restored = Pipeline.restore(format.decode(model.checkpoint().encode()))
    for first, end in ((300, 301), (301, 1200), (1200, 1500)):
        clocks = model.clocks()
        model.learn(events[first:end])
        restored.apply(format.decode(model.checkpoint(since=clocks).encode()))
    assert restored.learn(events[1500:]).to_dicts() == model.learn(events[1500:]).to_dicts()
    assert snapshot(restored) == snapshot(model)


def memory_is_bounded_by_the_configuration(case: Case) -> None:
    model, events = case.pipeline(), case.events(2000)
    promised = model.learners["main"].most_bytes(model.task.max_classes)
    model.learn(events)
    size = state_bytes(model.state)
    model.learn([event | {"site": f"new{index}"} for index, event in enumerate(events * 3)])
    assert state_bytes(model.state) == size
    assert state_bytes(model.learners["main"].state) <= promised


def extreme_values_leave_everything_finite(case: Case) -> None:
    model, events = case.pipeline(), case.events(400)
    for index, value in enumerate([1e308, -1e308, 1e-308, 1e12, 5e-324, 1e308] * 10):
        events[index * 5]["abc"[index % 3]] = value
    output = model.learn(events).outputs["main"]
    assert all(np.isfinite(array).all() for array in (output.rows, *flat_arrays(model.state)))
    if output.task.max_classes:
        assert output.rows.min() >= 0
        assert np.allclose(output.rows[5:].sum(axis=1), 1)


def unlabelled_events_teach_only_clustering(case: Case) -> None:
    model, probes = case.pipeline(), case.events(50, seed=2)
    model.learn(case.events(200))
    before = model.predict(probes).to_dicts()
    model.learn([event | {"y": None, "a": 9.0} for event in case.events(200, seed=1)])
    assert (model.predict(probes).to_dicts() == before) == model.tasks["main"].is_supervised


def it_learns(case: Case) -> None:
    model = case.pipeline()
    results, task = model.learn(case.events(4000)), model.tasks["main"]
    scorecard = task.scorecard()
    scorecard.add(results.outputs["main"].judged(results.targets)[-1000:])
    found, bar = scorecard.metrics().get("accuracy", -scorecard.loss), _BARS[case.task]
    assert found > bar, (
        f"accuracy, or minus the loss, is {found:.3f} and not above {bar}; numbers and tokens both count"
    )
    described = json.loads(json.dumps(model.describe(), allow_nan=False))["models"]["main"]
    learned = described["events_learned"] + sum(described.get("left_out", {}).values())
    assert learned == (model.events_learned if task.is_supervised else 4000)


def an_event_counts_as_much_as_it_weighs(case: Case) -> None:
    """Labels are coin flips, but heads weigh nine times as much. Then come the most extreme weights."""
    model = case.pipeline(weight="w")
    if not model.tasks["main"].is_supervised:
        return
    tails, heads = ("no", "yes") if model.task.max_classes else (0, 1)
    flips = [False, *(np.random.default_rng(0).random(2000) < 0.5)]
    events = [
        event | {"y": heads if flip else tails, "w": 1.8 if flip else 0.2}
        for event, flip in zip(cases.events(len(flips)), flips, strict=True)
    ]
    mean = model.learn(events).outputs["main"].rows[-500:, -1].mean()
    assert 0.75 < mean < 1, f"the mean answer is {mean:.2f}, not near 0.9; a weighted prior or intercept gives that"
    results = model.learn([event | {"w": 1e6 if index % 2 else 1e-300} for index, event in enumerate(events[:100])])
    assert all(np.isfinite(array).all() for array in (results.outputs["main"].rows, *flat_arrays(model.state)))


def any_finite_state_is_safe(case: Case) -> None:
    """A model file is checked for shapes only, so no kernel may index by, or loop on, its contents unchecked.

    Only Numba's bounds checks show a stray index. Where they are off, this runs in a process that has them on.
    """
    if not numba.config.BOUNDSCHECK:
        options = ["--task", case.task, "--settings", json.dumps(case.settings), "--check", "any_finite_state_is_safe"]
        done = subprocess.run([sys.executable, "-m", __package__, case.kind, *options], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return
    events, random = case.events(60), np.random.default_rng(0)
    for values in ([-7], [1 << 40], [-1, 0, 0, 1, 2, 3, 17, 5000]):
        model = case.pipeline()
        shape = model.learn(events).outputs["main"].rows.shape
        for array in flat_arrays(model.learners["main"].state):
            array[...] = np.resize(random.choice(values, 1009), array.shape)
        with np.errstate(all="ignore"):
            for results in (*(model.predict(events, horizon, reasons=2) for horizon in _HORIZONS), model.learn(events)):
                assert results.outputs["main"].rows.shape == shape
                assert all("prediction" in record for record in results.to_dicts())


CHECKS = [
    batch_boundaries_never_matter,
    predicting_and_saving_change_nothing,
    an_event_is_predicted_before_it_is_learned,
    a_base_and_its_deltas_continue_identically,
    memory_is_bounded_by_the_configuration,
    extreme_values_leave_everything_finite,
    unlabelled_events_teach_only_clustering,
    it_learns,
    an_event_counts_as_much_as_it_weighs,
    any_finite_state_is_safe,
]
