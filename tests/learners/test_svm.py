import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel

from harness import streams
from stream_learner import Pipeline
from stream_learner.core.jit import kernel
from stream_learner.learners.common.folding import Folded
from stream_learner.learners.common.platt import PlattScaling
from stream_learner.learners.svm import fourier
from stream_learner.learners.svm.svm import Svm
from stream_learner.tasks.labels import Targets


@kernel
def transform_all(frequencies, points, folded, out):
    for index in range(len(points)):
        fourier.transform(frequencies, points[index], np.inf, folded, out[index])


def test_fourier_features_multiply_to_the_rbf_kernel():
    points, features = np.random.default_rng(0).normal(size=(30, 3)), np.empty((30, 20_000), np.float32)
    transform_all(fourier.frequencies(3, 20_000, 0.3, seed=0), points, Folded.empty(0), features)
    np.testing.assert_allclose(features @ features.T, rbf_kernel(points, gamma=0.3), atol=0.03)


@pytest.mark.parametrize("offsets", [[0, -2], [1, 0, -1, 0]])
def test_calibration_finds_the_true_probabilities(offsets):
    random, size = np.random.default_rng(0), 10_000
    scores = random.normal(size=(size, len(offsets))) - np.arange(len(offsets)) * 0.2
    labels = (2.5 * scores + offsets + random.gumbel(size=scores.shape)).argmax(axis=1)
    targets = Targets(labels.astype(float), np.full(size, len(offsets)), np.ones(size))
    found = PlattScaling(len(offsets)).probabilities(scores, targets)
    assert np.abs(found - softmax(2.5 * scores + offsets, axis=1))[1000:].mean() < 0.015


def test_an_event_beyond_the_margin_moves_no_weight():
    model = streams.pipeline("svm", {"number": ["a"], "scaling": "none"}, kernel="linear", bins=False)
    model.learn([{"a": 1, "y": "yes"}, {"a": -1, "y": "no"}] * 50)
    before = model.state["models/main/table"].rows.copy()
    assert before[model.layout.slots : model.layout.slots + 2, 0] == pytest.approx(
        [0, 1], abs=1e-3
    )  # the widest margin
    model.learn([{"a": 3, "y": "yes"}])
    assert np.array_equal(model.state["models/main/table"].rows, before)


def test_a_rare_and_noisy_class_is_still_ranked():
    random = np.random.default_rng(0)
    numbers = random.normal(size=30_000)
    frame = pd.DataFrame({"a": numbers, "y": random.logistic(size=len(numbers)) < numbers - 3})
    scores = streams.pipeline("svm", {"number": ["a"]}, {"field": "y"}).learn(frame).score
    assert roc_auc_score(frame["y"], scores) > roc_auc_score(frame["y"], numbers) - 0.08


def test_scores_match_a_rate_of_one_in_a_thousand():
    random = np.random.default_rng(0)
    numbers = random.normal(size=(100_000, 2))
    labels = random.logistic(size=100_000) < 1.5 * numbers[:, 0] - 8
    scores = streams.pipeline("svm", {"number": ["a", "b"]}, {"field": "y"}).learn(numbers, labels).score
    assert 0.8 < scores[20_000:].mean() / labels[20_000:].mean() < 1.2


def test_the_wrapper_follows_the_state_version_of_its_kind(monkeypatch):
    def upgrade_state(self, arrays, version):
        return arrays | {"inside_margin": arrays["inside_margin"] + version}

    old = streams.pipeline("svm")
    old.learn(streams.events(1500))
    base = old.checkpoint()
    monkeypatch.setattr(Svm, "state_version", 2)
    monkeypatch.setattr(Svm, "upgrade_state", upgrade_state)
    new = Pipeline.restore(base)
    assert new.checkpoint().header.state_versions == {"main": 2}
    for name in ("models/main/inside_margin", "models/main/far/frozen_inside_margin"):
        assert new.state[name] == old.state[name] + 1
        old.state[name][0] += 1
    assert streams.snapshot(new) == streams.snapshot(old)
