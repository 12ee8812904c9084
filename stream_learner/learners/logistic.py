"""Logistic regression that needs no learning rate: four rates run side by side, and a blend weighs them.

Each lane descends its own log loss. With g = (p - y) x for each feature of an event:

    G = decay G + g^2        w -= rate g / (|x| sqrt(G + 0.5))

A blend is right only for weights as fresh as those it was fitted on, so there is one for each horizon.
For that, a row keeps the weights that it had at the last `near` and `far` snapshots.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from stream_learner.events.labels import Targets
from stream_learner.features.bins import ROWS_A_NUMBER, row_buffers, sparse_row, table_size
from stream_learner.features.encoder import Encoded, Layout
from stream_learner.features.hashing import uniform
from stream_learner.features.scaling import z_score
from stream_learner.jit import Array, inline, kernel
from stream_learner.learners import blend
from stream_learner.learners.base import NEAR_EVENTS, Horizon, Learner, LearnerSettings, Pairs
from stream_learner.learners.lanes import LANES, load, spread, sqrt, store
from stream_learner.state import State, Table

_RATES = np.array([0.4, 2.0, 1.0, 3.5], np.float32)
_DECAYS = np.array([1.0, 1.0, 0.99, 0.9], np.float32)
_DAMPING = 0.5
_ABOVE_DENORMAL = 1e-20
_LANE_MARGIN = 10.0  # a lane's margin is clipped here before the blend sees it

_WEIGHTS, _SQUARES, _NEAR_WEIGHTS, _FAR_WEIGHTS = range(0, 4 * LANES, LANES)  # one cache line
_HORIZONS = {"next": 0, "near": 1, "far": 2}
_NEXT, _NEAR, _FAR = _HORIZONS.values()
_FORGETTING = (1e-4, 4e-4, 0.0)
_LEAST_WEIGHT = 0.005  # at zero, a blend that trusts no lane would not even rank events
_FIT_ALL_UNTIL, _FITTED_SHARE = 2000, 0.25  # later, the older horizons are fitted on a sample


class LogisticSettings(LearnerSettings):
    bins: bool = True


class _State(NamedTuple):
    table: Table
    blends: Array  # for each horizon
    ticks: Array  # for each horizon: the clock when its weights were current
    masses: Array  # for each horizon: the weight of each class until then
    class_counts: Array
    far_scaling: Array  # [number fields, (mean, deviation)]


class _Row(NamedTuple):
    """One event's features, and room to work."""

    slots: Array
    values: Array
    lanes: Array
    margins: Array
    z: Array

    @classmethod
    def pair(cls, events: Encoded) -> tuple[Self, Self]:
        """Two rows, for the current and the `far` scaling, that share all but their features."""
        slots, values = row_buffers(events, 2)
        room = np.empty(LANES, np.float32), np.empty(blend.INPUTS), np.empty(events.numbers.z.shape[1])
        return cls(slots[0], values[0], *room), cls(slots[1], values[1], *room)


@inline
def _margins(state: _State, horizon: int, size: int, row: _Row) -> None:
    """The blend's inputs for a row: each lane's margin at a horizon's snapshot, and the base rate's."""
    table, tick = state.table, state.ticks[horizon]
    older = _NEAR_WEIGHTS if horizon == _NEAR else _FAR_WEIGHTS
    total = spread(0.0)
    for index in range(np.uint64(size)):
        slot = row.slots[index]
        start = older if horizon != _NEXT and table.stamps[slot] > tick else _WEIGHTS
        total = total + load(table.rows[slot], start) * spread(row.values[index])
    store(row.lanes, 0, total)
    for lane in range(LANES):
        row.margins[lane] = min(max(row.lanes[lane], -_LANE_MARGIN), _LANE_MARGIN)
    row.margins[LANES] = np.log(np.float32((state.masses[horizon, 1] + 1) / (state.masses[horizon, 0] + 1)))


@inline
def _descend(state: _State, size: int, label: float, weight: float, row: _Row) -> None:
    """One step of every lane, from the margins in `row.lanes`."""
    table, norm = state.table, np.float32(0)
    for index in range(np.uint64(size)):
        norm += row.values[index] * row.values[index]
    for lane in range(LANES):
        row.lanes[lane] = weight * (blend.sigmoid(row.lanes[lane]) - label)
    errors, decays = load(row.lanes, 0), load(_DECAYS, 0)
    rates = load(_RATES, 0) / spread(math.sqrt(norm))
    now, near, far = table.clock[0], state.ticks[_NEAR], state.ticks[_FAR]
    for index in range(np.uint64(size)):
        slot = row.slots[index]
        stored, stamp = table.rows[slot], table.stamps[slot]
        weights = load(stored, _WEIGHTS)
        if stamp <= near:
            store(stored, _NEAR_WEIGHTS, weights)
        if stamp <= far:
            store(stored, _FAR_WEIGHTS, weights)
        table.stamps[slot] = now
        gradients = errors * spread(row.values[index])
        squares = decays * load(stored, _SQUARES) + (gradients * gradients + spread(_ABOVE_DENORMAL))
        store(stored, _SQUARES, squares)
        store(stored, _WEIGHTS, weights - rates * gradients / sqrt(squares + spread(_DAMPING)))


@inline
def _take_snapshot(state: _State, horizon: int) -> None:
    state.ticks[horizon] = state.ticks[_NEXT]
    for index in range(state.masses.shape[1]):
        state.masses[horizon, index] = state.masses[_NEXT, index]


