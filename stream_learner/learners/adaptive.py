"""The linear model that needs no learning rate: four rates run side by side, and a blend weighs them.

Each lane descends its own loss. With g = (response - target) x for each feature of an event:

    G = decay G + g^2        w -= rate g / (|x| sqrt(G + 0.5))

A blend is right only for weights as fresh as those it was fitted on, so there is one for each horizon.
For that, a row keeps what it had at the last `near` and `far` snapshots. Those two use running averages of
the weights, because the latest ones jitter: with rare clicks, by a tenth of the mean score.
"""

import math
from typing import Any, NamedTuple, Self, cast

import numpy as np

from stream_learner.features.bins import RowShape, place, row_buffers, sparse_row
from stream_learner.features.encoder import Encoded, Layout
from stream_learner.features.hashing import uniform
from stream_learner.features.scaling import z_score
from stream_learner.jit import Array, inline, kernel
from stream_learner.learners import blend
from stream_learner.learners.base import NEAR_EVENTS, Horizon, Legend
from stream_learner.learners.lanes import LANES, load, minimum, spread, sqrt, store
from stream_learner.learners.lessons import Lesson
from stream_learner.learners.linear_model import LinearModel, LinearSettings
from stream_learner.learners.links import BINARY, MULTICLASS, REGRESSION, aim, respond, standardised, write_answer
from stream_learner.state import Table

_RATES = np.array([0.3, 1.2, 0.7, 2.5], np.float32)
_DECAYS = np.array([1.0, 1.0, 0.99, 0.9], np.float32)
_DAMPING = 0.5
_ABOVE_DENORMAL = 1e-20
_MARGIN_LIMITS = (10.0, 15.0, 30.0)  # by link: a lane's margin is clipped here before the blend sees it
_NEGLIGIBLE_ERROR = 1e-4  # a class this far from mattering in every lane is not updated

_WEIGHTS, _SQUARES, _AVERAGES, _NEAR_AVERAGES, _FAR_AVERAGES = range(0, 5 * LANES, LANES)
_HORIZONS = {"next": 0, "near": 1, "far": 2}
# As NumPy integers, because each plain one would get its own compiled copy of a helper.
_NEXT, _NEAR, _FAR = cast(list[int], list(np.arange(len(_HORIZONS))))
_FORGETTING = (1e-4, 8e-4, 0.0)
_AVERAGED_SHARES = (1 / 4, 1 / 4, 1 / 16)  # by link, since a class tells less than a number: of the stream so far
_AVERAGED_EVENTS = np.array([5000, 1, 10, 300], np.float32)  # at most, by lane; more for a rare class
_LEAST_WEIGHT = 0.005  # at zero, a blend that trusts no lane would not even rank events
_FIT_ALL_UNTIL, _FITTED_SHARE, _RARE_SHARE = 2000, 0.25, 0.1


class _State(NamedTuple):
    table: Table
    blends: Array  # for each horizon
    ticks: Array  # for each horizon: the clock when its weights were current
    averaging: Array  # likewise: the share of each lane's average that one event replaces
    masses: Array  # likewise: the weight of each class
    far_scaling: Array  # [number fields and the target, (mean, deviation)]
    negatives: Array  # how many targets were below zero
    class_counts: Array


class _Task(NamedTuple):
    link: int
    shape: RowShape
    is_standardised: bool


class _Row(NamedTuple):
    """One event's features, and room to work."""

    slots: Array
    values: Array
    lanes: Array  # [outputs, LANES]
    margins: Array  # [outputs, the blend's inputs]
    responses: Array  # [outputs]
    z: Array

    @classmethod
    def pair(cls, events: Encoded, outputs: int) -> tuple[Self, Self]:
        """One row for the current weights, and one for older ones."""
        slots, values = row_buffers(events, 2)
        lanes = np.empty((2, outputs, LANES), np.float32)
        room = np.empty((outputs, blend.INPUTS)), np.empty(outputs), np.empty(events.numbers.z.shape[1])
        return cls(slots[0], values[0], lanes[0], *room), cls(slots[1], values[1], lanes[1], *room)


