"""Grouping events, which needs no label."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_learner.config.base import ClassName
from stream_learner.core.jit import Array
from stream_learner.metrics.scorecard import EXACT_SCORES, Scorecard
from stream_learner.tasks.base import ABSENT, AnswerColumns, Task, numbers_in

_MOST_CLUSTERS = 256


class Clustering(Task):
    """A row holds the cluster's index and the distance to its centre, which is the score."""

    name, loss_name, headline, is_supervised = "clustering", "kmeans_cost", ("kmeans_cost", "k-means cost"), False

    def choices(self, rows: Array) -> Array:
        return rows[:, 0].astype(np.int64)

    def answers(self, rows: Array, classes: list[ClassName], known: Array) -> AnswerColumns:
        return self.choices(rows).tolist(), self.scores(rows).tolist(), ABSENT

    def rows_of(self, answers: Sequence[Any], class_names: list[str]) -> Array:
        clusters = numbers_in(answers, "prediction").clip(0, _MOST_CLUSTERS)
        return np.column_stack([clusters, numbers_in(answers, "score")])

    def judge(self, rows: Array, targets: Array) -> Array:
        """Judge every event, labelled or not, with its cluster as both the truth and the choice."""
        return rows[:, [1, 0, 0]]

    def losses(self, judged: Array) -> Array:
        return np.square(judged[:, 0])

    def scorecard(self, exact_scores: int = EXACT_SCORES) -> Scorecard:
        return _ClusteringScorecard(self.loss_name, self.losses)


class _ClusteringScorecard(Scorecard):
    _sizes: Array = np.zeros(0, np.int64)

    def cluster_shares(self) -> dict[int, float]:
        return {cluster: size / self.events for cluster, size in enumerate(self._sizes.tolist()) if size}

    def _add(self, rows: Array) -> None:
        super()._add(rows)
        sizes = np.bincount(rows[:, 1].astype(np.int64), minlength=len(self._sizes))
        self._sizes = sizes + np.pad(self._sizes, (0, len(sizes) - len(self._sizes)))

    def _metrics(self, beta: float) -> dict[str, float]:
        return super()._metrics(beta) | {"sum_of_squares": self._total_loss}
