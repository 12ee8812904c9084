"""The linear model that needs no learning rate: four rates run side by side, and a blend weighs them.

Each lane descends its own loss. With g = (response - target) x for each feature of an event:

    G = decay G + g^2        w -= rate g / (|x| sqrt(G + 0.5))

A blend is right only for weights as fresh as those it was fitted on, so there is one for each horizon.
For that, a row keeps what it had at the last `near` and `far` snapshots. Those two use running averages of
the weights, because the latest ones jitter: with rare clicks, by a tenth of the mean score.

In a multiclass task, a row holds the lanes of four classes, which are computed with as one vector.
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
from stream_learner.learners.base import NEAR_EVENTS, Horizon, Legend, Pairs
from stream_learner.learners.lanes import (
    LANES,
    Count,
    Vector,
    exp,
    extended,
    load,
    load_many,
    maximum,
    minimum,
    sqrt,
    store,
    total,
)
from stream_learner.learners.lessons import Lesson
from stream_learner.learners.linear_model import LinearModel, LinearSettings
from stream_learner.learners.links import (
    BINARY,
    LARGEST_MARGIN,
    MULTICLASS,
    REGRESSION,
    aim,
    standardised,
    write_answer,
)
from stream_learner.state import Table

_RATES = np.array([0.3, 1.2, 0.7, 2.5], np.float32)
_DECAYS = np.array([1.0, 1.0, 0.99, 0.9], np.float32)
_DAMPING = 0.5
_ABOVE_DENORMAL = 1e-20
_MARGIN_LIMITS = (10.0, 15.0, 30.0)  # by link: a lane's margin is clipped here before the blend sees it
_NEGLIGIBLE_ERROR = 1e-4  # the classes of a row are not updated if their errors are this small together
_CLASSES_A_ROW = 4
_ZEROS = np.zeros(_CLASSES_A_ROW * LANES, np.float32)

_WEIGHTS, _SQUARES, _AVERAGES, _NEAR_AVERAGES, _FAR_AVERAGES = range(5)  # the vectors of a row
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
    base_margins: Array  # likewise: for each class, the logarithm of one more than its mass
    masses: Array  # the weight of each class
    far_scaling: Array  # [number fields and the target, (mean, deviation)]
    negatives: Array  # how many targets were below zero
    class_counts: Array


class _Task(NamedTuple):
    is_binary: bool
    group: Count  # the outputs that share a row
    shape: RowShape  # its outputs are such groups
    is_standardised: bool


class _Row(NamedTuple):
    """One event's features, and room to work."""

    slots: Array
    values: Array
    lanes: Array  # [outputs, LANES]: margins, and later errors
    margins: Array  # [outputs, the blend's inputs]
    responses: Array  # [outputs]
    z: Array

    @classmethod
    def pair(cls, events: Encoded, outputs: int) -> tuple[Self, Self]:
        """One row for the current weights, and one for older ones."""
        slots, values = row_buffers(events, 2)
        lanes = np.empty((2, outputs + _CLASSES_A_ROW, LANES), np.float32)
        room = np.empty((outputs, blend.WIDTH)), np.empty(outputs), np.empty(events.numbers.z.shape[1])
        return cls(slots[0], values[0], lanes[0], *room), cls(slots[1], values[1], lanes[1], *room)


@inline
def _link(task: _Task) -> int:
    """Whether it is MULTICLASS is known when compiling, so no kernel carries the other tasks' code."""
    return MULTICLASS if len(task.group) > 1 else BINARY if task.is_binary else REGRESSION


@inline
def _groups(task: _Task, outputs: int) -> int:
    return (outputs + len(task.group) - 1) // len(task.group)


@inline
def _average(stored: Array, group: Count, untouched: int, per_event: Vector) -> Vector:
    """A row's running averages, brought up to date after `untouched` events."""
    averages = load_many(stored, _AVERAGES, group)
    return averages + (load_many(stored, _WEIGHTS, group) - averages) * minimum(per_event * untouched, 1)


