"""Several trainers' learning, merged, against one trainer's."""

import numpy as np
import pytest

from harness import streams
from harness.streams import snapshot
from stream_learner.checkpoints import format
from stream_learner.pipeline.merging import Branch, copy_state, unmergeable
from tests.support import kinds


def merged(make, events, trainers=4, turn=500):
    """The trainers take turns to merge, and each merge goes through a delta, as in the service."""
    stored, reader = make(), make()
    bases, owns = [make() for _ in range(trainers)], [make() for _ in range(trainers)]
    for number, first in enumerate(range(0, len(events), turn)):
        base, own = bases[number % trainers], owns[number % trainers]
        own.learn(events[first : first + turn])
        branch, since, before = Branch(own, base), base.clocks(), stored.clocks()
        if not branch.fits(stored):
            base, own = bases[number % trainers], owns[number % trainers] = make(), make()
            for copy in (base, own):
                copy_state(stored, copy, {})
            own.learn(events[first : first + turn])
            branch, since = Branch(own, base), before
        branch.merge_into(stored)
        reader.apply(format.decode(stored.checkpoint(since=before).encode()))
        for copy in (base, own):
            copy_state(stored, copy, since)
        assert snapshot(own) == snapshot(reader) == snapshot(stored)
    return stored


def loss(model, events):
    results = model.predict(events)
    return results.outputs["main"].losses(results.targets).mean()


@pytest.mark.parametrize("settings", [{}, {"half_life": 700}])
@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_naive_bayes_merges_exactly(task, settings):
    make = kinds.maker("naive_bayes", task, **settings)
    one = make()
    events = kinds.stream_for(one, 6000)
    one.learn(events)
    many = merged(make, events)
    assert many.labels.classes == one.labels.classes
    theirs, ours = (model.learners["main"].state for model in (one, many))
    assert ours["class_counts"].tolist() == theirs["class_counts"].tolist()
    assert ours["table"].stamps.tolist() == theirs["table"].stamps.tolist()
    np.testing.assert_allclose(ours["table"].rows, theirs["table"].rows, rtol=1e-9, atol=1e-9)
    for name in ("class_weights", "totals", "runs", "moments"):
        np.testing.assert_allclose(
            ours[name], theirs[name], rtol=1e-3 if name == "moments" and settings else 1e-9, atol=1e-4 * bool(settings)
        )


@pytest.mark.parametrize(
    ("kind", "task", "settings", "within"),
    [
        ("logistic", "binary", {}, 1.02),
        ("logistic", "multiclass", {}, 1.02),
        ("linear", "regression", {}, 1.02),
        ("logistic", "binary", {"lambda": 0.001, "alpha": 0.5}, 1.02),
        ("kmeans", "clustering", {}, 1.05),
        ("kmeans", "clustering", {"half_life": 3000, "k": 20}, 1.05),
    ],
)
def test_merged_models_are_about_as_good(kind, task, settings, within):
    label = streams.LABEL if task in ("binary", "clustering") else {"field": "y", "task": task}
    features = streams.FEATURES | {"bits": 12}
    make = lambda: streams.pipeline(kind, features, label, **settings)  # noqa: E731
    one = make()
    events, held_out = kinds.stream_for(one, 60_000), kinds.stream_for(one, 9000, seed=1)[3001:]
    one.learn(events)
    many = merged(make, events, turn=2000)
    assert many.events_learned == one.events_learned
    assert loss(many, held_out) < within * loss(one, held_out)
    np.testing.assert_allclose(*(next(iter(m.encoders.values())).statistics[:, :2] for m in (one, many)), atol=0.03)


def test_a_merged_sample_has_no_gaps_and_clusters_are_found():
    random = np.random.default_rng(0)
    points = 10 * random.integers(4, size=1500)[:, None] + random.normal(size=(1500, 2)) + 100
    model = merged(lambda: streams.pipeline("kmeans", {"number": ["a", "b"]}, None, k=4), points, turn=100)
    assert sorted(model.state["models/main/sample"].rows[:1500].tolist()) == sorted(points.tolist())
    centres = [cluster["centre"]["a"] for cluster in model.describe()["models"]["main"]["clusters"]]
    assert sorted(centres) == pytest.approx([100, 110, 120, 130], abs=0.5)


@pytest.mark.parametrize("horizon", ["near", "far"])
def test_a_trainer_that_was_quiet_for_long_changes_little(horizon):
    stored, base, own = (streams.pipeline() for _ in range(3))
    stored.learn(streams.events(20_000, bias=-2))
    own.learn(streams.events(30, seed=1, bias=-2))
    probes = streams.events(500, seed=2)
    before = stored.predict(probes, horizon).score
    far_scaling = stored.state["models/main/far_scaling"].copy()
    Branch(own, base).merge_into(stored)
    assert stored.predict(probes, horizon).score == pytest.approx(before, abs=0.01)
    assert np.array_equal(stored.state["models/main/far_scaling"], far_scaling)


def test_state_is_copied_by_name():
    models = {
        "main": {"kind": "logistic"},
        "slow": {"kind": "naive_bayes"},
        "quick": {"kind": "naive_bayes", "half_life": 9},
    }
    source, target = (
        streams.pipeline(models={name: models[name] for name in order}) for order in (models, ("main", "quick", "slow"))
    )
    source.learn(streams.events(100))
    copy_state(source, target, {})
    assert snapshot(target) == snapshot(source)


def test_two_new_classes_at_once_do_not_fit():
    stored, base, own = (kinds.maker("logistic", "multiclass")() for _ in range(3))
    stored.learn([{"y": "cat"}])
    own.learn([{"y": "dog"}])
    assert not Branch(own, base).fits(stored)


def test_a_model_that_cannot_merge_is_named():
    models = {"main": {"kind": "linear"}, "exact": {"kind": "linear", "solver": "exact"}}
    assert unmergeable(streams.pipeline(label={"field": "y", "task": "regression"}, models=models)) == ["exact"]


def test_clusters_that_run_ahead_of_the_labels_merge_by_their_own_events():
    def make():
        return streams.pipeline(models=streams.ALL_MODELS)

    stored, base, own = make(), make(), make()
    stored.part("all").learn(streams.events(1000))
    own.part("all").learn([event | {"a": event["a"] + 4} for event in streams.events(3000)])
    Branch(own, base).merge_into(stored)
    means = [model.encoders["all"].current_scale().means[0] for model in (own, stored)]
    assert stored.describe()["models"]["segments"]["events_learned"] == 4000
    assert 0.7 * means[0] < means[1] < means[0]
