import json
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.datasets import load_diabetes, load_iris, load_wine
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import MultinomialNB

from harness import streams
from harness.streams import snapshot
from stream_learner import DataError, Pipeline
from stream_learner.estimators import StreamClassifier, StreamRegressor
from stream_learner.fitting import Schedule, fit, folds, in_memory
from stream_learner.offline.sources import reordering
from stream_learner.offline.sources.chunks import Chunk, subset


@pytest.fixture
def run(cli, tmp_path):
    def command(name, config, events, *options, **more):
        (tmp_path / "c.yaml").write_text(json.dumps(config))
        pd.DataFrame(events).to_csv(tmp_path / "a.csv", index=False)
        outcome = cli(name, tmp_path / "c.yaml", tmp_path / "a.csv", "--json", *options, **more)
        return outcome if more else json.loads(outcome.out)

    return command


@pytest.mark.parametrize("as_records", [False, True])
def test_a_shuffle_on_disk_mixes_all_chunks_and_loses_nothing(as_records, monkeypatch):
    monkeypatch.setattr(reordering, "_MEMORY_BYTES", 20_000)
    monkeypatch.setattr(reordering, "_MOST_BUCKETS", 4)  # so that buckets are divided again
    parts = [np.arange(first, first + 1000) for first in range(0, 10_000, 1000)]
    tables = [pa.table({"n": rows.astype(str if rows[0] == 3000 else float)}) for rows in parts]
    chunks = [
        Chunk([b"%d" % n for n in rows] if as_records else table, rows.tolist())
        for rows, table in zip(parts, tables, strict=True)
    ]
    orders, random = [], np.random.default_rng(0)
    for _ in range(2):
        found = list(reordering.shuffled(chunks, random))
        values = [int(value) for events, *_ in found for value in (events if as_records else events["n"].to_pylist())]
        assert values == [label for chunk in found for label in chunk.labels]
        assert sorted(values) == list(range(10_000))
        assert set(np.array(values[:300]) // 1000) == set(range(10))
        orders.append(values)
    assert orders[0] != orders[1]


def test_passes_are_repeats_and_a_shuffle_follows_its_seed():
    events = streams.events(300)
    models = [streams.pipeline() for _ in range(5)]
    models[0].learn(events * 20)
    for model, schedule in zip(models[1:], [(20,), (20, True, 1), (20, True, 1), (20, True, 2)], strict=True):
        assert fit(model, in_memory(events), Schedule(*schedule)) == 20
    found = list(map(snapshot, models))
    assert found[0] == found[1] != found[2] == found[3] != found[4]


def test_a_tolerance_stops_early_and_metrics_come_from_the_first_pass(run):
    config, events = streams.config(solver="sgd"), streams.events(5000)
    once, often = run("train", config, events), run("train", config, events, "--passes", 500, "--tolerance", 0.001)
    assert 3 < often["passes"] < 30
    assert (often["models"], often["events_learned"]) == (once["models"], 5000 * often["passes"])


def test_folds_are_even_and_disjoint_however_the_events_are_chunked():
    def tested(size):
        chunks = [Chunk(list(range(first, min(first + size, 20_003)))) for first in range(0, 20_003, size)]
        return [
            [n for chunk in subset(lambda: chunks, fold, keep=True)() for n in chunk.events]
            for fold in folds(5, seed=3)
        ]

    assert tested(777) == tested(50_000)
    assert Counter(n for fold in tested(777) for n in fold) == Counter(range(20_003))
    assert {len(fold) for fold in tested(777)} == {4000, 4001}


def test_splits_by_place_and_by_time_test_on_the_future(run):
    events = streams.events(3000) + streams.events(1000, seed=1, flipped=True)
    events = [event | {"at": 1_700_000_000 + index} for index, event in enumerate(events)]
    config = streams.config(label=streams.LABEL | {"time": "at"})
    by_place, by_time = (
        run("validate", config, events, "--last", 0.25),
        run("validate", config, events, "--after", 1_700_003_000),
    )
    assert by_place == by_time
    assert (by_time["events_tested"], by_time["models"]["main"]["auc"] < 0.2) == (1000, True)
    assert "only one of" in run("validate", config, events, "--last", 0.25, "--folds", 3, fails=True)


def test_validation_sees_through_a_model_that_memorises(run):
    events = [
        {"id": f"e{index}", "y": label}
        for index, label in enumerate(np.random.default_rng(0).choice(["no", "yes"], 2000))
    ]
    assert (
        run("validate", streams.config(features={"category": ["id"]}), events, "--passes", 5)["models"]["main"]["auc"]
        < 0.55
    )


def test_a_grid_chooses_any_learners_settings(run, tmp_path):
    options = "--grid", "smoothing=1,100000", "--grid", "half_life=3,null", "-o", tmp_path / "model"
    found = run("validate", streams.config("naive_bayes"), streams.events(2000), *options)
    assert (len(found["trials"]), found["chosen"]) == (4, {"smoothing": 1, "half_life": None})
    assert Pipeline.load(tmp_path / "model").events_learned == 2000
    assert "did you mean 'smoothing'" in run(
        "validate", streams.config("naive_bayes"), streams.events(9), "--grid", "smothing=1", fails=True
    )


def test_a_grid_reaches_the_members_of_an_ensemble(run):
    config = streams.config("bagging", members=2, of={"kind": "naive_bayes"})
    assert run("validate", config, streams.events(600), "--grid", "of.smoothing=100000,1")["chosen"] == {
        "of.smoothing": 1
    }
    assert "not a model" in run("validate", config, streams.events(9), "--grid", "members.k=1", fails=True)


def test_evaluate_counts_a_class_that_was_never_learned_as_missed(run, cli, tmp_path):
    config = streams.config(features={"category": ["c"]}, label={"field": "y", "task": "multiclass"})
    run("train", config, [{"c": name, "y": name} for name in "ab" * 50], "-o", tmp_path / "model")
    (tmp_path / "test.csv").write_text("c,y\na,a\nb,b\nb,b\nz,z\n")
    found = json.loads(cli("evaluate", tmp_path / "model", tmp_path / "test.csv", "--json").out)["models"]["main"]
    assert (found["accuracy"], sum(found["confusion"]["z"].values())) == (0.75, 1)


def test_estimators_work_in_scikit_learn():
    assert cross_val_score(StreamClassifier(passes=5), *load_iris(return_X_y=True)).mean() > 0.93
    assert (
        cross_val_score(StreamClassifier(), *load_wine(return_X_y=True, as_frame=True), scoring="neg_log_loss").mean()
        > -0.3
    )
    frame = pd.DataFrame(streams.events(2000)).drop(columns=["id", "query"])
    assert cross_val_score(StreamClassifier(), frame.drop(columns="y"), frame["y"], scoring="roc_auc").mean() > 0.8
    search = GridSearchCV(StreamRegressor(), {"model": [{"lambda": 10}, {"solver": "exact"}]}).fit(
        *load_diabetes(return_X_y=True)
    )
    assert (search.best_params_, search.best_score_) == (
        {"model": {"solver": "exact"}},
        pytest.approx(0.48232, abs=1e-5),
    )


def test_partial_fit_continues_and_bad_rows_are_an_error():
    X, y = load_iris(return_X_y=True)
    parts = StreamClassifier().partial_fit(X[:50], y[:50], classes=[0, 1, 2]).partial_fit(X[50:].tolist(), y[50:])
    assert np.array_equal(parts.predict_proba(X), StreamClassifier(shuffle=False).fit(X, y).predict_proba(X))
    with pytest.raises(DataError, match="not among the classes"):
        parts.partial_fit(X[:1], [7])
    with pytest.raises(DataError, match="field 'x1'"):
        parts.predict([["1", "abc", "2", "3"]])


def test_a_wide_sparse_matrix_is_hashed_like_an_object_of_numbers():
    events = streams.events(1000)
    counts, labels = CountVectorizer().fit_transform([e["query"] for e in events]), [e["y"] for e in events]
    wide = scipy.sparse.hstack([counts, scipy.sparse.csr_array((1000, 5_000_000))])
    bayes = StreamClassifier({"kind": "naive_bayes"}).fit(wide, labels)
    np.testing.assert_allclose(bayes.predict_proba(wide), MultinomialNB().fit(counts, labels).predict_proba(counts))
    objects = [
        {"x": {str(at): count for at, count in zip(row.indices, row.data.tolist(), strict=True)}} for row in counts
    ]
    model = streams.pipeline(features={"sparse": ["x"]})
    assert np.array_equal(
        model.learn(streams.records(objects), labels).score,
        streams.pipeline(features={"sparse": ["x"]}).learn(wide, labels).score,
    )
    assert model.predict([{"x": [1]}, {"x": {"a": "many"}}, {"x": {"a": "2"}}, {"x": None}]).rejections.keys() == {0, 1}
