"""What users expect of the neural network, the support vector machine and nearest neighbours alike."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from harness import streams
from harness.streams import auc, snapshot
from stream_learner import Pipeline
from stream_learner.checkpoints import format
from stream_learner.core.errors import ConfigError
from stream_learner.fitting import Schedule, fit, in_memory
from stream_learner.pipeline.config import load_config
from stream_learner.pipeline.migration import migrate

KINDS = ["mlp", "svm", "knn"]
MEASURES = ["Sepal.Length", "Sepal.Width", "Petal.Length", "Petal.Width"]


@pytest.mark.parametrize("kind", KINDS)
def test_bananas(kind, data):
    frame = pd.read_csv(data / "bananas.csv")
    scores = streams.pipeline(kind, {"number": ["x1", "x2"]}, {"field": "label"}).learn(frame).score
    print(f"bananas: {roc_auc_score(frame['label'], scores):.3f}")
    assert roc_auc_score(frame["label"], scores) >= 0.93


@pytest.mark.parametrize(
    ("settings", "scaling", "schedule", "published"),
    [
        ({"kind": "mlp"}, "standard", Schedule(10, shuffle=True), 27),
        ({"kind": "svm"}, "standard", Schedule(10, shuffle=True), 27),
        ({"kind": "knn", "k": 5}, "none", Schedule(), 29),
    ],
)
def test_iris(settings, scaling, schedule, published, data):
    frame = pd.read_csv(data / "iris.csv", index_col=0)
    train, test = frame[frame.index % 5 > 0], frame[frame.index % 5 == 0]
    features, label = {"number": MEASURES, "scaling": scaling}, {"field": "Species", "task": "multiclass"}
    model = streams.pipeline(features=features, label=label, **settings)
    fit(model, in_memory(train[MEASURES], train["Species"].to_numpy()), schedule)
    print(f"iris: {(right := (model.predict(test).prediction == test['Species']).sum())}")
    assert right >= published


@pytest.mark.parametrize("kind", KINDS)
def test_learns_an_exclusive_or_of_a_number_and_a_category(kind):
    values = np.random.default_rng(0).normal(size=(4000, 2))
    events = [{"a": a, "site": b > 0, "y": "yes" if a * b > 0 else "no"} for a, b in values.tolist()]
    scores = streams.pipeline(kind, {"number": ["a"], "category": ["site"]}).learn(events).score
    assert auc(events[2000:], scores[2000:]) > 0.98


@pytest.mark.parametrize("kind", KINDS)
def test_recovers_from_a_flipped_concept_within_2000_events(kind):
    model, old, new = streams.pipeline(kind), streams.events(20_000), streams.events(4000, seed=1, flipped=True)
    steady = auc(old[-10_000:], model.learn(old).score[-10_000:])
    assert auc(new[2000:], model.learn(new).score[2000:]) > steady - 0.03


@pytest.mark.parametrize("kind", ["mlp", "svm"])
def test_a_model_that_has_stopped_learning_a_drifting_stream_is_not_too_sure(kind, data):
    frame = pd.read_csv(data / "elec2.csv.gz")
    model = streams.pipeline(
        kind, {"number": list(frame.columns.drop("class"))}, {"field": "class", "classes": ["DOWN", "UP"]}
    )
    model.learn(frame[:22_000])
    near, far = (log_loss(frame["class"][22_000:], model.predict(frame[22_000:], h).score) for h in ("near", "far"))
    assert far < 0.68 < near  # a constant gets 0.68


def test_a_long_stream_gives_one_model_in_any_batches():
    numbers = np.random.default_rng(0).normal(size=(100_000, 2))
    frame = pd.DataFrame({"a": numbers[:, 0], "y": numbers.sum(axis=1) > 0})
    whole, parts = (streams.pipeline("mlp", {"number": ["a"]}, {"field": "y"}, hidden=[4]) for _ in range(2))
    whole.learn(frame)
    for first in range(0, len(frame), 777):
        parts.learn(frame[first : first + 777])
    assert snapshot(parts) == snapshot(whole)


@pytest.mark.parametrize("kind", KINDS)
def test_scores_match_a_rare_rate_when_negatives_are_sampled(kind):
    random = np.random.default_rng(0)
    numbers = random.normal(size=200_000)
    frame = pd.DataFrame({"a": numbers, "y": random.logistic(size=len(numbers)) < numbers - 7.4})
    scores = streams.pipeline(kind, {"number": ["a"]}, {"field": "y", "keep_negatives": 0.1}).learn(frame).score
    assert scores[50_000:].mean() == pytest.approx(frame["y"][50_000:].mean(), rel=0.2)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("position", [0, 2, 1500])
def test_one_odd_event_does_no_harm(kind, position):
    events, features = streams.events(position + 4000), streams.FEATURES | {"cross": [["a", "site"]]}

    def quality(*odd):
        results = streams.pipeline(kind, features).learn([*events[:position], *odd, *events[position:]])
        return auc(events[position:], results.score[-4000:])

    clean = quality()
    for change in ({"a": 1e12}, {"a": -1e308}, {"a": 1e-45}, {"site": list(range(20_000))}):
        assert quality(events[0] | change) > clean - 0.015, str(change)[:30]


@pytest.mark.parametrize("kind", ["mlp", "knn"])
@pytest.mark.parametrize("position", [0, 1, 500])
def test_one_odd_target_does_no_harm(kind, position):
    numbers = np.random.default_rng(0).normal(size=2500)
    frame = pd.DataFrame({"a": numbers, "y": 200_000 + 1000 * np.abs(numbers)})
    frame.loc[position, "y"] = 1e12
    scores = streams.pipeline(kind, {"number": ["a"]}, {"field": "y", "task": "regression"}).learn(frame).score
    assert np.sqrt(np.mean((scores - frame["y"])[600:] ** 2)) < 100


@pytest.mark.parametrize("settings", [{"kind": "mlp"}, {"kind": "svm", "kernel": "linear"}])
def test_a_model_is_carried_over_to_other_fields(settings):
    old, probes = streams.pipeline(**settings), streams.events(1000, seed=1)
    old.learn(streams.events(3000))
    features = streams.FEATURES | {"number": ["d", "c", "a", "b"]}
    new, afresh = migrate(old, load_config(streams.config(features=features, **settings)))
    assert afresh == []
    np.testing.assert_allclose(new.predict(probes).score, old.predict(probes).score, atol=1e-5)
    assert snapshot(Pipeline.restore(format.decode(new.checkpoint().encode()))) == snapshot(new)


@pytest.mark.parametrize(
    ("settings", "features", "message"),
    [
        ({"kind": "mlp", "hidden": [1024]}, {"bits": 24}, "lower features.bits or the first of hidden"),
        ({"kind": "mlp", "hidden": []}, {}, "hidden"),
        ({"kind": "knn", "window": 1_000_000, "token_columns": 16_384}, {}, "lower window or token_columns"),
        ({"kind": "svm", "kernel": "linear", "gamma": 1}, {}, "settings of kernel: rbf"),
    ],
)
def test_bad_settings_are_refused(settings, features, message):
    with pytest.raises(ConfigError, match=message):
        streams.pipeline(features=streams.FEATURES | features, **settings)
