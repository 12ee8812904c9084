import numpy as np
import pytest

from harness import streams
from stream_learner.metrics.drift import LossDrift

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
        drift, batches = LossDrift(task == "binary"), output.losses(learned.targets).reshape(-1, BATCH)
        alarms = [BATCH * count for count, batch in enumerate(batches, 1) if drift.has_risen(batch)]
        assert len(alarms) == 1 and STEADY < alarms[0] <= STEADY + 500


def test_one_wild_loss_is_no_drift_and_does_not_hide_a_later_one():
    random, drift = np.random.default_rng(0), LossDrift(is_log_loss=False)
    steady = random.normal(size=20_000) ** 2
    steady[[3, 9000]] = 1e200, np.inf
    assert not any(drift.has_risen(batch) for batch in steady.reshape(-1, BATCH))
    assert any(drift.has_risen(batch) for batch in 4 * random.normal(size=(10, BATCH)) ** 2)
