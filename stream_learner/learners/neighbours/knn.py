"""k nearest neighbours among the latest labelled events.

    probabilities = (1 - smoothing) * the neighbours' vote shares + smoothing * the classes' base rates

A few votes alone would give many a class no chance at all. Unless `smoothing` is set, online Newton steps fit it
to the log loss, so it is small where neighbours say much, and large where they say little.
"""

from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from stream_learner.config.base import LearnerSettings
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.state import State
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.features.scaling import REACH, clamp
from stream_learner.learners.base import Legend
from stream_learner.learners.common.distances import DISTANCES, Distance, distance
from stream_learner.learners.common.folding import Folded, fold, unfold
from stream_learner.learners.common.links import SUPERVISED_TASKS
from stream_learner.learners.common.supervised import Supervised, check_size
from stream_learner.learners.common.target_scaling import ScaledTargets, TargetScaler
from stream_learner.learners.inheritance import Overlap, copy_state
from stream_learner.learners.neighbours.window import Search, Window, add, nearest
from stream_learner.tasks.base import MULTICLASS, REGRESSION
from stream_learner.tasks.labels import Targets

_SHARE, _CURVATURE = range(2)
_KEEP, _RIDGE = 0.999, 10.0
_KEEP_RATES, _UNSEEN = 0.9998, 0.2  # every class starts with this weight
_LEAST_SMOOTHING, _MOST_SMOOTHING = 1e-3, 0.95
_UNPROVEN = 1e-6  # the weight of a target that comes before there is a scale, and so may be an outlier
_TOUCHING = 1e-12  # a cost; neighbours this near count alike, and outweigh all others


class KnnSettings(LearnerSettings):
    k: int = Field(default=10, ge=1, le=1000)
    window: int = Field(default=2000, ge=1, le=1_000_000)
    distance: Distance = "euclidean"
    weighting: Literal["uniform", "distance"] = "uniform"
    smoothing: float | None = Field(default=None, ge=0, le=1)
    token_columns: int = Field(default=512, ge=1, le=16_384)


class _Prior(NamedTuple):
    class_weights: Array  # of recent events; empty for regression
    smoothing: Array


class _Options(NamedTuple):
    size: int
    metric: int
    by_distance: bool
    fits_smoothing: bool


@inline
def _mean(search: Search, found: int, mean: float, deviation: float) -> float:
    if not (found and deviation > 0):
        return mean
    total, weight = 0.0, 0.0
    for index in range(found):
        total += search.weights[index] * clamp(search.targets[index], mean, deviation, REACH)
        weight += search.weights[index]
    return total / weight if weight > 0 else mean


@inline
def _vote(search: Search, found: int, prior: _Prior, target: float, out: Array) -> float:
    """Write the probabilities, and return the slope of the target's log probability in the smoothing."""
    votes, recent, slope = 0.0, _UNSEEN * len(out), 0.0
    for index in range(found):
        if 0 <= search.targets[index] < len(out):
            out[int(search.targets[index])] += search.weights[index]
            votes += search.weights[index]
    for index in range(len(out)):
        recent += prior.class_weights[index]
    for index in range(len(out)):
        rate = (prior.class_weights[index] + _UNSEEN) / recent
        share = out[index] / votes if votes > 0 else rate
        out[index] = share + prior.smoothing[_SHARE] * (rate - share)
        if index == target:
            slope = (rate - share) / out[index]
    return slope


@inline
def _fit_smoothing(smoothing: Array, slope: float, weight: float) -> None:
    smoothing[_CURVATURE] = _KEEP * smoothing[_CURVATURE] + weight * slope * slope
    share = smoothing[_SHARE] + weight * slope / (smoothing[_CURVATURE] + _RIDGE)
    smoothing[_SHARE] = min(max(share, _LEAST_SMOOTHING), _MOST_SMOOTHING)


@kernel
def _run(
    window: Window,
    prior: _Prior,
    options: _Options,
    events: Encoded,
    targets: ScaledTargets,
    folded: Folded,
    search: Search,
    out: Array,
) -> None:
    for event in range(len(out)):
        target, weight, classes = targets.values[event], targets.weights[event], targets.outputs[event]
        filled = fold(events.hashed, event, folded)
        found = nearest(window, options.size, events.numbers, event, folded, filled, options.metric, search)
        for index in range(found if options.by_distance else 0):
            search.weights[index] /= distance(options.metric, max(search.costs[index], _TOUCHING))
        if len(prior.class_weights):
            slope = _vote(search, found, prior, target, out[event, :classes])
            if np.isfinite(target):
                for index in range(classes):
                    prior.class_weights[index] *= _KEEP_RATES
                prior.class_weights[int(target)] += weight
                if options.fits_smoothing:
                    _fit_smoothing(prior.smoothing, slope, weight)
        else:
            out[event, 0] = _mean(search, found, targets.means[event], targets.deviations[event])
            if targets.deviations[event] == 0 and target != targets.means[event]:
                weight *= _UNPROVEN
        if np.isfinite(target):
            add(window, events.numbers, event, folded, filled, options.metric, target, weight)
        unfold(folded, filled)


class Knn(Supervised):
    Settings = KnnSettings
    tasks = SUPERVISED_TASKS

    def __init__(self, settings: KnnSettings, layout: Layout) -> None:
        self._settings, self._scaler = settings, TargetScaler(MULTICLASS if layout.classes else REGRESSION)
        self._numbers, self._token_columns = len(layout.numbers), settings.token_columns if layout.namespaces else 0
        check_size(settings.window * (8 * self._numbers + 4 * self._token_columns), "knn", "window or token_columns")
        self._window = Window.empty(settings.window, self._numbers, self._token_columns)
        is_fitted = settings.smoothing is None
        self._prior = _Prior(np.zeros(layout.classes), np.array([0.1 if is_fitted else settings.smoothing, 0.0]))
        metric = DISTANCES.index(settings.distance)
        self._options = _Options(settings.window, metric, settings.weighting == "distance", is_fitted)

    @property
    def state(self) -> State:
        return self._scaler.state | self._window._asdict() | self._prior._asdict()

    def learn(self, events: Encoded, targets: Targets) -> Array:
        out, scaled = self._blank_answers(targets), self._scaler.scale(targets)
        folded, search = Folded.empty(self._token_columns), Search.empty(self._settings.k, self._numbers)
        _run(self._window, self._prior, self._options, events, scaled, folded, search, out)
        return out

    def inherit(self, old: Self, overlap: Overlap) -> bool:
        """A point has a place for every field, so the fields must stay."""
        alike = [(model._settings.window, model._settings.distance, model._token_columns) for model in (self, old)]
        if alike[0] != alike[1] or not overlap.keeps_points(self._settings.token_columns):
            return False
        copy_state(self.state, old.state)
        if self._settings.smoothing is not None:
            self._prior.smoothing[_SHARE] = self._settings.smoothing
        return True

    def describe(self, legend: Legend) -> dict[str, Any]:
        learned = int(self._window.numbers.clock[0])
        report = {"events_learned": learned, "events_held": min(learned, self._settings.window)}
        return report | ({"smoothing": float(self._prior.smoothing[_SHARE])} if legend.classes else {})
