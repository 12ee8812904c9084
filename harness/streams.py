"""Seeded synthetic streams, and short ways to make and compare pipelines."""

import hashlib
import json

import numpy as np
from sklearn.metrics import roc_auc_score

from stream_learner import Pipeline
from stream_learner.config.label import Label
from stream_learner.core.state import flat_arrays
from stream_learner.features import scaling
from stream_learner.tasks.registry import task_for

FEATURES = {"number": ["a", "b", "c"], "category": ["site"], "text": ["query"]}
LABEL = {"field": "y", "classes": ["no", "yes"]}
ALL_MODELS = {"main": {"kind": "logistic"}, "bayes": {"kind": "naive_bayes"}, "segments": {"kind": "kmeans", "k": 4}}


def config(kind="logistic", features=FEATURES, label=LABEL, models=None, **settings):
    return {
        "name": "test",
        "features": features,
        "label": label,
        "models": models or {"main": {"kind": kind, **settings}},
    }


def pipeline(*arguments, **options):
    return Pipeline.from_config(config(*arguments, **options))


def events(size, seed=0, flipped=False, bias=0.0, first_id=0):
    """The concept is the same for every seed."""
    concept, random = np.random.default_rng(1234), np.random.default_rng(seed)
    site_effects, word_effects = concept.normal(size=8), concept.normal(scale=0.5, size=40)
    numbers, sites, words = (
        random.normal(size=(size, 3)),
        random.integers(8, size=size),
        random.integers(40, size=(size, 3)),
    )
    margins = numbers @ [1.2, -0.9, 0.5] + site_effects[sites] + word_effects[words].sum(axis=1)
    labels = random.logistic(size=size) < (-margins if flipped else margins) + bias
    columns = zip(numbers.tolist(), sites.tolist(), words.tolist(), labels.tolist(), strict=True)
    return [
        {"id": f"e{index}", "a": a, "b": b, "c": c, "site": str(site), "query": " ".join(f"w{word}" for word in text)}
        | {"y": "yes" if label else "no"}
        for index, ((a, b, c), site, text, label) in enumerate(columns, first_id)
    ]


def records(stream):
    return [json.dumps(event).encode() for event in stream]


def auc(stream, scores):
    return roc_auc_score([event["y"] == "yes" for event in stream], scores)


def snapshot(model):
    """All learned state, for comparing bit for bit."""
    digests = {
        name: [hashlib.sha1(array).digest() for array in flat_arrays({name: value})]
        for name, value in model.state.items()
    }
    return digests | {"classes": list(model.labels.classes)}


def task(name, **settings):
    return task_for(None if name == "clustering" else Label(field="y", task=name, **settings))


def scaled(statistics, values, is_learned, mode="standard"):
    out = scaling.Scaled.empty(values, scaling.MODES[mode])
    scaling.scale(scaling.named(statistics), scaling.MODES[mode], values, is_learned, out)
    return out
