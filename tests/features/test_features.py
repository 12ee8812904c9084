import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.preprocessing import minmax_scale, normalize

from harness import streams
from stream_learner import DataError
from stream_learner.features import scaling

NUMBERS = {"number": ["a", "b", "c"]}


def described(model):
    return model.describe()["models"]["main"]


@pytest.mark.parametrize("ngrams", [2, 3])
def test_ngrams_are_those_of_a_count_vectorizer(ngrams):
    events = [
        event | {"query": f"{event['query']}, w1 w1"[: 8 + index % 12]}
        for index, event in enumerate(streams.events(150))
    ]
    model = streams.pipeline("naive_bayes", {"text": ["query"], "ngrams": ngrams, "bits": 24})
    model.learn(events)
    counts = CountVectorizer(ngram_range=(1, ngrams), token_pattern=r"\w+").fit_transform(
        [event["query"] for event in events]
    )
    expected = MultinomialNB().fit(counts, [event["y"] for event in events]).predict_proba(counts)
    np.testing.assert_allclose(model.predict(events).score, expected[:, 1])


@pytest.mark.parametrize(("mode", "expected"), [("range", minmax_scale), ("row", normalize), ("none", np.array)])
def test_other_scalings(mode, expected):
    values, stats = np.random.default_rng(0).normal(50, 7, (500, 3)), scaling.new_statistics(3)
    streams.scaled(stats, values, np.ones(500, bool), mode)
    np.testing.assert_allclose(streams.scaled(stats, values, np.zeros(500, bool), mode).z, expected(values), atol=1e-12)


def test_matrices_are_read_like_tables():
    frame = pd.DataFrame(streams.events(5000))
    expected = streams.pipeline(features=NUMBERS).learn(frame).score
    for matrix in (frame[["a", "b", "c"]].to_numpy(), scipy.sparse.coo_array(frame[["a", "b", "c"]])):
        assert np.array_equal(streams.pipeline(features=NUMBERS).learn(matrix, frame["y"]).score, expected)
    with pytest.raises(DataError, match="2 columns for 3 fields"):
        streams.pipeline(features=NUMBERS).predict(np.zeros((1, 2)))


@pytest.mark.parametrize("settings", [{"bins": False}, {"solver": "sgd"}, {"solver": "sgd", "intercept": False}])
def test_named_coefficients_give_the_score(settings):
    features = streams.FEATURES | {"cross": [["site", "query"]], "ngrams": 2, "bits": 22}
    model = streams.pipeline(features=features, **settings)
    model.learn([event | {"a": 50 + 9 * event["a"], "site": int(event["site"])} for event in streams.events(4000)])
    found, event = described(model), {"a": 44, "b": 1, "c": -0.5, "site": 3, "query": "W7"}
    active = {"a": 44, "b": 1, "c": -0.5, "site=3": 1, "query:w7": 1, "query:w7 * site=3": 1}
    margin = found["intercept"] + sum(found["coefficients"][name] * value for name, value in active.items())
    assert 1 / (1 + np.exp(-margin)) == pytest.approx(model.predict_one(event)["score"], abs=1e-5)
    assert "query:w7 w8" in found["coefficients"]


def test_collisions_are_reported_and_names_can_be_switched_off():
    events = streams.events(2000)
    crowded, nameless = (streams.pipeline(features=streams.FEATURES | change) for change in ({"bits": 4}, {"names": 0}))
    for model in (crowded, nameless):
        model.learn(events)
    assert sum(map(len, described(crowded)["collisions"])) > 32
    assert (list(described(nameless)["coefficients"]), described(nameless)["unnamed_slots"]) == (["a", "b", "c"], 48)


def test_frequent_names_outlast_a_flood_of_ids():
    model = streams.pipeline(features={"category": ["id", "site"], "names": 256})
    model.learn(streams.events(100_000))
    assert {f"site={site}" for site in range(8)} <= described(model)["coefficients"].keys()
    assert len(described(model)["coefficients"]) <= 256


def tanimoto(u, v):
    return 1 - u @ v / (u @ u + v @ v - u @ v)


@pytest.mark.parametrize(
    ("distance", "reference"),
    [
        ("euclidean",) * 2,
        ("squared_euclidean", "sqeuclidean"),
        ("manhattan", "cityblock"),
        ("cosine",) * 2,
        ("tanimoto", tanimoto),
    ],
)
def test_kmeans_distances_in_the_users_own_units(distance, reference):
    random = np.random.default_rng(0)
    places = np.array([[90.0, 10, 10], [10, 90, 10], [10, 10, 90]])
    points = places[random.integers(3, size=1500)] + random.normal(0, 4, (1500, 3))
    model = streams.pipeline("kmeans", NUMBERS | {"scaling": "none"}, None, k=3, distance=distance)
    model.learn(points)
    centres = np.array([list(cluster["centre"].values()) for cluster in described(model)["clusters"]])
    assert cdist(places, centres).min(axis=1).max() < 1
    np.testing.assert_allclose(model.predict(points).score, cdist(points, centres, reference).min(axis=1), rtol=1e-6)
    assert described(model)["within_cluster_sum_of_squares"] == pytest.approx(
        cdist(points, centres, "sqeuclidean").min(axis=1).sum()
    )
