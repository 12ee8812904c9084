"""Seeded synthetic streams, and short ways to make and compare pipelines."""

import json

from sklearn.metrics import roc_auc_score

from stream_learner import Pipeline
from stream_learner.config.label import Label
from stream_learner.conformance.cases import FEATURES, LABEL, events, snapshot
from stream_learner.features import scaling
from stream_learner.tasks.registry import task_for

__all__ = ["FEATURES", "LABEL", "events", "snapshot"]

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


def records(stream):
    return [json.dumps(event).encode() for event in stream]


def auc(stream, scores):
    return roc_auc_score([event["y"] == "yes" for event in stream], scores)


def task(name, **settings):
    return task_for(None if name == "clustering" else Label(field="y", task=name, **settings))


def scaled(statistics, values, is_learned, mode="standard"):
    out = scaling.Scaled.empty(values, scaling.MODES[mode])
    scaling.scale(scaling.named(statistics), scaling.MODES[mode], values, is_learned, out)
    return out
