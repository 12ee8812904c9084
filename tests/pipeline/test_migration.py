"""Every kind, after every ordinary change: a model either answers as it did, or is said to start afresh."""

from functools import cache

import numpy as np
import pytest

from harness import streams
from harness.streams import snapshot
from stream_learner import ConfigError, Pipeline
from stream_learner.checkpoints import format
from stream_learner.learners.registry import learner_class
from stream_learner.pipeline.config import load_config
from stream_learner.pipeline.migration import migrate

FEATURES = streams.FEATURES | {"bits": 10}
LABELS = {
    "binary": streams.LABEL,
    "multiclass": {"field": "grade", "task": "multiclass", "classes": ["a", "b", "c", "d"], "max_classes": 8},
    "regression": {"field": "value", "task": "regression"},
}
SMALL_TREES = {"trees": 2, "memory_mb": 4}
MODELS = {
    "logistic": {"kind": "logistic"},
    "logistic_sgd": {"kind": "logistic", "lambda": 0.001, "alpha": 0.5},
    "linear": {"kind": "linear"},
    "exact": {"kind": "linear", "solver": "exact"},
    "naive_bayes": {"kind": "naive_bayes", "half_life": 900},
    "tree": {"kind": "tree", "memory_mb": 2, "leaf": "constant"},
    "forest": {"kind": "forest"} | SMALL_TREES,
    "gbt": {"kind": "gbt"} | SMALL_TREES,
    "mlp": {"kind": "mlp", "hidden": [8, 4]},
    "svm": {"kind": "svm", "components": 16},
    "linear_svm": {"kind": "svm", "kernel": "linear"},
    "knn": {"kind": "knn", "window": 200},
    "bagging": {"kind": "bagging", "members": 2, "of": {"kind": "mlp", "hidden": [4]}},
    "boosting": {"kind": "boosting", "members": 2, "of": {"kind": "logistic"}},
    "kmeans": {"kind": "kmeans", "k": 3, "half_life": 200},
}
POINTS, TREES = {"exact", "svm", "knn", "kmeans"}, {"tree", "forest", "gbt"}
# A change of the features, and the models that cannot be kept.
FEATURE_CHANGES = {
    "more bits": ({"bits": 13}, {"exact"}),
    "fewer bits": ({"bits": 8}, set(MODELS)),
    "fewer names": ({"names": 8}, set()),
    "more fields": ({"number": [*"defghij", "c", "a", "b"], "category": ["new", "site"], "bits": 18}, POINTS),
    "range scaling": ({"scaling": "range"}, set(MODELS) - TREES - {"naive_bayes"}),
    "row scaling": ({"scaling": "row"}, set(MODELS)),
    "other fields": ({"number": ["d"], "category": [], "text": []}, set(MODELS)),
}
HARMLESS_SETTINGS = {
    "logistic_sgd": {"rate": 0.1, "lambda": 0.01},
    "naive_bayes": {"half_life": 50},
    "tree": {"memory_mb": 3, "grace": 30, "criterion": "entropy"},
    "forest": {"max_fields": 2, "seed": 1, "max_depth": 20},
    "gbt": {"resampling": 0, "regrow": False},
    "mlp": {"rate": 2, "seed": 1},
    "svm": {"c": 0.1},
    "bagging": {"resampling": 1, "seed": 1},
    "kmeans": {"batch_size": 8, "seed": 1},
}


def events(size, seed=0):
    return [
        event
        | {"grade": "abcd"[2 * (event["y"] == "yes") + (event["site"] in "0257")]}
        | {"value": event["a"] + 3 * (event["site"] in "0257")}
        for event in streams.events(size, seed)
    ]


PROBES = events(200, seed=1)


def models_for(task):
    return {name: model for name, model in MODELS.items() if learner_class(model["kind"]).tasks & {task, "clustering"}}


@cache
def trained(task):
    model = streams.pipeline(features=FEATURES, label=LABELS[task], models=models_for(task))
    model.learn(events(2500))
    return model


def migrated(task, features=None, label=None, settings=None):
    models = {name: model | (settings or {}).get(name, {}) for name, model in models_for(task).items()}
    config = streams.config(features=FEATURES | (features or {}), label=LABELS[task] | (label or {}), models=models)
    before = snapshot(trained(task))
    new, afresh = migrate(trained(task), load_config(config))
    assert snapshot(trained(task)) == before
    assert snapshot(Pipeline.restore(format.decode(new.checkpoint().encode()))) == snapshot(new)
    return new, set(afresh)


def assert_kept_models_answer_alike(old, new, afresh, tolerance=1e-5):
    for horizon in ("next", "near", "far"):
        before, after = (model.predict(PROBES, horizon).outputs for model in (old, new))
        for name in before.keys() - afresh:
            rows = before[name].rows
            np.testing.assert_allclose(after[name].rows[:, : rows.shape[1]], rows, atol=tolerance, err_msg=name)


def assert_learns_on(model):
    model.learn(events(1200, seed=2))
    model.describe()
    assert all(np.isfinite(output.rows).all() for output in model.predict(PROBES).outputs.values())


