"""The promises of every learner. Each check takes a function that makes a fresh pipeline with one model."""

import json

import numpy as np

from harness import streams
from harness.streams import snapshot
from stream_learner import Pipeline
from stream_learner.checkpoints import format
from stream_learner.core.state import flat_arrays, state_bytes

SMALL = streams.FEATURES | {"cross": [["site", "query"], ["a", "site"], ["a", "b"]], "bits": 12}


def maker(kind, task="binary", **settings):
    label = streams.LABEL if task in ("binary", "clustering") else {"field": "y", "task": task}
    features = SMALL | {"cross": []} if task == "clustering" or "solver" in settings else SMALL
    return lambda: streams.pipeline(kind, features, label, **settings)


def stream_for(model, size, seed=0):
    """Some events lack a field or their label. In a multiclass stream, classes appear as it goes."""
    events = streams.events(size, seed)
    task = model.config.label.task
    for index, event in enumerate(events):
        if task == "multiclass":
            event["y"] = f"{event['y']}-{event['a'] > 0 and index > size // 3}"
        elif task == "regression":
            event["y"] = 100 + 20 * event["a"] - 10 * event["b"] + 5 * (event["y"] == "yes")
        if index % 11 == 3:
            del event[("a", "site", "query", "y")[index % 4]]
    return events


def learn_in_batches(model, events, size):
    return [
        record
        for first in range(0, len(events), size)
        for record in model.learn(events[first : first + size]).to_dicts()
    ]


def batch_boundaries_never_matter(make):
    whole = make()
    events = stream_for(whole, 1300)
    expected = whole.learn(events).to_dicts()
    for size in (1, 7, 500):
        model = make()
        assert learn_in_batches(model, events, size) == expected
        assert snapshot(model) == snapshot(whole)


def predicting_and_saving_change_nothing(make):
    model = make()
    model.learn(stream_for(model, 700))
    before = snapshot(model)
    for horizon in ("next", "near", "far"):
        model.predict(stream_for(model, 100, seed=1), horizon)
    model.checkpoint().encode()
    assert snapshot(model) == before


def an_event_is_predicted_before_it_is_learned(make):
    model = make()
    for event in stream_for(model, 150):
        predicted, returned = model.predict([event], "next"), model.learn([event])
        width = predicted.outputs["main"].rows.shape[1]
        assert np.array_equal(predicted.outputs["main"].rows, returned.outputs["main"].rows[:, :width])


def a_base_and_its_deltas_continue_identically(make):
    model = make()
    events = stream_for(model, 3000)
    model.learn(events[:300])
    restored, clocks = Pipeline.restore(format.decode(model.checkpoint().encode())), model.clocks()
    for first, end in ((300, 301), (301, 1200), (1200, 1500)):
        model.learn(events[first:end])
        restored.apply(format.decode(model.checkpoint(since=clocks).encode()))
        clocks = model.clocks()
    assert restored.learn(events[1500:]).to_dicts() == model.learn(events[1500:]).to_dicts()
    assert snapshot(restored) == snapshot(model)


def memory_is_bounded_by_the_configuration(make):
    model = make()
    promised = model.learners["main"].most_bytes(model.task.max_classes)
    events = stream_for(model, 2000)
    model.learn(events)
    size = state_bytes(model.state)
    model.learn([event | {"site": f"new{index}"} for index, event in enumerate(events * 3)])
    assert state_bytes(model.state) == size
    assert state_bytes(model.learners["main"].state) <= promised


def extreme_values_leave_everything_finite(make):
    model = make()
    events = stream_for(model, 400)
    for index, value in enumerate([1e308, -1e308, 1e-308, 1e12, 5e-324, 1e308] * 10):
        events[index * 5]["abc"[index % 3]] = value
    output = model.learn(events).outputs["main"]
    assert np.isfinite(output.rows).all()
    assert all(np.isfinite(array).all() for array in flat_arrays(model.state))
    if output.task.name in ("binary", "multiclass"):
        assert output.rows.min() >= 0
        assert np.allclose(output.rows[5:].sum(axis=1), 1)


def unlabelled_events_teach_only_clustering(make):
    model = make()
    model.learn(stream_for(model, 200))
    probes = stream_for(model, 50, seed=2)
    before = model.predict(probes).to_dicts()
    model.learn([event | {"y": None, "a": 9.0} for event in stream_for(model, 200, seed=1)])
    assert (model.predict(probes).to_dicts() == before) == (model.config.task_of("main").name != "clustering")


def it_learns(make):
    model = make()
    events, task = stream_for(model, 4000), model.config.task_of("main").name
    results = model.learn(events)
    scorecard = model.tasks["main"].scorecard()
    scorecard.add(results.outputs["main"].judged(results.targets)[-1000:])
    means = scorecard.metrics()
    if task == "clustering":
        assert means["kmeans_cost"] < 3.9  # one centre costs 4.8
    elif task == "regression":
        assert means["mse"] < 100  # the mean costs 540
    else:
        assert means["accuracy"] > (0.7 if task == "binary" else 0.55)
    described = json.loads(json.dumps(model.describe(), allow_nan=False))["models"]["main"]
    learned = described["events_learned"] + sum(described.get("left_out", {}).values())
    assert learned == (4000 if task == "clustering" else model.events_learned)


def an_event_counts_as_much_as_it_weighs(make):
    """Labels are coin flips, but heads weigh nine times as much. Then come the most extreme weights."""
    config = make().config
    if (task := config.task_of("main").name) == "clustering":
        return
    model = Pipeline.from_config(config.model_part() | {"label": config.model_part()["label"] | {"weight": "w"}})
    tails, heads = (0, 1) if task == "regression" else ("no", "yes")
    flips = [False, *(np.random.default_rng(0).random(2000) < 0.5)]
    events = [
        event | {"y": heads if flip else tails, "w": 1.8 if flip else 0.2}
        for event, flip in zip(streams.events(len(flips)), flips, strict=True)
    ]
    assert 0.75 < model.learn(events).outputs["main"].rows[-500:, -1].mean() < 1
    rows = model.learn([event | {"w": 1e6 if index % 2 else 1e-300} for index, event in enumerate(events[:100])])
    assert np.isfinite(rows.outputs["main"].rows).all()
    assert all(np.isfinite(array).all() for array in flat_arrays(model.state))


def any_finite_state_is_safe(make):
    """A model file is checked for shapes and indices only, so kernels must not trust its other contents."""
    for value in (-7, 1 << 40):
        model = make()
        events = stream_for(model, 60)
        model.learn(events)
        for name, state in model.learners["main"].state.items():
            for array in flat_arrays({name: state}):
                if array.size < 10_000:
                    array[...] = value
        with np.errstate(all="ignore"):
            assert len(model.learn(events)) == len(model.predict(events)) == 60


CHECKS = [
    batch_boundaries_never_matter,
    predicting_and_saving_change_nothing,
    an_event_is_predicted_before_it_is_learned,
    a_base_and_its_deltas_continue_identically,
    memory_is_bounded_by_the_configuration,
    extreme_values_leave_everything_finite,
    unlabelled_events_teach_only_clustering,
    it_learns,
    an_event_counts_as_much_as_it_weighs,
    any_finite_state_is_safe,
]
