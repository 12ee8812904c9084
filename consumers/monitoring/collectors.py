"""The two Prometheus collectors that prometheus-client lacks: a histogram of whole arrays, and rolling windows."""

from collections.abc import Iterator, Sequence

import numpy as np
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from stream_learner.core.jit import Array
from stream_learner.metrics.window import RollingWindow

_ROLLING = {
    "auc": "Area under the ROC curve, exact",
    "log_loss": "Mean log loss",
    "pr_auc": "Average precision",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f_beta": "The F1 score",
    "rmse": "Root mean squared error",
    "r_squared": "R-squared",
    "correlation": "Correlation of predictions and labels",
    "mse": "Mean squared error",
    "mae": "Mean absolute error",
    "kmeans_cost": "Mean squared distance to the nearest centre",
    "predicted_over_actual": "The sum of scores over the sum of labels",
    "calibration_error": "The mean gap between score and true rate, over ten bins of scores",
    "events": "How many events there are",
}


class BatchHistogram(Collector):
    """A histogram of durations by role. The library's own takes a Python call for each value, which is too slow."""

    def __init__(self, name: str, text: str, bounds: Sequence[float]) -> None:
        self._name, self._text, self._bounds = name, text, np.array([*bounds, np.inf])
        self._totals: dict[str, Array] = {}  # by role, each bucket's count and sum

    def observe(self, role: str, seconds: Array) -> None:
        seconds = np.fmax(seconds, 0)  # the producer's clock may be ahead
        buckets = np.searchsorted(self._bounds, seconds)
        added = np.array([np.bincount(buckets, weights, len(self._bounds)) for weights in (None, seconds)])
        self._totals[role] = self._totals.get(role, 0) + added  # a new array, so a scrape sees all of it or none

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily(self._name, self._text, labels=["role"])
        for role, (counts, sums) in self._totals.copy().items():
            cumulative = zip(map(floatToGoString, self._bounds), np.cumsum(counts).tolist(), strict=True)
            family.add_metric([role], list(cumulative), sums.sum())
        yield family


class RollingMetrics(Collector):
    """Computes the `rolling_` gauges at each scrape, from the windows that the trainer and the evaluator own."""

    def __init__(self) -> None:
        self.by_stage: dict[str, dict[str, RollingWindow]] = {}  # each owner's windows, by model

    def windows(self) -> dict[tuple[str, str], RollingWindow]:
        """Return the present windows, by model and stage."""
        stages = self.by_stage.copy().items()  # copied, since their owners run on other threads
        return {(model, stage): window for stage, windows in stages for model, window in windows.copy().items()}

    def collect(self) -> Iterator[Metric]:
        labels = ["model", "stage"]
        gauges = {
            name: GaugeMetricFamily(f"rolling_{name}", f"{text} in the window.", labels=labels)
            for name, text in _ROLLING.items()
        }
        text = "Each cluster's share of the window."
        clusters = GaugeMetricFamily("rolling_cluster_ratio", text, labels=[*labels, "cluster"])
        for model_and_stage, window in self.windows().items():
            scorecard = window.scorecard()
            for cluster, share in scorecard.cluster_shares().items():
                clusters.add_metric([*model_and_stage, str(cluster)], share)
            for name, value in scorecard.rolling_metrics().items():
                if name in gauges:
                    gauges[name].add_metric(model_and_stage, value)
        yield from (*gauges.values(), clusters)