@inline
def _lane_margins(
    state: _State, task: _Task, moment: int, is_averaged: bool, size: int, outputs: int, row: _Row
) -> None:
    """Of the model as it was at one horizon's snapshot, which for `next` is now."""
    table, tick, per_event = state.table, state.ticks[moment], load(state.averaging, moment)
    for group in range(_groups(task, outputs)):
        sums = load_many(_ZEROS, 0, task.group)
        for index in range(np.uint64(size)):
            at = place(task.shape, row.slots[index], group)
            if not is_averaged:
                weights = load_many(table.rows[at], _WEIGHTS, task.group)
            elif table.stamps[at] > tick:
                weights = load_many(table.rows[at], _AVERAGES + moment, task.group)
            else:
                weights = _average(table.rows[at], task.group, tick - table.stamps[at], per_event)
            sums = sums + weights * row.values[index]
        store(row.lanes, group, sums)


@inline
def _least_margin(state: _State, link: int, mean: float, deviation: float) -> float:
    """Counts and prices are never negative. Until a target is, a lane that would answer below zero answers zero."""
    return -mean / deviation if link == REGRESSION and deviation > 0 and not state.negatives[0] else -np.inf


@inline
def _answer(state: _State, link: int, moment: int, horizon: int, outputs: int, least: float, row: _Row) -> None:
    """The responses of a horizon's blend to the lanes' margins and the base rate's."""
    limit, bases, highest = _MARGIN_LIMITS[link], state.base_margins[moment], load(_ZEROS, 0)
    if link == MULTICLASS:
        highest = highest - np.inf
        for output in range(outputs):
            highest = maximum(highest, load(row.lanes, output))
    for output in range(np.uint64(outputs)):
        lanes = maximum(load(row.lanes, output), least) - highest
        store(row.lanes, output, lanes)
        base = bases[output] if link == MULTICLASS else bases[1] - bases[0] if link == BINARY else 0.0
        store(row.margins, output, extended(minimum(maximum(lanes, -limit), limit), base))
    blend.answer(state.blends[horizon], link, row.margins, outputs, row.responses)


@inline
def _fit_blend(
    state: _State, link: int, horizon: int, outputs: int, target: float, weight: float, pace: float, row: _Row
) -> None:
    keep = 1 - pace * _FORGETTING[horizon]
    blend.add(state.blends[horizon], link, row.margins, outputs, row.responses, target, weight, keep)
    # The older blends stay positive. After the concept flips, old lanes are reliably wrong,
    # and a blend that made use of that would invert the current ones.
    blend.sweep(state.blends[horizon], -np.inf if horizon == _NEXT else _LEAST_WEIGHT)


@inline
def _pace(state: _State, link: int) -> float:
    """Memories are longer where a class is rare, so that they still hold enough of its events."""
    masses = state.masses
    return min(10 * (min(masses[0], masses[1]) + 1) / (masses[0] + masses[1] + 2), 1.0) if link == BINARY else 1.0


@inline
def _fitted_share(state: _State, link: int, label: int) -> float:
    """Of the events like this one, how many the older horizons are fitted on."""
    is_rare = link == BINARY and state.class_counts[label] < _RARE_SHARE * state.table.clock[0]
    return 1.0 if is_rare or state.table.clock[0] < _FIT_ALL_UNTIL else _FITTED_SHARE


@inline
def _lane_errors(task: _Task, outputs: int, target: float, weight: float, row: _Row) -> None:
    link, sums = _link(task), load(_ZEROS, 0) + (_link(task) != MULTICLASS) * 1.0
    for output in range(outputs if link != REGRESSION else 0):
        odds = exp(minimum(maximum(load(row.lanes, output), -LARGEST_MARGIN), LARGEST_MARGIN))
        store(row.lanes, output, odds)
        sums = sums + odds
    scale = weight / sums
    for output in range(outputs):
        store(row.lanes, output, load(row.lanes, output) * scale - weight * aim(link, target, output))
    for output in range(len(task.group) - 1):
        store(row.lanes, outputs + output, load(_ZEROS, 0))


