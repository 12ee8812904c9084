"""k nearest neighbours among the latest labelled events.

    probabilities = (1 - smoothing) * the neighbours' vote shares + smoothing * the classes' base rates

A few votes alone would give many a class no chance at all. Unless `smoothing` is set, online Newton steps fit it
to the log loss, so it is small where the neighbours predict well, and large where they do not.
"""

from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from stream_learner.config.base import LearnerSettings
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.features.scaling import REACH, clamp
from stream_learner.learners.base import DescribeContext
from stream_learner.learners.common.distances import DISTANCES, Distance, distance
from stream_learner.learners.common.folding import Folded, clear, fold_tokens
from stream_learner.learners.common.links import SUPERVISED_TASKS
from stream_learner.learners.common.supervised import Supervised, check_size
from stream_learner.learners.common.target_scaling import ScaledTargets, TargetScaler
from stream_learner.learners.inheritance import LayoutChange
from stream_learner.learners.neighbours.window import EventWindow, NeighbourSearch, add, find_nearest
from stream_learner.tasks.base import MULTICLASS, REGRESSION
from stream_learner.tasks.labels import Targets

_SHARE, _CURVATURE = range(2)
_CURVATURE_DECAY, _RIDGE = 0.999, 10.0  # of the smoothing's Newton steps
_LEAST_SMOOTHING, _MOST_SMOOTHING = 1e-3, 0.95
_BASE_RATE_DECAY, _PSEUDOCOUNT = 0.9998, 0.2
_UNSCALED_WEIGHT = 1e-6  # of a target that comes before there is a scale, and so may be an outlier
_LEAST_COST = 1e-12  # neighbours this near count alike, and outweigh all others


class KnnSettings(LearnerSettings):
    """The settings of `kind: knn`."""

    k: int = Field(default=10, ge=1, le=1000)
    window: int = Field(default=2000, ge=1, le=1_000_000)
    distance: Distance = "euclidean"
    weighting: Literal["uniform", "distance"] = "uniform"
    smoothing: float | None = Field(default=None, ge=0, le=1)
    token_columns: int = Field(default=512, ge=1, le=16_384)


class _Voting(NamedTuple):
    class_weights: Array  # of recent events; empty for regression
    smoothing: Array  # [share, curvature]
    fits_smoothing: bool
    is_by_distance: bool


@inline
def _average(search: NeighbourSearch, found: int, mean: float, deviation: float) -> float:
    """Return the weighted mean of the neighbours' targets, each within reach of the mean of all targets."""
    if not (found and deviation > 0):
        return mean
    total, weight = 0.0, 0.0
    for index in range(found):
        total += search.weights[index] * clamp(search.targets[index], mean, deviation, REACH)
        weight += search.weights[index]
    return total / weight if weight > 0 else mean


@inline
def _vote(search: NeighbourSearch, found: int, voting: _Voting, target: float, out: Array) -> float:
    """Write the probabilities, and return the slope of the target's log probability in the smoothing."""
    votes, recent, slope = 0.0, _PSEUDOCOUNT * len(out), 0.0
    for index in range(found):
        if 0 <= search.targets[index] < len(out):
            out[int(search.targets[index])] += search.weights[index]
            votes += search.weights[index]
    for label in range(len(out)):
        recent += voting.class_weights[label]
    for label in range(len(out)):
        base_rate = (voting.class_weights[label] + _PSEUDOCOUNT) / recent
        share = out[label] / votes if votes > 0 else base_rate
        out[label] = share + voting.smoothing[_SHARE] * (base_rate - share)
        if label == target:
            slope = (base_rate - share) / out[label]
    return slope


@inline
def _update_voting(voting: _Voting, label: int, weight: float, classes: int, slope: float) -> None:
    """Count an event in the base rates, and take a Newton step on the smoothing."""
    for other in range(classes):
        voting.class_weights[other] *= _BASE_RATE_DECAY
    voting.class_weights[label] += weight
    if voting.fits_smoothing:
        smoothing = voting.smoothing
        smoothing[_CURVATURE] = _CURVATURE_DECAY * smoothing[_CURVATURE] + weight * slope * slope
        share = smoothing[_SHARE] + weight * slope / (smoothing[_CURVATURE] + _RIDGE)
        smoothing[_SHARE] = min(max(share, _LEAST_SMOOTHING), _MOST_SMOOTHING)


@kernel
def _predict_and_learn(
    window: EventWindow,
    voting: _Voting,
    events: Encoded,
    targets: ScaledTargets,
    workspace: tuple[Folded, NeighbourSearch],
    out: Array,
) -> None:
    folded, search = workspace
    for event in range(len(out)):
        target, weight, classes = targets.values[event], targets.weights[event], targets.outputs[event]
        tokens = fold_tokens(events.hashed, event, folded)
        found = find_nearest(window, events.numbers, event, tokens, search)
        if voting.is_by_distance:
            for index in range(found):
                search.weights[index] /= distance(window.metric, max(search.costs[index], _LEAST_COST))
        if len(voting.class_weights):
            slope = _vote(search, found, voting, target, out[event, :classes])
            if np.isfinite(target):
                _update_voting(voting, int(target), weight, classes, slope)
        else:
            out[event, 0] = _average(search, found, targets.means[event], targets.deviations[event])
            if targets.deviations[event] == 0 and target != targets.means[event]:
                weight *= _UNSCALED_WEIGHT
        if np.isfinite(target):
            add(window, events.numbers, event, tokens, target, weight)
        clear(tokens)


class Knn(Supervised):
    """Answers with the vote, or for regression the mean, of the `k` nearest of the last `window` labelled events."""

    Settings = KnnSettings
    tasks = SUPERVISED_TASKS
    settings: KnnSettings

    def __init__(self, settings: KnnSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        numbers, metric = len(layout.numbers), DISTANCES.index(settings.distance)
        self._token_columns = settings.token_columns if layout.namespaces else 0
        check_size(settings.window * (8 * numbers + 4 * self._token_columns), "knn", "window or token_columns")
        self._scaler = TargetScaler(MULTICLASS if layout.classes else REGRESSION)
        self.state.include(self._scaler.state)
        self._window = EventWindow.declare(self.state, settings.window, metric, numbers, self._token_columns)
        self._voting = _Voting(
            class_weights=self.state.zeros("class_weights", layout.classes),
            smoothing=self.state.zeros("smoothing", 2),
            fits_smoothing=settings.smoothing is None,
            is_by_distance=settings.weighting == "distance",
        )
        self._voting.smoothing[_SHARE] = 0.1 if settings.smoothing is None else settings.smoothing

    def learn(self, events: Encoded, targets: Targets) -> Array:
        out = self.blank_answers(targets)
        workspace = Folded.empty(self._token_columns), NeighbourSearch.empty(self.settings.k, len(self.layout.numbers))
        _predict_and_learn(self._window, self._voting, events, self._scaler.scale(targets), workspace, out)
        return out

    def inherit(self, old: Self, change: LayoutChange) -> bool:
        ours, theirs = ((one.settings.window, one.settings.distance, one._token_columns) for one in (self, old))
        if ours != theirs or not change.keeps_points(self.settings.token_columns):
            return False
        self.state.carry_over(old.state)
        if self.settings.smoothing is not None:
            self._voting.smoothing[_SHARE] = self.settings.smoothing
        return True

    def describe(self, context: DescribeContext) -> dict[str, Any]:
        learned = int(self._window.numbers.clock[0])
        report = {"events_learned": learned, "events_held": min(learned, self.settings.window)}
        return report | ({"smoothing": float(self._voting.smoothing[_SHARE])} if context.class_names else {})
