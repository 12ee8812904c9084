from unittest.mock import ANY

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.calibration import calibration_curve

from harness.streams import task
from stream_learner.metrics.trace import LossCurve
from stream_learner.metrics.window import RollingWindow
from stream_learner.tasks.binary import THRESHOLDS


def binary(scores, labels, threshold=0.5):
    return task("binary", threshold=threshold).judge(np.column_stack([1 - scores, scores]), np.asarray(labels, float))


def scorecard(name, rows, **options):
    card = task(name).scorecard(**options)
    for part in np.array_split(rows, 7):
        card.add(part)
    return card


def binary_metrics(scores, labels, threshold=0.5, beta=1):
    choices = scores > threshold
    return {
        "auc": metrics.roc_auc_score(labels, scores),
        "pr_auc": metrics.average_precision_score(labels, scores),
        "log_loss": metrics.log_loss(labels, scores),
        "accuracy": metrics.accuracy_score(labels, choices),
        "precision": metrics.precision_score(labels, choices, zero_division=0),
        "recall": metrics.recall_score(labels, choices),
        "f_beta": metrics.fbeta_score(labels, choices, beta=beta),
        "predicted_over_actual": scores.mean() / labels.mean(),
    }


@given(st.lists(st.integers(0, 400), max_size=6))
def test_a_window_equals_scikit_learn_on_its_last_events(sizes):
    random = np.random.default_rng(0)
    window, batches = RollingWindow(task("binary").scorecard, 300), []
    for size in [50, *sizes]:
        scores = random.uniform(0.01, 0.99, size).round(2)
        batches.append(binary(scores, random.random(size) < scores))
        window.add(batches[-1])
    scores, labels, _ = np.vstack(batches)[-300:].T
    expected = binary_metrics(scores, labels) | {"events": len(scores), "calibration_error": ANY}
    assert window.metrics() == pytest.approx(expected, abs=1e-12)


def test_a_window_gives_its_calibration_error_and_its_latest_events():
    window = RollingWindow(task("binary").scorecard, 1000)
    for score, rate in ((0.9, 0.0), (0.2, 0.3), (0.8, 0.5)):
        window.add(np.column_stack([np.full(500, score), np.arange(500) < 500 * rate, np.zeros(500)]))
    assert window.metrics()["calibration_error"] == pytest.approx(0.2)
    assert window.metrics(latest=500)["calibration_error"] == pytest.approx(0.3)


def test_a_window_gives_the_share_of_each_cluster():
    window = RollingWindow(task("clustering").scorecard, 4)
    window.add(task("clustering").judge(np.array([[5, 1.0], [0, 1], [2, 1], [2, 1], [2, 1]]), np.zeros(5)))
    assert window.scorecard().cluster_shares() == {0: 0.25, 2: 0.75}


def test_auc_at_its_edges():
    def auc(scores, labels):
        return scorecard("binary", binary(np.array(scores), labels)).metrics().get("auc")

    assert auc([0.3] * 4, [0, 0, 1, 1]) == 0.5
    assert auc([1e-9, 2e-9, 3e-9, 0.009], [0, 0, 1, 1]) == 1
    assert auc([0.2, 0.7], [1, 1]) is None
    assert RollingWindow(task("binary").scorecard, 10).metrics() == {}


def test_binary_tables_equal_scikit_learn():
    random = np.random.default_rng(0)
    scores = random.beta(1, 3, 5000)
    labels = random.random(5000) < scores
    card = scorecard("binary", binary(scores, labels, 0.3))
    tables = card.tables(["no", "yes"], beta=2)
    assert card.metrics(beta=2) == pytest.approx(binary_metrics(scores, labels, 0.3, 2), abs=1e-12)
    assert [list(row.values()) for row in tables["confusion"].values()] == metrics.confusion_matrix(
        labels, scores > 0.3
    ).tolist()
    for row, threshold in zip(tables["thresholds"], THRESHOLDS, strict=True):
        expected = binary_metrics(scores, labels, threshold, 2)
        assert row == pytest.approx(
            {"threshold": threshold} | {key: expected[key] for key in ("precision", "recall", "f_beta")}
        )
    rates, means = calibration_curve(labels, scores, n_bins=10, strategy="quantile")
    np.testing.assert_allclose([(row["rate"], row["mean_score"]) for row in tables["calibration"]], np.c_[rates, means])
    coarse = scorecard("binary", binary(scores, labels), exact_scores=100)
    assert coarse.metrics()["auc"] == pytest.approx(metrics.roc_auc_score(labels, scores), abs=1e-5)


def test_multiclass_equals_scikit_learn():
    random = np.random.default_rng(0)
    rows = random.dirichlet([1, 1, 1, 0.2], 5000)
    labels, choices = (random.random((5000, 1)) > rows.cumsum(axis=1)).sum(axis=1), rows.argmax(axis=1)
    card = scorecard("multiclass", task("multiclass").judge(rows, labels.astype(float)))
    macro = metrics.precision_recall_fscore_support(labels, choices, average="macro")
    expected = {"log_loss": metrics.log_loss(labels, rows), "accuracy": metrics.accuracy_score(labels, choices)}
    assert card.metrics() == pytest.approx(expected | dict(zip(("precision", "recall", "f_beta"), macro, strict=False)))
    assert [list(row.values()) for row in card.tables(list("abcd"))["confusion"].values()] == metrics.confusion_matrix(
        labels, choices
    ).tolist()


def test_regression_equals_scikit_learn_far_from_zero():
    random = np.random.default_rng(0)
    truths = 1e9 + random.normal(size=5000)
    predictions = truths + random.normal(0.1, 0.5, 5000)
    assert scorecard("regression", task("regression").judge(predictions[:, None], truths)).metrics() == pytest.approx(
        {
            "mse": metrics.mean_squared_error(truths, predictions),
            "rmse": metrics.root_mean_squared_error(truths, predictions),
            "mae": metrics.mean_absolute_error(truths, predictions),
            "r_squared": metrics.r2_score(truths, predictions),
            "correlation": np.corrcoef(truths, predictions)[0, 1],
            "predicted_over_actual": 1,
        }
    )


def test_a_loss_curve_averages_even_stretches():
    curve = LossCurve()
    for part in np.array_split(np.arange(1000.0), 9):
        curve.add(part)
    ends, means = curve.points()
    assert (ends[[0, -1]].tolist(), means[[0, -1]].tolist()) == ([16, 1000], [7.5, 995.5])