@pytest.mark.parametrize("change", FEATURE_CHANGES)
@pytest.mark.parametrize("task", LABELS)
def test_a_change_of_features_keeps_what_it_can(task, change):
    features, lost = FEATURE_CHANGES[change]
    new, afresh = migrated(task, features)
    assert afresh == lost & set(new.learners)
    assert_kept_models_answer_alike(trained(task), new, afresh)
    assert_learns_on(new)


@pytest.mark.parametrize("task", LABELS)
def test_dropping_a_field_keeps_the_models_that_add_fields_up(task):
    new, afresh = migrated(task, {"number": ["b", "a"], "text": []})
    assert afresh == (POINTS | TREES) & set(new.learners)
    assert_learns_on(new)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_settings_that_do_not_shape_the_state_keep_it(task):
    new, afresh = migrated(task, settings=HARMLESS_SETTINGS)
    assert not afresh
    assert_kept_models_answer_alike(trained(task), new, afresh)
    assert_learns_on(new)


@pytest.mark.parametrize("max_classes", [4, 12, 256])
def test_every_kind_is_kept_with_other_max_classes(max_classes):
    new, afresh = migrated("multiclass", label={"max_classes": max_classes})
    assert not afresh
    assert_kept_models_answer_alike(trained("multiclass"), new, afresh)
    assert_learns_on(new)


def test_an_added_class_takes_no_probability_until_it_comes():
    new, afresh = migrated("multiclass", label={"classes": [*"abcde"]})
    assert not afresh
    assert_kept_models_answer_alike(trained("multiclass"), new, afresh, tolerance=0.02)
    new.learn([event | {"grade": "e"} if event["c"] > 0.5 else event for event in events(3000, seed=2)])
    for name, output in new.predict([event | {"c": 2.0} for event in PROBES], "next").outputs.items():
        assert name == "kmeans" or output.rows[:, 4].mean() > 0.4, name


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("regression", {"exact": {"solver": "adaptive"}, "linear": {"solver": "exact"}, "gbt": {"rate": 0.5}}),
        ("regression", {"linear": {"intercept": False}, "exact": {"intercept": False}, "forest": {"trees": 3}}),
        ("binary", {"logistic": {"solver": "sgd"}, "boosting": {"of": {"kind": "logistic", "solver": "sgd"}}}),
        ("binary", {"mlp": {"hidden": [8]}, "svm": {"seed": 1}, "linear_svm": {"kernel": "rbf"}, "kmeans": {"k": 4}}),
        ("binary", {"tree": {"max_depth": 1}, "gbt": {"memory_mb": 0.01}, "forest": {"leaf": "constant"}}),
        ("binary", {"knn": {"window": 300}, "bagging": {"members": 3}, "logistic": {"bins": False}}),
    ],
)
def test_settings_that_shape_the_state_start_it_afresh(task, settings):
    new, afresh = migrated(task, settings=settings)
    assert afresh == set(settings)
    assert_kept_models_answer_alike(trained(task), new, afresh)
    empty = snapshot(Pipeline(new.config))
    assert all(part == empty[key] for key, part in snapshot(new).items() if set(key.split("/")[1:2]) & afresh)


@pytest.mark.parametrize("old_task", LABELS)
@pytest.mark.parametrize("task", LABELS)
def test_another_task_keeps_only_the_clustering(old_task, task):
    new, afresh = migrate(trained(old_task), trained(task).config)
    assert set(afresh) == (set() if task == old_task else set(new.learners) - {"kmeans"})
    assert_learns_on(new)


def test_too_few_classes_are_refused():
    with pytest.raises(ConfigError, match="below the 4 classes that were learned"):
        migrated("multiclass", label={"classes": None, "max_classes": 3})


@pytest.mark.parametrize("kind", ["logistic", "naive_bayes", "mlp", "tree"])
def test_more_bits_relieve_a_full_table(kind):
    stream = [{"key": index % 400, "y": "yes" if index % 400 % 3 else "no"} for index in range(8000)]
    old, roomy = (streams.pipeline(kind, {"category": ["key"], "bits": bits}) for bits in (6, 12))
    old.learn(stream), roomy.learn(stream)
    new, _ = migrate(old, roomy.config)
    assert (old.table_loads()["main"], new.table_loads()["main"]) == (1, 1 / 64)
    new.learn(stream * 3)
    assert new.table_loads()["main"] == pytest.approx(roomy.table_loads()["main"], rel=0.02)
    assert streams.auc(stream, old.predict(stream).score) < 0.8 < 0.95 < streams.auc(stream, new.predict(stream).score)
    if kind == "naive_bayes":
        assert new.state["models/main/runs"][0, 0] == roomy.state["models/main/runs"][0, 0]


def test_a_tree_names_its_tokens_after_more_bits():
    rules = [
        model.describe()["models"]["tree"]["rules"]
        for model in (trained("binary"), migrated("binary", {"bits": 13})[0])
    ]
    assert "site=" in str(rules[0])
    assert rules[0] == rules[1]
