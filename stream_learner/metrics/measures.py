"""Each metric, written once, over pairs that `paired` takes from a model's output."""

import numpy as np

from stream_learner.jit import Array
from stream_learner.predictions import Output

_LEAST_CHANCE = 1e-15


def paired(output: Output, targets: Array) -> Array:
    """Two numbers for each event that can be judged: every event for clustering, else those with a label.

    | Task | Pair |
    |---|---|
    | binary | the score, the label |
    | multiclass | the true class's probability, whether it was chosen |
    | regression | the prediction, the label |
    | clustering | the distance, the cluster |
    """
    if output.task == "clustering":
        return output.rows[:, ::-1]
    labelled = np.isfinite(targets)
    output, targets = Output(output.task, output.rows[labelled]), targets[labelled]
    if output.task != "multiclass":
        return np.column_stack([output.scores, targets])
    rows = np.pad(output.rows, ((0, 0), (0, 1)))  # a class that the model did not know had no chance
    chances = rows[np.arange(len(targets)), np.minimum(targets, output.rows.shape[1]).astype(np.int64)]
    return np.column_stack([chances, (output.choices == targets) & (chances > 0)])


def sums(task: str, pairs: Array, threshold: float = 0.5) -> dict[str, float]:
    """The metrics that are means over events, each times the number of events."""
    first, second = pairs.T
    if task == "clustering":
        return {"kmeans_cost": float(np.square(first).sum())}
    if task == "regression":
        return {"mse": float(np.square(first - second).sum()), "mae": float(np.abs(first - second).sum())}
    chances, hits = (np.where(second, first, 1 - first), (first > threshold) == second) if task == "binary" else pairs.T
    return {"log_loss": float(-np.log(np.maximum(chances, _LEAST_CHANCE)).sum()), "accuracy": float(hits.sum())}


def auc_of_counts(negatives: Array, positives: Array) -> float | None:
    """AUC from the events of each class at each rising score. Ties count half; None if a class is absent."""
    pairs = float(negatives.sum()) * float(positives.sum())
    return float((positives * (np.cumsum(negatives) - negatives / 2)).sum()) / pairs if pairs else None


def auc(scores: Array, labels: Array) -> float | None:
    """
    >>> auc(np.array([0.1, 0.4, 0.4, 0.8]), np.array([0, 0, 1, 1]))
    0.875
    """
    ranks = np.unique(scores, return_inverse=True)[1]
    return auc_of_counts(np.bincount(ranks, 1 - labels), np.bincount(ranks, labels))
