import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from stream_learner.metrics.measures import auc, paired
from stream_learner.metrics.trackers import Totals, Window
from stream_learner.predictions import Output


@given(st.lists(st.integers(0, 400), max_size=6))
def test_a_window_equals_scikit_learn_on_its_last_events(sizes):
    random = np.random.default_rng(0)
    window, batches = Window("binary", 300), []
    for size in [50, *sizes]:
        scores = random.uniform(0.01, 0.99, size).round(2)
        batches.append(np.column_stack([scores, random.random(size) < scores]))
        window.add(batches[-1])
    scores, labels = np.vstack(batches)[-300:].T
    expected = {"auc": roc_auc_score(labels, scores), "log_loss": log_loss(labels, scores), "events": len(scores)}
    expected["predicted_over_actual"] = scores.mean() / labels.mean()
    assert window.metrics() == pytest.approx(expected | {"accuracy": accuracy_score(labels, scores > 0.5)}, abs=1e-12)


def test_auc_at_its_edges():
    labels = np.array([0.0, 0, 1, 1])
    assert auc(np.full(4, 0.3), labels) == 0.5
    assert auc(np.array([1e-9, 2e-9, 3e-9, 0.009]), labels) == 1
    window = Window("binary", 10)
    assert window.metrics() == {}
    window.add(np.array([[0.2, 1], [0.7, 1]]))
    assert "auc" not in window.metrics()


def test_totals_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    rows = random.dirichlet([1, 1, 1], 5000)
    labels = (random.random((5000, 1)) > rows.cumsum(axis=1)).sum(axis=1).astype(float)
    multiclass, binary = Totals("multiclass"), Totals("binary")
    multiclass.add(paired(Output("multiclass", rows), labels))
    binary.add(np.column_stack([rows[:, 0], labels == 0]))
    assert multiclass.metrics() == pytest.approx(
        {"log_loss": log_loss(labels, rows), "accuracy": accuracy_score(labels, rows.argmax(axis=1))}
    )
    assert binary.metrics()["auc"] == pytest.approx(roc_auc_score(labels == 0, rows[:, 0]), abs=1e-5)