@inline
def _descend(state: _State, task: _Task, size: int, outputs: int, row: _Row) -> None:
    """One step of every lane, from the errors in `row.lanes`."""
    table, norm = state.table, np.float32(1e-9)
    for index in range(np.uint64(size)):
        norm += row.values[index] * row.values[index]
    rates, decays = load(_RATES, 0) / math.sqrt(norm), load(_DECAYS, 0)
    now, near, far = table.clock[0], state.ticks[_NEAR], state.ticks[_FAR]
    per_event, latest_snapshot = load(state.averaging, _NEXT), max(near, far)
    for group in range(_groups(task, outputs)):
        errors = load_many(row.lanes, group, task.group)
        if _link(task) == MULTICLASS and total(errors * errors) < _NEGLIGIBLE_ERROR**2:
            continue
        for index in range(np.uint64(size)):
            at = place(task.shape, row.slots[index], group)
            stored, stamp = table.rows[at], table.stamps[at]
            if stamp <= latest_snapshot:
                if stamp <= near:
                    store(
                        stored, _NEAR_AVERAGES, _average(stored, task.group, near - stamp, load(state.averaging, _NEAR))
                    )
                if stamp <= far:
                    store(stored, _FAR_AVERAGES, _average(stored, task.group, far - stamp, load(state.averaging, _FAR)))
            weights, gradients = load_many(stored, _WEIGHTS, task.group), errors * row.values[index]
            squares = decays * load_many(stored, _SQUARES, task.group) + (gradients * gradients + _ABOVE_DENORMAL)
            store(stored, _AVERAGES, _average(stored, task.group, now - stamp, per_event))
            store(stored, _SQUARES, squares)
            store(stored, _WEIGHTS, weights - rates * gradients / sqrt(squares + _DAMPING))
            table.stamps[at] = now


@inline
def _take_snapshot(state: _State, horizon: int) -> None:
    state.ticks[horizon] = state.ticks[_NEXT]
    store(state.averaging, horizon, load(state.averaging, _NEXT))
    for index in range(len(state.masses)):
        state.base_margins[horizon, index] = state.base_margins[_NEXT, index]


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
    link = _link(task)
    for event in range(len(out)):
        target, weight, tick = lesson.values[event], lesson.weights[event], state.table.clock[0]
        mean, deviation = lesson.means[event], lesson.deviations[event]
        label = int(target) if link != REGRESSION and np.isfinite(target) else 0
        known = lesson.outputs[event] if link == MULTICLASS else 1
        outputs = max(known, label + 1) if link == MULTICLASS else 1  # more, at the first event of a class
        least = _least_margin(state, link, mean, deviation)
        size = sparse_row(task.shape, events.hashed, event, events.numbers.z[event], row.slots, row.values)
        _lane_margins(state, task, _NEXT, horizon != _NEXT, size, outputs, row)
        _answer(state, link, _NEXT, horizon, known, least, row)
        write_answer(link, row.responses, known, mean, deviation, out[event])
        if least > -np.inf:
            out[event, 0] = max(out[event, 0], 0.0)
        if not np.isfinite(target):
            continue
        if outputs > known:
            _lane_margins(state, task, _NEXT, False, size, outputs, row)
            _answer(state, link, _NEXT, _NEXT, outputs, least, row)
        far_target, pace = target, _pace(state, link)
        _take_snapshots(state, events, lesson, event)
        far_least = _least_margin(state, link, state.far_scaling[-1, 0], state.far_scaling[-1, 1])
        if link == REGRESSION:
            state.negatives[0] += target < 0
            far_target = standardised(target, state.far_scaling[-1, 0], state.far_scaling[-1, 1])
            target = standardised(target, mean, deviation)
        _fit_blend(state, link, _NEXT, outputs, target, weight, pace, row)
        _lane_errors(task, outputs, target, weight, row)
        share = _fitted_share(state, link, label)
        if uniform(0, tick) < share:
            near = _Row(row.slots, row.values, far.lanes, row.margins, row.responses, row.z)
            _lane_margins(state, task, _NEAR, True, size, outputs, near)
            _answer(state, link, _NEAR, _NEAR, outputs, least, near)
            _fit_blend(state, link, _NEAR, outputs, target, weight / share, pace, near)
            _lane_margins(state, task, _FAR, True, _far_row(state, task, events, event, far), outputs, far)
            _answer(state, link, _FAR, _FAR, outputs, far_least, far)
            _fit_blend(state, link, _FAR, outputs, far_target, weight / share, pace, far)
        state.table.clock[0] = state.ticks[_NEXT] = tick + 1
        longest = load(_AVERAGED_EVENTS, 0) + NEAR_EVENTS * (1 / pace - 1)
        store(state.averaging, _NEXT, 1 / minimum(longest, 1 + _AVERAGED_SHARES[link] * tick))
        state.masses[label] += weight
        state.base_margins[_NEXT, label] = np.log(np.float32(state.masses[label] + 1))
        state.class_counts[label] += 1
        _descend(state, task, size, outputs, row)


