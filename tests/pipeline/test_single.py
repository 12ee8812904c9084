"""`learn_one` and `predict_one` have a path of their own, which must give what a batch gives."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import streams
from harness.streams import snapshot
from stream_learner.learners.registry import KINDS, learner_class
from tests.support import kinds

ODD = [
    {"a": "3.5"},
    {"a": "abc"},
    {"site": ["1", "2", 2.5]},
    {"site": list(range(900)), "query": " ".join(map(str, range(900)))},
    {"query": "long " * 5000},
    {"y": "maybe"},
    {"y": ["yes"]},
    {"y": np.str_("yes"), "a": np.float32(1), "id": np.int64(7)},
    {"id": "x" * 2000},
    {"id": {"nested": [1]}},
    {"id": None, "site": 2**70},
    {"user": {"age": 3}},
    {"site": "\ud800"},
]


def agree(make, size=120):
    one, batch = make(), make()
    events = kinds.stream_for(one, size) if one.config.label else streams.events(size)
    for index, odd in enumerate(ODD):
        events[5 + 7 * index] |= odd
    events += [*map(json.dumps, events[:3]), json.dumps(events[0]).encode(), b"{", None, 7, {}]
    for event in events:
        for horizon in ("near", "far"):
            assert repr(one.predict_one(event, horizon)) == repr(batch.predict([event], horizon).to_dicts()[0])
        assert repr(one.learn_one(event)) == repr(batch.learn([event]).to_dicts()[0])
    assert snapshot(one) == snapshot(batch)


@pytest.mark.parametrize(
    ("kind", "task"), [(kind, task) for kind in KINDS for task in sorted(learner_class(kind).tasks)]
)
def test_each_kind_answers_as_in_a_batch(kind, task):
    agree(kinds.maker(kind, task))


@pytest.mark.parametrize(
    "changes",
    [
        {"models": streams.ALL_MODELS},
        {"label": None, "kind": "kmeans"},
        {"rate": 0.1},
        {"features": {"number": ["a", "user.age"], "text": ["query"], "scaling": "row", "ngrams": 2, "polynomial": 2}},
        {"label": streams.LABEL | {"prior": 0.1, "threshold": 0.2}},
        {"label": streams.LABEL | {"keep_negatives": 0.5}},
        {"label": streams.LABEL | {"weight": "c"}},
    ],
)
def test_each_setting_answers_as_in_a_batch(changes):
    agree(lambda: streams.pipeline(**changes))


def test_a_promotion_and_a_threshold_take_effect():
    model, (event,) = streams.pipeline(models=streams.ALL_MODELS), streams.events(1)
    model.predict_one(event)
    model.promote("bayes")
    assert model.predict_one(event)["model"] == "bayes"
    model.retune(model.config.with_threshold(0.0))
    assert model.predict_one(event)["prediction"] == "yes"


def test_a_copy_learns_on_its_own():
    model, events = streams.pipeline(), streams.events(20)
    model.learn_one(events[0])
    other, before = copy.deepcopy(model), snapshot(model)
    for event in events[1:]:
        other.learn_one(event)
    assert snapshot(model) == before
    model.learn(events[1:])
    assert snapshot(other) == snapshot(model)


def test_threads_do_not_share_an_event():
    model, events = streams.pipeline(), streams.events(3000)
    model.learn(events)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(model.predict_one, events)) == model.predict(events).to_dicts()
