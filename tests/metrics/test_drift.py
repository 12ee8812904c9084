import numpy as np
import pytest

from stream_learner.metrics.drift import SHIFT_LIMIT, InputDrift, LossDrift
from stream_learner.metrics.measures import judged, losses
from stream_learner.predictions import Output
from tests.support import streams

STEADY, BATCH = 1_000_000, 100


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_flip_is_flagged_soon_after_a_million_quiet_events(task):
    random, size = np.random.default_rng(0), STEADY + 2000
    numbers = random.normal(size=(size, 3))
    margins = numbers @ [1.2, -0.9, 0.5] * np.where(np.arange(size) < STEADY, 1, -1) + random.logistic(size=size)
    models = {"main": {"kind": "logistic"}, "bayes": {"kind": "naive_bayes"}} if task == "binary" else None
    model = streams.pipeline("linear", {"number": ["a", "b", "c"]}, {"field": "y", "task": task}, models)
    learned = model.learn(numbers, margins > 0 if task == "binary" else 2e5 + 1e4 * margins)
    for output in learned.outputs.values():
        drift, batches = LossDrift(task), losses(task, judged(output, learned.targets)).reshape(-1, BATCH)
        alarms = [BATCH * count for count, batch in enumerate(batches, 1) if drift.has_risen(batch)]
        assert len(alarms) == 1 and STEADY < alarms[0] <= STEADY + 500


def test_one_wild_loss_is_no_drift_and_does_not_hide_a_later_one():
    random, drift = np.random.default_rng(0), LossDrift("regression")
    steady = random.normal(size=20_000) ** 2
    steady[[3, 9000]] = 1e200, np.inf
    assert not any(drift.has_risen(batch) for batch in steady.reshape(-1, BATCH))
    assert any(drift.has_risen(batch) for batch in 4 * random.normal(size=(10, BATCH)) ** 2)


def flagged(drift, events):
    batches = (streams.records(events[start : start + 250]) for start in range(0, len(events), 250))
    return [field for batch in batches for field, index in drift.of_inputs(batch).items() if index > SHIFT_LIMIT]


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("a", lambda value: value + 0.8),
        ("a", lambda value: 3 * value),
        ("b", lambda value: None),
        ("c", lambda value: 1),
        ("site", lambda value: min(value, "4")),
        ("query", lambda value: f"{value} sale offer"),
    ],
)
def test_a_changed_input_is_named_once(field, change):
    drift = InputDrift(streams.pipeline().config)
    events = [event | {"c": 0} for event in streams.events(16_500)]
    assert flagged(drift, events[:12_000]) == []
    assert flagged(drift, [event | {field: change(event[field])} for event in events[12_000:]]) == [field]


def test_scores_shift_when_their_level_moves_and_not_when_they_wobble():
    drift, random = InputDrift(streams.pipeline().config), np.random.default_rng(0)

    def index_at(level):
        scores = level * random.uniform(0.999, 1.001, 1000)
        return drift.of_scores(Output("binary", np.column_stack([1 - scores, scores])))

    assert index_at(0.01) is None
    assert max(map(index_at, [0.011, 0.009, 0.012])) < SHIFT_LIMIT < index_at(0.03)