@kernel
def _blended_weights(state: _State, task: _Task, horizon: int, slots: Array, output: int, out: Array) -> None:
    group, first = output // len(task.group), output % len(task.group) * LANES
    for index in range(len(slots)):
        at = place(task.shape, slots[index], group)
        stored, untouched = state.table.rows[at], state.ticks[_NEXT] - state.table.stamps[at]
        weights = load_many(stored, _WEIGHTS, task.group)
        if horizon != _NEXT:
            weights = _average(stored, task.group, untouched, load(state.averaging, _NEXT))
        for lane in range(LANES):
            out[index] += weights[first + lane] * state.blends[horizon, blend.WEIGHTS, lane]


class Adaptive(LinearModel):
    _state: _State
    _classes_a_row = _CLASSES_A_ROW

    def __init__(self, settings: LinearSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        equal, slowest, counts = [1 / LANES] * LANES + [0.0], [1.0] + [0.0] * LANES, self._small["class_counts"]
        group = (0,) * (_CLASSES_A_ROW if self._link == MULTICLASS else 1)
        self._task = _Task(self._link == BINARY, group, self._shape, layout.scaling == "standard")
        self._state = _State(
            Table.zeros(self._shape.table_size, 5 * len(group) * LANES, np.float32),
            np.array([blend.new_blend(prior) for prior in (equal, equal, slowest)]),
            np.zeros(len(_HORIZONS), np.int64),
            np.zeros((len(_HORIZONS), LANES), np.float32),
            np.zeros((len(_HORIZONS), len(counts))),
            np.zeros(len(counts)),
            np.zeros((len(layout.numbers) + 1, 2)),
            np.zeros(1, np.int64),
            counts,
        )

    def _run(self, events: Encoded, lesson: Lesson, horizon: Horizon, out: Array) -> None:
        _run(self._state, self._task, events, lesson, _HORIZONS[horizon], *_Row.pair(events, out.shape[1]), out)

    def _weights(self, slots: Array, output: int, horizon: Horizon) -> Array:
        weights = np.zeros(len(slots))
        _blended_weights(self._state, self._task, _HORIZONS[horizon], slots, output, weights)
        return weights

    def _inherit_numbers(self, old: Any, numbers: Pairs) -> set[str]:
        self._state.far_scaling[np.r_[numbers[0], -1]] = old._state.far_scaling[np.r_[numbers[1], -1]]
        return {"far_scaling"}

    def _base_margins(self) -> Array | float:
        logs = self._state.base_margins[_NEXT] * self._state.blends[_FAR, blend.WEIGHTS, LANES]
        return logs if self._link == MULTICLASS else logs[-1] - logs[0]

    def describe(self, legend: Legend) -> dict[str, Any]:
        blends = {
            name: self._state.blends[index, blend.WEIGHTS, : blend.INPUTS].tolist() for name, index in _HORIZONS.items()
        }
        return super().describe(legend) | {"blends": blends}
