import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from harness import streams

UNSCALED = {"number": ["u", "v", "w"], "scaling": "none"}
CLASSES = {"field": "y", "task": "multiclass", "classes": [0, 1, 2]}
METRICS = {
    "euclidean": "euclidean",
    "squared_euclidean": "sqeuclidean",
    "manhattan": "manhattan",
    "cosine": "cosine",
    "tanimoto": lambda p, q: 1 - p @ q / (p @ p + q @ q - p @ q),
}


def points(size, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(size, 3)), columns=UNSCALED["number"])


@pytest.mark.parametrize("distance", METRICS)
@pytest.mark.parametrize(("weighting", "window"), [("uniform", 128), ("distance", 300)])
def test_votes_equal_scikit_learns_on_the_window(distance, weighting, window):
    frame, probes, labels = points(1000), points(30, seed=1), np.random.default_rng(2).integers(3, size=1000)
    settings = {"k": 7, "window": window, "distance": distance, "weighting": weighting, "smoothing": 0}
    model = streams.pipeline("knn", UNSCALED, CLASSES, **settings)
    model.learn(frame, labels)
    expected = KNeighborsClassifier(7, weights=weighting, metric=METRICS[distance], algorithm="brute")
    expected.fit(frame[-window:].to_numpy(), labels[-window:])
    np.testing.assert_allclose(model.predict(probes).outputs["main"].rows, expected.predict_proba(probes.to_numpy()))


def test_regression_equals_scikit_learns_with_categories_and_the_current_scale():
    random, frame = np.random.default_rng(0), points(1050) * [1, 1000, 1e-3] + [0, 0, 1e6]
    frame["site"], targets = random.choice(list("abc"), 1050), random.random(1000)
    features = {"number": UNSCALED["number"], "category": ["site"]}
    model = streams.pipeline("knn", features, {"field": "y", "task": "regression"}, window=500)
    model.learn(frame[:1000], targets)
    units = model.encoders["labelled"].current_scale().units
    columns = np.column_stack([(frame[features["number"]] - [0, 0, 1e6]) / units, pd.get_dummies(frame["site"])])
    expected = KNeighborsRegressor(10).fit(columns[500:1000], targets[500:]).predict(columns[1000:])
    np.testing.assert_allclose(model.predict(frame[1000:]).score, expected)


def test_a_missing_number_is_left_out_of_the_distance():
    frame, labels, probes = points(200), np.arange(200) % 3, points(20, seed=1)[["u", "v"]]
    whole, narrow = (
        streams.pipeline("knn", UNSCALED | {"number": list(n)}, CLASSES, smoothing=0) for n in ("uvw", "uv")
    )
    whole.learn(frame, labels), narrow.learn(frame, labels)
    assert whole.predict(probes.to_dict("records")).to_dicts() == narrow.predict(probes).to_dicts()


def test_smoothing_grows_where_neighbours_say_nothing():
    frame, found = points(3000), {}
    for name, labels in {"noise": np.random.default_rng(1).integers(3, size=3000), "signal": frame["u"] > 0}.items():
        model = streams.pipeline("knn", UNSCALED, CLASSES)
        assert model.learn(frame, np.asarray(labels, int)).outputs["main"].rows.min() > 0
        found[name] = model.describe()["models"]["main"]["smoothing"]
    assert found["signal"] < 0.02 and found["noise"] > 0.8


def test_one_event_changes_one_block_of_a_large_window():
    model = streams.pipeline("knn", window=50_000)
    model.learn(streams.events(1000))
    assert [len(model.state[f"models/main/{name}"].changed_since(999)) for name in ("numbers", "tokens")] == [1, 1]
