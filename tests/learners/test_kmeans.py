import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from harness import streams
from stream_learner.learners.clusters import lloyd


def clustering(features=None, **settings):
    return streams.pipeline("kmeans", features or {"number": ["u", "v"]}, None, **settings)


def points(rows):
    return pd.DataFrame(np.asarray(rows, float), columns=["u", "v"])


def centres(model):
    return np.array([list(cluster["centre"].values()) for cluster in model.describe()["models"]["main"]["clusters"]])


def blobs(places, size, seed=0):
    random = np.random.default_rng(seed)
    which = random.integers(len(places), size=size)
    return points(np.array(places)[which] + random.normal(0, 0.3, (size, 2))), which


@pytest.mark.parametrize("name", ["pendigits", "segments", "insects"])
def test_one_pass_costs_no_more_than_mini_batch_kmeans(name, data):
    stream = json.loads((data / "peers.json").read_text())[name]
    peer, frame = stream["results"]["sklearn_minibatch_kmeans"], pd.read_csv(data / stream["file"])[stream["numeric"]]
    rows, costs = frame.to_numpy(float), []
    for seed in range(5):
        model = clustering({"number": stream["numeric"]}, k=peer["k"], seed=seed)
        model.learn(frame)
        costs.append((((rows[:, None] - centres(model)) / rows.std(axis=0)) ** 2).sum(axis=2).min(axis=1).sum())
    assert np.median(costs) <= peer["inertia"]


def test_sixteen_distinct_points_give_eleven_live_centres():
    grid = points([(u, v) for u in range(4) for v in range(4)])
    model = clustering(k=11)
    model.learn(pd.concat([grid] * 20))
    assert len(set(model.predict(grid).prediction)) == len(np.unique(centres(model), axis=0)) == 11


def test_a_start_of_a_thousand_copies_does_not_waste_centres():
    frame, which = blobs([(0, 0), (5, 0), (0, 5), (5, 5)], 2000)
    model = clustering(k=4)
    model.learn(pd.concat([points([(0, 0)] * 1000), frame]))
    assert adjusted_rand_score(which, model.predict(frame).prediction.tolist()) > 0.99


def test_a_centre_that_lost_its_points_is_seeded_again():
    model = clustering(k=3, half_life=500)
    model.learn(blobs([(0, 0), (5, 0), (-9, -9)], 3000)[0])
    frame, which = blobs([(0, 0), (5, 0), (5, 4)], 12_000, seed=1)
    model.learn(frame)
    assert adjusted_rand_score(which, model.predict(frame).prediction.tolist()) > 0.99


def test_clusters_keep_their_indices():
    places, model = [(0, 0), (5, 0), (0, 5), (5, 5)], clustering(k=4)
    indices = set()
    for seed in range(40):
        model.learn(blobs(places, 100, seed)[0])
        indices.add(tuple(model.predict(points(places)).prediction))
    assert len(indices) == 1


def test_a_centre_that_has_not_moved_keeps_its_index():
    old = np.array([[0.0], [3.0]])
    assert lloyd.match(np.array([[3.0], [7.0]]), old).tolist() == [1, 0]  # though the other way round costs less
    assert lloyd.match(np.array([[9.0], [3.0], [-9.0], [0.0]]), old).tolist() == [2, 1, 3, 0]
    assert lloyd.match(np.array([[2.0]]), old).tolist() == [1]


@pytest.mark.parametrize("position", [0, 10, 1500])
def test_an_outlier_takes_no_centre(position):
    frame, _ = blobs([(0, 0), (5, 0), (0, 5)], 5000)
    frame.iloc[position] = 1e12
    model = clustering(k=3)
    model.learn(frame)
    assert sorted(map(tuple, centres(model).round())) == [(0, 0), (0, 5), (5, 0)]


@pytest.mark.parametrize("features", [{"text": ["words"]}, {"category": ["one", "two"]}])
def test_clusters_words_and_categories(features):
    random = np.random.default_rng(0)
    topics = random.integers(3, size=1500)
    events = [
        {
            "words": " ".join(f"t{topic}w{word}" for word in random.integers(12, size=6)),
            "one": topic,
            "two": f"x{topic}",
        }
        for topic in topics
    ]
    model = clustering(features, k=3)
    model.learn(events)
    assert adjusted_rand_score(topics, model.predict(events).prediction.tolist()) > 0.99


def test_the_score_is_the_distance_in_deviations():
    frame, _ = blobs([(0, 0), (50, 0)], 4000)
    model = clustering(k=2)
    model.learn(frame)
    distances = np.linalg.norm((frame.to_numpy()[:, None] - centres(model)) / frame.std().to_numpy(), axis=2)
    np.testing.assert_allclose(model.predict(frame).score, distances.min(axis=1), rtol=0.01)
