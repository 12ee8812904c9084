"""Values that lie many deviations out are told apart."""

import numpy as np
import pandas as pd
import pytest

from harness import streams
from stream_learner.features import scaling

SIZE = 100_000
RISKS = np.array([0.001, 0.001, 0.001, 0.05, 0.8, 0.8, 0.8, 0.8])
COUNTS = np.random.default_rng(0).choice(8, SIZE, p=[0.965, 0.027, 0.005, 0.001, *[0.0005] * 4])
DRAWS = np.random.default_rng(1).random(SIZE)
ONE_NUMBER = {"number": ["x"], "bits": 4}


def answers(model, values, labels, probes):
    model.learn(pd.DataFrame({"x": values, "y": labels}))
    return model.predict(pd.DataFrame({"x": probes})).outputs["main"].rows[:, -1]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "settings",
    [{}, {"bins": False}, {"solver": "sgd"}, {"kind": "mlp"}, {"kind": "svm"}, {"kind": "tree"}],
    ids=str,
)
def test_rare_counts_have_risks_of_their_own(settings, sign):
    model = streams.pipeline(features=ONE_NUMBER, label={"field": "y"}, **settings)
    scores = answers(model, sign * COUNTS, RISKS[COUNTS] > DRAWS, sign * np.array([2, 3, 5, 7, 1e9]))
    assert scores[0] < 0.05
    assert scores[1] < 0.25
    assert scores[2:].min() > 0.55


def test_rare_counts_have_classes_of_their_own():
    model = streams.pipeline(features=ONE_NUMBER, label={"field": "y", "task": "multiclass", "classes": [0, 1, 2]})
    scores = answers(model, COUNTS, np.digitize(COUNTS, [2, 5]), [3, 7])
    assert scores[0] < 0.1 < 0.8 < scores[1]


@pytest.mark.parametrize(
    "settings", [{"kind": "linear"}, {"kind": "linear", "solver": "sgd"}, {"kind": "tree"}], ids=str
)
def test_rare_counts_have_targets_of_their_own(settings):
    model = streams.pipeline(features=ONE_NUMBER, label={"field": "y", "task": "regression"}, **settings)
    assert answers(model, COUNTS, 10 * COUNTS + 3 * DRAWS, [3, 5, 7]) == pytest.approx([31.5, 51.5, 71.5], rel=0.15)


def test_a_cross_tells_rare_counts_apart():
    is_web = np.arange(SIZE) % 2 == 0
    features = {"number": ["x"], "category": ["web"], "cross": [["x", "web"]]}
    model = streams.pipeline("linear", features, label={"field": "y", "task": "regression"})
    model.learn(pd.DataFrame({"x": COUNTS, "web": is_web, "y": np.where(is_web, COUNTS, -COUNTS)}))
    three, seven = model.predict([{"x": 3, "web": True}, {"x": 7, "web": True}]).score
    assert seven > three + 1


@pytest.mark.parametrize("kind", ["logistic", "naive_bayes"])
def test_rare_large_values_of_a_nearly_constant_field_are_told_apart(kind):
    values = np.where(np.arange(SIZE) % 1200 == 0, np.where(DRAWS < 0.5, 100, 5000), 0)
    model = streams.pipeline(kind, ONE_NUMBER, {"field": "y"})
    small, large = answers(
        model, values, (values == 5000) | (DRAWS > 0.99), [0, 5000] if kind != "logistic" else [100, 5000]
    )
    assert small < 0.1 < 0.6 < large


def test_rare_values_set_the_scale_of_a_nearly_constant_field():
    values = np.where(np.arange(400_000) % 3000 == 0, 1000.0, 0.0)[:, None]
    deviations = streams.scaled(scaling.new_statistics(1), values, np.ones(len(values), bool)).deviations[100_000:]
    assert 0.5 * values.std() < deviations.min() <= deviations.max() < 1.5 * values.std()


def test_neighbours_of_a_far_value_are_the_far_values_like_it():
    values = np.where(np.arange(20_000) % 3000 == 2999, np.where(np.arange(20_000) < 10_000, 1e3, 1e5), DRAWS[:20_000])
    model = streams.pipeline("knn", ONE_NUMBER, {"field": "y"}, k=3, window=20_000, smoothing=0)
    assert answers(model, values, values > 1e4, [1e3, 1e5]).tolist() == [0, 1]


@pytest.mark.parametrize("mode", ["standard", "range", "none"])
@pytest.mark.parametrize("distance", ["euclidean", "squared_euclidean", "manhattan", "tanimoto"])
def test_the_distance_to_a_centre_keeps_rising(distance, mode):
    model = streams.pipeline("kmeans", ONE_NUMBER | {"scaling": mode}, None, k=3, distance=distance)
    for sign in (1, -1) if distance != "tanimoto" else (1,):
        distances = answers(model, 100 * DRAWS[:3000], 0, sign * np.array([500, 25_000, 1e6, 1e12, 1e308]))
        assert np.isfinite(distances).all()
        assert (np.diff(distances) > 0).all()