@inline
def _average(stored: Array, untouched: int, per_event: Any) -> Any:
    """A row's running averages, brought up to date after `untouched` events."""
    averages = load(stored, _AVERAGES)
    return averages + (load(stored, _WEIGHTS) - averages) * minimum(spread(untouched) * per_event, spread(1.0))


@inline
def _lane_margins(
    state: _State, shape: RowShape, moment: int, is_averaged: bool, size: int, outputs: int, row: _Row
) -> None:
    table, tick, per_event = state.table, state.ticks[moment], load(state.averaging[moment], 0)
    for output in range(outputs):
        total = spread(0.0)
        for index in range(np.uint64(size)):
            at = place(shape, row.slots[index], output)
            if not is_averaged:
                weights = load(table.rows[at], _WEIGHTS)
            elif table.stamps[at] > tick:
                weights = load(table.rows[at], _NEAR_AVERAGES if moment == _NEAR else _FAR_AVERAGES)
            else:
                weights = _average(table.rows[at], tick - table.stamps[at], per_event)
            total = total + weights * spread(row.values[index])
        store(row.lanes[output], 0, total)


@inline
def _least_margin(state: _State, link: int, mean: float, deviation: float) -> float:
    """Counts and prices are never negative. Until a target is, a lane that would answer below zero answers zero."""
    return -mean / deviation if link == REGRESSION and deviation > 0 and not state.negatives[0] else -np.inf


@inline
def _blend_inputs(masses: Array, link: int, outputs: int, least: float, row: _Row) -> None:
    """Each lane's margin, and the base rate's."""
    limit = _MARGIN_LIMITS[link]
    for lane in range(LANES):
        highest = row.lanes[0, lane] if link == MULTICLASS and outputs else np.float32(0)
        for output in range(1, outputs):
            highest = max(highest, row.lanes[output, lane])
        for output in range(outputs):
            row.lanes[output, lane] = max(row.lanes[output, lane], least)
            row.margins[output, lane] = min(max(row.lanes[output, lane] - highest, -limit), limit)
    for output in range(outputs):
        odds = (masses[1] + 1) / (masses[0] + 1) if link == BINARY else masses[output] + 1
        row.margins[output, LANES] = 0.0 if link == REGRESSION else np.log(np.float32(odds))


@kernel
def _answer(
    state: _State, task: _Task, moment: int, horizon: int, size: int, outputs: int, least: float, row: _Row
) -> None:
    """The responses of a horizon's blend to the model as it was at one horizon's snapshot, which for `next` is now."""
    if horizon == _NEXT:  # spelled out, so that the usual case compiles to a bare loop
        _lane_margins(state, task.shape, moment, False, size, outputs, row)
    else:
        _lane_margins(state, task.shape, moment, True, size, outputs, row)
    _blend_inputs(state.masses[moment], task.link, outputs, least, row)
    blend.answer(state.blends[horizon], task.link, row.margins, outputs, row.responses)


@kernel
def _fit_blend(state: _State, link: int, horizon: int, outputs: int, target: float, weight: float, row: _Row) -> None:
    # The older blends stay positive. After the concept flips, old lanes are reliably wrong,
    # and a blend that made use of that would invert the current ones.
    keep, floor = 1 - _pace(state, link) * _FORGETTING[horizon], -np.inf if horizon == _NEXT else _LEAST_WEIGHT
    blend.fit(state.blends[horizon], link, row.margins, outputs, row.responses, target, weight, keep, floor)


@inline
def _pace(state: _State, link: int) -> float:
    """Memories are longer where a class is rare, so that they still hold enough of its events."""
    counts = state.masses[_NEXT]
    return min(10 * (min(counts[0], counts[1]) + 1) / (counts[0] + counts[1] + 2), 1.0) if link == BINARY else 1.0


@inline
def _fitted_share(state: _State, link: int, label: int) -> float:
    """Of the events like this one, how many the older horizons are fitted on."""
    is_rare = link == BINARY and state.class_counts[label] < _RARE_SHARE * state.table.clock[0]
    return 1.0 if is_rare or state.table.clock[0] < _FIT_ALL_UNTIL else _FITTED_SHARE


