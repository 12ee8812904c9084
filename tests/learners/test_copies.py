"""A copy of a learner learns into its own `state`, which is what gets saved."""

import copy
import pickle

import numpy as np
import pytest

from stream_learner import Pipeline
from stream_learner.core.state import flat_arrays


@pytest.mark.parametrize(
    ("kind", "task"), [("knn", "regression"), ("mlp", "binary"), ("logistic", "multiclass"), ("tree", "binary")]
)
@pytest.mark.parametrize("copied", [copy.deepcopy, lambda pipeline: pickle.loads(pickle.dumps(pipeline))])
def test_a_copy_ends_in_the_state_of_the_original(kind, task, copied):
    label = {"field": "y", "task": task}
    config = {"name": "x", "features": {"number": ["a"], "bits": 8}, "label": label, "models": {"m": {"kind": kind}}}
    original = Pipeline.from_config(config)
    pipelines = original, copied(original)
    for pipeline in pipelines:
        pipeline.learn([{"a": index % 7, "y": index % 2} for index in range(100)])
    for ours, theirs in zip(*(flat_arrays(pipeline.learners["m"].state) for pipeline in pipelines), strict=True):
        np.testing.assert_array_equal(ours, theirs)
