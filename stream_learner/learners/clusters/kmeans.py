"""Mini-batch k-means (Sculley, 2010), with a random sample of the stream to start from and to check against.

Centres are held in the fields' own units, and distances are measured in the current scale, so a
changing scale moves nothing. Categories and words are folded into `token_columns` columns.

After each mini-batch a centre moves to the mean of all that it was given. Now and then the sample is
clustered afresh from k-means++. That result is taken if it is clearly better, or if a centre is dead:
it owns no point of the sample. Clusters keep their indices as far as possible.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from stream_learner.config.base import LearnerSettings
from stream_learner.core.hashing import uniform
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.merge import ChangedRows, Merge
from stream_learner.core.state import State, Table
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.features.scaling import REACH, Scaled, clamp, compress
from stream_learner.learners.base import Horizon, Learner, Legend
from stream_learner.learners.clusters import lloyd
from stream_learner.learners.common.distances import DISTANCES, Distance, cost, distance, norm_term, shared_term
from stream_learner.learners.common.folding import Folded, fold, unfold
from stream_learner.learners.inheritance import Overlap, copy_state
from stream_learner.tasks.labels import Targets

_PULL = 10.0  # an event pulls a centre from at most this many deviations off the mean
_CLEARLY_BETTER = 0.985
_RESTARTS, _MANY_CENTRES = 4, 32  # with more centres than that, one restart costs enough
_SAMPLES_BETWEEN_REVIEWS = 64  # at most
_ABSENT = 1e300  # a missing number in the sample; state must be finite


class KMeansSettings(LearnerSettings):
    k: int = Field(default=8, ge=1, le=256)
    distance: Distance = "euclidean"
    batch_size: int = Field(default=64, ge=1, le=100_000)
    half_life: float | None = Field(default=None, ge=1)  # in events
    token_columns: int = Field(default=512, ge=1, le=16_384)
    seed: int = Field(default=0, ge=0, lt=2**32)


class _Options(NamedTuple):
    batch_size: int
    keep: float  # what is left of a centre's weight after a mini-batch
    memory: float  # the sample favours about this many recent events
    seed: int
    metric: int


class _State(NamedTuple):
    centres: Array  # [columns, k]: the numbers, then the folded tokens
    weights: Array  # [k]; 0 for a centre that is not in use yet
    sums: Array  # [columns, k], of the current mini-batch
    batch_sizes: Array  # [k], likewise
    token_norms: Array  # [k]: the norm of each centre's token part
    sample: Table  # a row for each sampled event
    reviewed_at: Array  # the clock at the last review


class _Point(NamedTuple):
    tokens: Folded
    shared: Array  # [k]
    norms: Array  # [k]


@inline
def _nearest(state: _State, events: Encoded, event: int, metric: int, point: _Point, filled: int) -> tuple[int, float]:
    """The nearest centre in use, or -1, and the cost of it."""
    numbers, shared, norms, own_norm = events.numbers, point.shared, point.norms, 0.0
    for centre in range(len(shared)):
        shared[centre], norms[centre] = 0.0, state.token_norms[centre]
    for column in point.tokens.columns[:filled]:
        value, centres = point.tokens.values[column], state.centres[numbers.z.shape[1] + column]
        own_norm += norm_term(metric, value)
        for centre in range(len(shared)):
            shared[centre] += shared_term(metric, value, centres[centre])
    for field in range(numbers.z.shape[1]):
        mean, deviation, unit = (
            numbers.means[event, field],
            numbers.deviations[event, field],
            numbers.units[event, field],
        )
        if deviation > 0 and unit > 0 and not np.isnan(numbers.raw[event, field]):
            origin, centres, inverse = numbers.origins[event, field], state.centres[field], 1 / unit
            value = (compress(numbers.raw[event, field], mean, deviation, REACH) - origin) * inverse
            own_norm += norm_term(metric, value)
            for centre in range(len(shared)):
                coordinate = (clamp(centres[centre], mean, deviation, REACH) - origin) * inverse
                shared[centre] += shared_term(metric, value, coordinate)
                norms[centre] += norm_term(metric, coordinate)
    best, least = -1, np.inf
    for centre in range(len(shared)):
        found = cost(metric, shared[centre], own_norm, norms[centre])
        if state.weights[centre] > 0 and found < least:
            best, least = centre, found
    return best, least if best >= 0 else 0.0


@inline
def _give(state: _State, events: Encoded, event: int, point: _Point, filled: int, centre: int) -> None:
    numbers = events.numbers
    state.batch_sizes[centre] += 1
    for field in range(numbers.z.shape[1]):
        value, mean, deviation = (
            numbers.raw[event, field],
            numbers.means[event, field],
            numbers.deviations[event, field],
        )
        if deviation > 0 and not np.isnan(value):
            state.sums[field, centre] += clamp(value, mean, deviation, _PULL)
        else:
            state.sums[field, centre] += state.centres[field, centre] if state.weights[centre] > 0 else mean
    for column in point.tokens.columns[:filled]:
        state.sums[numbers.z.shape[1] + column, centre] += point.tokens.values[column]


@kernel
def _end_mini_batch(state: _State, numbers: int, keep: float, metric: int) -> None:
    weights, sizes = state.weights, state.batch_sizes
    for centre in range(len(weights)):
        kept = max(weights[centre] * keep, 1e-9) if weights[centre] > 0 else 0.0
        weights[centre], state.token_norms[centre] = kept + sizes[centre], 0.0
    for column in range(len(state.centres)):
        centres, sums = state.centres[column], state.sums[column]
        for centre in range(len(weights)):
            centres[centre] += (sums[centre] - sizes[centre] * centres[centre]) / max(weights[centre], 1e-9)
            state.token_norms[centre] += norm_term(metric, centres[centre]) if column >= numbers else 0.0
            sums[centre] = 0.0
    for centre in range(len(weights)):
        sizes[centre] = 0.0


@inline
def _sample(sample: Table, raw: Array, folded: Array, options: _Options) -> None:
    """Reservoir sampling (Vitter, 1985), over no more than `memory` events."""
    seen, size = sample.clock[0], len(sample.rows)
    place = seen - 1 if seen <= size else int(uniform(options.seed, seen) * min(seen, max(options.memory, size)))
    if 0 <= place < size:
        sample.stamps[place] = seen
        for column in range(len(raw) + len(folded)):
            value = raw[column] if column < len(raw) else folded[column - len(raw)]
            sample.rows[place, column] = _ABSENT if np.isnan(value) else value


@kernel
def _run(
    state: _State, events: Encoded, first: int, end: int, learn: bool, options: _Options, point: _Point, out: Array
) -> None:
    for event in range(first, end):
        filled = fold(events.hashed, event, point.tokens)
        centre, found = _nearest(state, events, event, options.metric, point, filled)
        out[event, 0], out[event, 1] = max(centre, 0), distance(options.metric, found)
        if learn:
            state.sample.clock[0] += 1
            _sample(state.sample, events.numbers.raw[event], point.tokens.values, options)
            spare = 0
            while spare < len(state.weights) and state.weights[spare] > 0:
                spare += 1
            seeds = spare < len(state.weights) and (centre < 0 or found > 0)
            _give(state, events, event, point, filled, spare if seeds else max(centre, 0))
            if seeds or state.sample.clock[0] % options.batch_size == 0:
                _end_mini_batch(state, events.numbers.z.shape[1], 1.0 if seeds else options.keep, options.metric)
        unfold(point.tokens, filled)


def _scaled_numbers(rows: Array, scale: Scaled, reach: float) -> Array:
    """`scale` is that of one event. A missing number counts as the mean."""
    numbers, spread = rows[:, : len(scale.means)], reach * scale.deviations
    numbers = np.where(numbers == _ABSENT, scale.means, numbers).clip(scale.means - spread, scale.means + spread)
    return np.divide(numbers - scale.origins, scale.units, out=np.zeros(numbers.shape), where=scale.units > 0)


def _scaled(rows: Array, scale: Scaled, reach: float) -> Array:
    return np.hstack([_scaled_numbers(rows, scale, reach), rows[:, len(scale.means) :]])


def _merge_sample(rows: ChangedRows, share: float) -> None:
    """While the sample has room, a trainer's events go after the others'. A contested place goes by share."""
    is_appended = (rows.indices >= rows.base.clock) & (rows.indices + rows.other_events < len(rows.stored.rows))
    is_drawn = np.random.default_rng(rows.stored.clock[0]).random(len(rows.indices)) < share
    rows.write(rows.own, is_appended | is_drawn | ~rows.is_contested, rows.indices + is_appended * rows.other_events)


class KMeans(Learner):
    Settings = KMeansSettings
    tasks = frozenset({"clustering"})

    def __init__(self, settings: KMeansSettings, layout: Layout) -> None:
        self._settings, self._layout = settings, layout
        k, half_life = settings.k, settings.half_life or math.inf
        keep = 0.5 ** (settings.batch_size / half_life)
        self._options = _Options(
            settings.batch_size, keep, half_life / math.log(2), settings.seed, DISTANCES.index(settings.distance)
        )
        columns = len(layout.numbers) + (settings.token_columns if layout.namespaces else 0)
        sample_size = int(max(16 * k, min(2048, self._options.memory)))
        self._state = _State(
            np.zeros((columns, k)),
            np.zeros(k),
            np.zeros((columns, k)),
            np.zeros(k),
            np.zeros(k),
            Table.zeros(sample_size, columns, np.float64),
            np.zeros(1, np.int64),
        )

    @property
    def state(self) -> State:
        return self._state._asdict()

    def learn(self, events: Encoded, targets: Targets) -> Array:
        out, point, first = np.empty((len(targets.values), 2)), self._point(), 0
        while first < len(out):
            until_review = max(self._next_review() - int(self._state.sample.clock[0]), 1)
            end = min(first + until_review, len(out))
            _run(self._state, events, first, end, True, self._options, point, out)
            if end - first == until_review:
                self._review(events.numbers.of_event(end - 1))
            first = end
        return out

    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        out = np.empty((events.size, 2))
        _run(self._state, events, 0, len(out), False, self._options, self._point(), out)
        return out

    def _point(self) -> _Point:
        columns, k = self._state.centres.shape
        return _Point(Folded.empty(columns - len(self._layout.numbers)), np.empty(k), np.empty(k))

    def _next_review(self) -> int:
        last, size = int(self._state.reviewed_at[0]), len(self._state.sample.rows)
        longest = max(size, min(_SAMPLES_BETWEEN_REVIEWS * size, self._options.memory))
        return last + int(min(max(last, 2 * self._settings.k), longest))

    def _review(self, scale: Scaled) -> None:
        state, k, numbers = self._state, self._settings.k, len(scale.means)
        seen = state.reviewed_at[0] = int(state.sample.clock[0])
        rows, live = state.sample.rows[: max(seen, 1)], np.flatnonzero(state.weights)
        if not len(live):
            return
        points = self._sampled_points(scale)
        current = _scaled(state.centres.T[live], scale, _PULL)
        tuned = lloyd.refine(points, current)
        starts = [tuned.centres[tuned.sizes > 0], *[current[:0]] * (_RESTARTS if k <= _MANY_CENTRES else 1)]
        seed = (self._settings.seed << 30) + seen * len(starts)
        fits = [lloyd.refine(points, lloyd.grow(points, start, k, seed + turn)) for turn, start in enumerate(starts)]
        best = min(fits, key=lambda fit: fit.cost)
        sample_is_all = seen <= len(rows)
        if not (sample_is_all or best.cost < _CLEARLY_BETTER * tuned.cost or best.sizes.all() > tuned.sizes.all()):
            return
        places = np.r_[live, np.flatnonzero(state.weights == 0)][lloyd.match(best.centres, current, k)]
        best.centres[:, :numbers] = best.centres[:, :numbers] * scale.units + scale.origins
        state.centres[:, places] = best.centres.T
        state.weights[places] = np.maximum(best.sizes, 1) * min(seen, self._options.memory) / len(rows)
        state.sums[:], state.batch_sizes[:] = 0, 0
        _end_mini_batch(state, numbers, 1.0, self._options.metric)

    def merge(self, own: Self, merge: Merge, scale: Scaled) -> None:
        """Centres that pair off are averaged by share. Otherwise, the set that fits the joint sample better stays."""
        state, k, rows = self._state, self._settings.k, merge.rows("sample")
        _merge_sample(rows, merge.share)
        state.reviewed_at[0] = max(state.reviewed_at[0], own._state.reviewed_at[0])
        seen, ours, theirs = (
            int(state.sample.clock[0]),
            np.flatnonzero(own._state.weights),
            np.flatnonzero(state.weights),
        )
        if not (rows.other_events and len(theirs)):
            merge.take("centres", "weights", "sums", "batch_sizes", "token_norms")
        elif rows.own_events and len(ours):
            centres, weights = own._state.centres[:, ours], own._state.weights[ours]
            new, old = (_scaled(side.T, scale, _PULL) for side in (centres, state.centres[:, theirs]))
            places = np.r_[theirs, np.flatnonzero(state.weights == 0)][lloyd.match(new, old, k)]
            nearest = theirs[lloyd.costs(lloyd.Points.of(new, self._options.metric), old).argmin(axis=0)]
            share = merge.share
            if len(ours) != len(theirs) or (nearest != places).any():
                points = self._sampled_points(scale)
                share = float(lloyd.costs(points, new).min(axis=0).sum() < lloyd.costs(points, old).min(axis=0).sum())
            state.centres[:, places] += share * (centres - state.centres[:, places])
            state.weights[places] += share * (weights - state.weights[places])
            state.weights[:] *= min(seen, self._options.memory) / state.weights.sum()
            state.sums[:], state.batch_sizes[:] = 0, 0
            _end_mini_batch(state, len(scale.means), 1.0, self._options.metric)

    def inherit(self, old: Self, overlap: Overlap) -> bool:
        """A point has a place for every field, so the fields must stay."""
        alike = [(model._settings.k, model._settings.distance, model._state.sample.rows.shape) for model in (self, old)]
        if alike[0] != alike[1] or not overlap.keeps_points(self._settings.token_columns):
            return False
        copy_state(self.state, old.state)
        return True

    def _sampled_points(self, scale: Scaled) -> lloyd.Points:
        rows = self._state.sample.rows[: max(self._state.sample.clock[0], 1)]
        return lloyd.Points.of(rows, self._options.metric, _scaled_numbers(rows, scale, _PULL))

    def describe(self, legend: Legend) -> dict[str, Any]:
        state, live, seen = self._state, np.flatnonzero(self._state.weights), int(self._state.sample.clock[0])
        if not len(live):
            return {"events_learned": seen, "clusters": []}
        rows, sizes = state.sample.rows[:seen], state.weights + state.batch_sizes
        points, centres = (_scaled(block, legend.scale, REACH) for block in (rows, state.centres.T[live]))
        owners = lloyd.costs(lloyd.Points.of(points, self._options.metric), centres).argmin(axis=0)
        squares = np.bincount(owners, np.square(points - centres[owners]).sum(axis=1), len(live)) * seen / len(rows)
        clusters = [
            {
                "index": index,
                "share": float(sizes[index] / sizes.sum()),
                "sum_of_squares": total,
                "centre": dict(zip(self._layout.numbers, state.centres[:, index].tolist(), strict=False)),
            }
            for index, total in zip(live.tolist(), squares.tolist(), strict=True)
        ]
        return {"events_learned": seen, "within_cluster_sum_of_squares": float(squares.sum()), "clusters": clusters}