@inline
def _lane_errors(link: int, outputs: int, target: float, weight: float, row: _Row) -> None:
    for lane in range(LANES):
        for output in range(outputs):
            row.responses[output] = row.lanes[output, lane]
        respond(link, row.responses, outputs)
        for output in range(outputs):
            row.lanes[output, lane] = weight * (row.responses[output] - aim(link, target, output))


@inline
def _descend(state: _State, task: _Task, size: int, outputs: int, row: _Row) -> None:
    """One step of every lane, from the errors in `row.lanes`."""
    table, norm = state.table, np.float32(1e-9)
    for index in range(np.uint64(size)):
        norm += row.values[index] * row.values[index]
    rates, decays = load(_RATES, 0) / spread(math.sqrt(norm)), load(_DECAYS, 0)
    now, near, far = table.clock[0], state.ticks[_NEAR], state.ticks[_FAR]
    per_event = load(state.averaging[_NEXT], 0)
    for output in range(outputs):
        lanes = row.lanes[output]
        if (
            task.link == MULTICLASS
            and abs(lanes[0]) + abs(lanes[1]) + abs(lanes[2]) + abs(lanes[3]) < _NEGLIGIBLE_ERROR
        ):
            continue
        errors = load(lanes, 0)
        for index in range(np.uint64(size)):
            at = place(task.shape, row.slots[index], output)
            stored, stamp = table.rows[at], table.stamps[at]
            weights = load(stored, _WEIGHTS)
            if stamp <= near:
                store(stored, _NEAR_AVERAGES, _average(stored, near - stamp, load(state.averaging[_NEAR], 0)))
            if stamp <= far:
                store(stored, _FAR_AVERAGES, _average(stored, far - stamp, load(state.averaging[_FAR], 0)))
            store(stored, _AVERAGES, _average(stored, now - stamp, per_event))
            table.stamps[at] = now
            gradients = errors * spread(row.values[index])
            squares = decays * load(stored, _SQUARES) + (gradients * gradients + spread(_ABOVE_DENORMAL))
            store(stored, _SQUARES, squares)
            store(stored, _WEIGHTS, weights - rates * gradients / sqrt(squares + spread(_DAMPING)))


@inline
def _take_snapshot(state: _State, horizon: int) -> None:
    state.ticks[horizon] = state.ticks[_NEXT]
    store(state.averaging[horizon], 0, load(state.averaging[_NEXT], 0))
    for index in range(state.masses.shape[1]):
        state.masses[horizon, index] = state.masses[_NEXT, index]