@inline
def _take_snapshots(state: _State, events: Encoded, event: int) -> None:
    tick, far = state.ticks[_NEXT], state.ticks[_FAR]
    if tick % NEAR_EVENTS == 0:
        _take_snapshot(state, _NEAR)
    if tick >= max(8, far + far // 2):
        _take_snapshot(state, _FAR)
        for field in range(len(state.far_scaling)):
            state.far_scaling[field, 0] = events.numbers.means[event, field]
            state.far_scaling[field, 1] = events.numbers.deviations[event, field]


@inline
def _far_row(state: _State, events: Encoded, event: int, intercept: int, bins: bool, row: _Row) -> int:
    for field in range(len(row.z)):
        value, scaling = events.numbers.raw[event, field], state.far_scaling[field]
        row.z[field] = value if np.isnan(value) else z_score(value, scaling[0], scaling[1])
    return sparse_row(events.hashed, event, row.z, intercept, bins, row.slots, row.values)


@inline
def _pace(state: _State) -> float:
    """Blends forget more slowly where a class is rare, so that they still rest on enough of its events."""
    counts = state.class_counts
    return min(10 * (min(counts[0], counts[1]) + 1) / (counts[0] + counts[1] + 2), 1.0)


@kernel
def _run(
    state: _State,
    events: Encoded,
    targets: Targets,
    horizon: int,
    intercept: int,
    bins: bool,
    row: _Row,
    far: _Row,
    out: Array,
) -> None:
    for event in range(len(out)):
        label, weight, tick = targets.values[event], targets.weights[event], state.table.clock[0]
        pace = _pace(state)
        size = sparse_row(events.hashed, event, events.numbers.z[event], intercept, bins, row.slots, row.values)
        if np.isfinite(label):
            _take_snapshots(state, events, event)
            if tick < _FIT_ALL_UNTIL or uniform(0, tick) < _FITTED_SHARE:
                # These two stay positive. After the concept flips, old lanes are reliably wrong,
                # and a blend that made use of that would invert the current ones.
                _margins(state, _NEAR, size, row)
                blend.fit(state.blends[_NEAR], row.margins, label, weight, pace * _FORGETTING[_NEAR], _LEAST_WEIGHT)
                _margins(state, _FAR, _far_row(state, events, event, intercept, bins, far), far)
                blend.fit(state.blends[_FAR], far.margins, label, weight, _FORGETTING[_FAR], _LEAST_WEIGHT)
        _margins(state, _NEXT, size, row)
        if np.isfinite(label):
            chance = blend.fit(state.blends[_NEXT], row.margins, label, weight, pace * _FORGETTING[_NEXT], -np.inf)
            state.table.clock[0] = state.ticks[_NEXT] = tick + 1
            state.masses[_NEXT, int(label)] += weight
            state.class_counts[int(label)] += 1
            _descend(state, size, label, weight, row)
        else:
            chance = blend.sigmoid(blend.blended(state.blends[horizon], row.margins))
        out[event, 0], out[event, 1] = 1 - chance, chance


class Logistic(Learner):
    Settings = LogisticSettings
    tasks = frozenset({"binary"})

    def __init__(self, settings: LogisticSettings, layout: Layout) -> None:
        self._settings, self._layout = settings, layout
        equal, slowest = [1 / LANES] * LANES + [0.0], [1.0] + [0.0] * LANES
        self._state = _State(
            Table.zeros(table_size(layout), 4 * LANES, np.float32),
            np.array([blend.new_blend(prior) for prior in (equal, equal, slowest)]),
            np.zeros(len(_HORIZONS), np.int64),
            np.zeros((len(_HORIZONS), 2)),
            np.zeros(2, np.int64),
            np.zeros((len(layout.numbers), 2)),
        )

    @property
    def state(self) -> State:
        return self._state._asdict()

    def learn(self, events: Encoded, targets: Targets) -> Array:
        return self._run(events, targets, _NEXT)

    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        return self._run(events, Targets.none(len(events.numbers.z), 2), _HORIZONS[horizon])

    def _run(self, events: Encoded, targets: Targets, horizon: int) -> Array:
        out = np.empty((len(targets.values), 2))
        _run(self._state, events, targets, horizon, self._layout.slots, self._settings.bins, *_Row.pair(events), out)
        return out

    def describe(self, classes: list[str]) -> dict[str, Any]:
        counts = self._state.class_counts.tolist()
        return {
            "events_learned": sum(counts),
            "class_counts": dict(zip(classes, counts, strict=True)),
            "blends": {name: self._state.blends[index, blend.WEIGHTS].tolist() for name, index in _HORIZONS.items()},
        }

    def inherit(self, old: Self, numbers: Pairs, runs: Pairs) -> bool:
        if (old._layout.slots, old._settings) != (self._layout.slots, self._settings):
            return False
        shared = np.arange(self._layout.slots + 1)
        here, there = (
            np.r_[shared, (len(shared) + ROWS_A_NUMBER * fields[:, None] + np.arange(ROWS_A_NUMBER)).ravel()]
            for fields in numbers
        )
        self._state.table.copy_rows(here, old._state.table, there)
        for name in ("blends", "ticks", "masses", "class_counts"):
            getattr(self._state, name)[:] = getattr(old._state, name)
        self._state.far_scaling[numbers[0]] = old._state.far_scaling[numbers[1]]
        return True
