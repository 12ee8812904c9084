"""The `far` horizon is calibrated after a change, on a trend, and where a class is rare."""

import numba
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from harness import streams
from harness.streams import snapshot
from stream_learner import Pipeline
from stream_learner.checkpoints import format
from stream_learner.learners.common import changes

OLD, NEW = np.array([1.5, 0.8]), np.array([-0.5, -1.6])
SETTINGS = {
    "mlp": {"hidden": [16]},
    "svm": {"components": 32},
    "forest": {"trees": 2},
    "gbt": {"trees": 2},
    "bagging": {"members": 2, "of": {"kind": "logistic"}},
    "boosting": {"members": 2, "of": {"kind": "logistic"}},
}


def new_model(kind, task="binary"):
    label = {"field": "y", "task": task} | ({"classes": [0, 1, 2]} if task == "multiclass" else {})
    return streams.pipeline(kind, {"number": ["a", "b"], "bits": 4}, label, **SETTINGS.get(kind, {}))


def stream(size, slopes, task="binary", seed=0, offset=-1.0):
    """The events, and the true mean of the last column of each one's answer."""
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(size, 2))
    margins = numbers @ slopes + offset
    if task == "regression":
        labels, truth = margins + random.normal(size=size), margins
    elif task == "binary":
        labels, truth = random.logistic(size=size) < margins, expit(margins)
    else:
        scores = np.outer(margins, [-0.5, 0, 1])
        labels, truth = (scores + random.gumbel(size=scores.shape)).argmax(axis=1), softmax(scores, axis=1)[:, -1]
    return pd.DataFrame({"a": numbers[:, 0], "b": numbers[:, 1], "y": labels}), truth


def answers(model, events, horizon="far"):
    return model.predict(events, horizon).outputs["main"].rows[:, -1]


@pytest.mark.parametrize(
    ("kind", "task"),
    [(kind, "binary") for kind in ("logistic", "mlp", "svm", "tree", "forest", "gbt", "bagging", "boosting")]
    + [("logistic", "multiclass"), ("mlp", "multiclass"), ("tree", "multiclass")]
    + [("linear", "regression"), ("gbt", "regression")],
)
def test_far_is_calibrated_again_after_a_lasting_change(kind, task):
    model, (probes, truth) = new_model(kind, task), stream(5000, NEW, task, seed=2)
    model.learn(stream(135_000, OLD, task)[0])
    model.learn(stream(80_000, NEW, task, seed=1)[0])
    is_top = truth > np.quantile(truth, 0.9)
    if kind == "svm":  # the hinge flattens the best events' margins even where nothing has changed
        (steady := new_model(kind)).learn(stream(80_000, NEW, seed=1)[0])
        truth = answers(steady, probes)
    tolerance = 0.2 if task == "regression" else 0.08
    assert answers(model, probes)[is_top].mean() == pytest.approx(truth[is_top].mean(), abs=tolerance)


@pytest.mark.parametrize("kind", ["linear", "tree", "mlp"])
def test_far_does_not_overshoot_a_trend(kind):
    model = new_model(kind, "regression")
    model.learn(stream(30_000, OLD, "regression", offset=np.linspace(0, 50, 30_000))[0])
    probes, truth = stream(2000, OLD, "regression", seed=1, offset=50)
    assert answers(model, probes).mean() == pytest.approx(truth.mean(), abs=0.7)


@pytest.mark.parametrize("kind", ["mlp", "svm", "boosting", "tree"])
def test_every_version_serves_a_rate_of_one_in_a_thousand(kind):
    model, (probes, truth) = new_model(kind), stream(5000, OLD / 2, seed=99, offset=-7.27)
    model.learn(stream(400_000, OLD / 2, offset=-7.27)[0])
    assert truth.mean() == pytest.approx(0.001, rel=0.05)
    for seed in range(1, 11):
        model.learn(stream(7001, OLD / 2, seed=seed, offset=-7.27)[0])
        for horizon in ("near", "far"):
            assert answers(model, probes, horizon).mean() == pytest.approx(truth.mean(), rel=0.2)


def test_a_model_that_has_settled_on_a_rare_class_follows_a_flip():
    model, (probes, truth) = new_model("mlp"), stream(5000, -OLD, seed=2, offset=-8.3)
    model.learn(stream(200_000, OLD, offset=-8.3)[0])
    model.learn(stream(100_000, -OLD, seed=1, offset=-8.3)[0])
    assert np.corrcoef(np.log(answers(model, probes)), np.log(truth))[0, 1] > 0.7


@pytest.mark.parametrize(("kind", "offset"), [("logistic", -1), ("tree", -1), ("mlp", -1), ("svm", -1), ("mlp", -6.5)])
def test_a_change_gives_one_model_whatever_the_batches_and_restarts(kind, offset):
    events = pd.concat([stream(30_000, OLD, offset=offset)[0], stream(12_000, -OLD, seed=1, offset=offset)[0]])
    whole, parts = new_model(kind), new_model(kind)
    expected, scores = whole.learn(events).score, []
    for first in range(0, len(events), 777):
        scores.append(parts.learn(events[first : first + 777]).score)
        if first // 777 % 9 == 0:
            parts = Pipeline.restore(format.decode(parts.checkpoint().encode()))
    assert np.array_equal(np.concatenate(scores), expected)
    assert snapshot(parts) == snapshot(whole)


@numba.njit
def review_after(detector, gap, tick):
    for _ in range(250):
        changes.add_far_loss(detector, 0.5 + gap, 4.0)
        changes.add_fresh_loss(detector, 0.5, 4.0)
    return changes.review(detector, tick)


def alarms(gaps):
    """The reviews that find a change, where `far` does worse than the current model by these gaps."""
    detector = changes.new_detector()
    return [review for review, gap in enumerate(gaps) if review_after(detector, gap, 1000 * (review + 1))]


def test_a_change_is_a_gap_well_above_the_usual_one():
    assert alarms([0.0] * 50 + [0.2]) == [50]
    assert alarms([0.0] * 50 + [0.002] * 200) == []
    assert alarms([0.1, 0.3] * 50) == []