@inline
def _take_snapshots(state: _State, events: Encoded, lesson: Lesson, event: int) -> None:
    tick, far, scaling = state.ticks[_NEXT], state.ticks[_FAR], state.far_scaling
    if tick % NEAR_EVENTS == 0:
        _take_snapshot(state, _NEAR)
    if tick >= max(8, far + far // 2):
        _take_snapshot(state, _FAR)
        for field in range(len(scaling) - 1):
            scaling[field, 0], scaling[field, 1] = (
                events.numbers.means[event, field],
                events.numbers.deviations[event, field],
            )
        scaling[-1, 0], scaling[-1, 1] = lesson.means[event], lesson.deviations[event]


@inline
def _far_row(state: _State, task: _Task, events: Encoded, event: int, row: _Row) -> int:
    for field in range(len(row.z)):
        value, scaling, z = events.numbers.raw[event, field], state.far_scaling[field], events.numbers.z[event, field]
        row.z[field] = z_score(value, scaling[0], scaling[1]) if task.is_standardised and not np.isnan(z) else z
    return sparse_row(task.shape, events.hashed, event, row.z, row.slots, row.values)


@kernel
def _run(
    state: _State, task: _Task, events: Encoded, lesson: Lesson, horizon: int, row: _Row, far: _Row, out: Array
) -> None:
    link = task.link
    for event in range(len(out)):
        target, weight, outputs = lesson.values[event], lesson.weights[event], lesson.outputs[event]
        mean, deviation, tick = lesson.means[event], lesson.deviations[event], state.table.clock[0]
        least = _least_margin(state, link, mean, deviation)
        size = sparse_row(task.shape, events.hashed, event, events.numbers.z[event], row.slots, row.values)
        _answer(state, task, _NEXT, horizon, size, outputs, least, row)
        write_answer(link, row.responses, outputs, mean, deviation, out[event])
        if least > -np.inf:
            out[event, 0] = max(out[event, 0], 0.0)
        if not np.isfinite(target):
            continue
        far_target, label = target, 0 if link == REGRESSION else int(target)
        if link == MULTICLASS and label >= outputs:  # the first event of its class
            outputs = label + 1
            _answer(state, task, _NEXT, horizon, size, outputs, least, row)
        _take_snapshots(state, events, lesson, event)
        far_least = _least_margin(state, link, state.far_scaling[-1, 0], state.far_scaling[-1, 1])
        if link == REGRESSION:
            state.negatives[0] += target < 0
            far_target = standardised(target, state.far_scaling[-1, 0], state.far_scaling[-1, 1])
            target = standardised(target, mean, deviation)
        _fit_blend(state, link, _NEXT, outputs, target, weight, row)
        _lane_errors(link, outputs, target, weight, row)
        share = _fitted_share(state, link, label)
        if uniform(0, tick) < share:
            near = _Row(row.slots, row.values, far.lanes, row.margins, row.responses, row.z)
            _answer(state, task, _NEAR, _NEAR, size, outputs, least, near)
            _fit_blend(state, link, _NEAR, outputs, target, weight / share, near)
            _answer(state, task, _FAR, _FAR, _far_row(state, task, events, event, far), outputs, far_least, far)
            _fit_blend(state, link, _FAR, outputs, far_target, weight / share, far)
        state.table.clock[0] = state.ticks[_NEXT] = tick + 1
        longest = load(_AVERAGED_EVENTS, 0) + spread(NEAR_EVENTS * (1 / _pace(state, link) - 1))
        spans = minimum(spread(1 + _AVERAGED_SHARES[link] * tick), longest)
        store(state.averaging[_NEXT], 0, spread(1.0) / spans)
        state.masses[_NEXT, label] += weight
        state.class_counts[label] += 1
        _descend(state, task, size, outputs, row)


@kernel
def _far_weights(state: _State, rows: Array, lanes: Array, out: Array) -> None:
    for index in range(len(rows)):
        untouched = state.ticks[_NEXT] - state.table.stamps[rows[index]]
        store(lanes, 0, _average(state.table.rows[rows[index]], untouched, load(state.averaging[_NEXT], 0)))
        for lane in range(LANES):
            out[index] += lanes[lane] * state.blends[_FAR, blend.WEIGHTS, lane]


class Adaptive(LinearModel):
    _state: _State

    def __init__(self, settings: LinearSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        equal, slowest, counts = [1 / LANES] * LANES + [0.0], [1.0] + [0.0] * LANES, self._small["class_counts"]
        self._task = _Task(self._link, self._shape, layout.scaling == "standard")
        self._state = _State(
            Table.zeros(self._shape.table_size, 5 * LANES, np.float32),
            np.array([blend.new_blend(prior) for prior in (equal, equal, slowest)]),
            np.zeros(len(_HORIZONS), np.int64),
            np.zeros((len(_HORIZONS), LANES), np.float32),
            np.zeros((len(_HORIZONS), len(counts))),
            np.zeros((len(layout.numbers) + 1, 2)),
            np.zeros(1, np.int64),
            counts,
        )

    def _run(self, events: Encoded, lesson: Lesson, horizon: Horizon, out: Array) -> None:
        _run(self._state, self._task, events, lesson, _HORIZONS[horizon], *_Row.pair(events, out.shape[1]), out)

    def _weights(self, rows: Array) -> Array:
        weights = np.zeros(len(rows))
        _far_weights(self._state, rows, np.empty(LANES, np.float32), weights)
        return weights

    def _base_margins(self) -> Array | float:
        logs = np.log(self._state.masses[_NEXT] + 1) * self._state.blends[_FAR, blend.WEIGHTS, LANES]
        return logs if self._link == MULTICLASS else logs[-1] - logs[0]

    def describe(self, legend: Legend) -> dict[str, Any]:
        blends = {name: self._state.blends[index, blend.WEIGHTS].tolist() for name, index in _HORIZONS.items()}
        return super().describe(legend) | {"blends": blends}
