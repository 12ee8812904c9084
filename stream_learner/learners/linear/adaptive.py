"""The linear model that needs no learning rate: four rates run side by side, and a blend weighs them.

A blend is right only for weights as fresh as those it was fitted on, so there is one for each horizon.
"""

from typing import Any

import numpy as np

from stream_learner.core.hashing import uniform
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.merge import Merge, Rows
from stream_learner.core.simd import LANES, exp, extended, load, maximum, minimum, store, total
from stream_learner.core.state import Table
from stream_learner.features.bins import UNSET_FLAG, place, sparse_row
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.features.scaling import z_score
from stream_learner.learners.base import NEAR_EVENTS, Horizon, Legend
from stream_learner.learners.common import changes, horizons
from stream_learner.learners.common import stacking as blend
from stream_learner.learners.common.horizons import FAR, HORIZONS, NEAR, NEXT
from stream_learner.learners.common.links import LARGEST_MARGIN, output_target, standardised, write_answer
from stream_learner.learners.common.rarity import rarity_factor
from stream_learner.learners.common.target_scaling import ScaledTargets, TargetStatistics, scale_targets
from stream_learner.learners.inheritance import UNSEEN_MARGIN, Pairs
from stream_learner.learners.linear.lane_table import (
    CLASSES_A_ROW,
    VECTORS,
    ZEROS,
    Row,
    State,
    Task,
    current_weights,
    descend,
    lane_margins,
    link_of,
    take_snapshot,
    weight_columns,
)
from stream_learner.learners.linear.model import LinearModel, LinearSettings
from stream_learner.tasks.base import BINARY, MULTICLASS, REGRESSION
from stream_learner.tasks.labels import Targets

_MARGIN_LIMITS = (10.0, 15.0, 100.0)  # by link: a lane's margin is clipped here before the blend sees it
_FLAG_TOLERANCE = 0.01
_FORGETTING = (1e-4, 8e-4, 0.0)  # by horizon; `far` forgets at its reviews
_AVERAGED_SHARES = (1 / 4, 1 / 4, 1 / 16)  # by link, since a class tells less than a number: of the stream so far
_AVERAGED_EVENTS = np.array([5000, 1, 10, 300], np.float32)  # at most, by lane; more for a rare class
_LEAST_WEIGHT = 0.005  # at zero, a blend that trusts no lane would not even rank events
_FIT_ALL_UNTIL, _FITTED_SHARE, _RARE_SHARE = 2000, 0.25, 0.1


@inline
def _least_margin(floor: float, mean: float, deviation: float) -> float:
    """A lane that would answer below the floor answers the floor."""
    return (floor - mean) / deviation if deviation > 0 else -np.inf


@inline
def _answer(state: State, link: int, moment: int, horizon: int, outputs: int, least: float, row: Row) -> None:
    """The responses of a horizon's blend to the lanes' margins and the base rate's."""
    limit, bases, highest = _MARGIN_LIMITS[link], state.base_margins[moment], load(ZEROS, 0)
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
def _limit_gain(weights: Array) -> None:
    """A snapshot lags behind a trend. A gain would make up for that, and make the current weights overshoot."""
    gain = max(total(load(weights, 0)), 1.0)
    store(weights, 0, load(weights, 0) / gain)


@inline
def _fit_blend(
    state: State, link: int, horizon: int, outputs: int, target: float, weight: float, pace: float, row: Row
) -> None:
    keep = 1 - pace * _FORGETTING[horizon]
    blend.add(state.blends[horizon], link, row.margins, outputs, row.responses, target, weight, keep)
    # The older blends stay positive. After the concept flips, old lanes are reliably wrong,
    # and a blend that made use of that would invert the current ones.
    blend.sweep(state.blends[horizon], -np.inf if horizon == NEXT else _LEAST_WEIGHT)
    if link == REGRESSION and horizon == FAR:
        _limit_gain(state.blends[FAR, blend.WEIGHTS])


@inline
def _pace(state: State, link: int) -> float:
    return rarity_factor(state.masses[0], state.masses[1]) if link == BINARY else 1.0


@inline
def _fitted_share(state: State, link: int, label: int) -> float:
    """Of the events like this one, how many the older horizons are fitted on."""
    is_rare = link == BINARY and state.class_counts[label] < _RARE_SHARE * state.table.clock[0]
    return 1.0 if is_rare or state.table.clock[0] < _FIT_ALL_UNTIL else _FITTED_SHARE


@inline
def _lane_errors(task: Task, outputs: int, target: float, weight: float, row: Row) -> None:
    link, sums = link_of(task), load(ZEROS, 0) + (link_of(task) != MULTICLASS) * 1.0
    for output in range(outputs if link != REGRESSION else 0):
        odds = exp(minimum(maximum(load(row.lanes, output), -LARGEST_MARGIN), LARGEST_MARGIN))
        store(row.lanes, output, odds)
        sums = sums + odds
    scale = weight / sums
    for output in range(outputs):
        store(row.lanes, output, load(row.lanes, output) * scale - weight * output_target(link, target, output))
    for output in range(len(task.group) - 1):
        store(row.lanes, outputs + output, load(ZEROS, 0))


@inline
def _take_snapshots(state: State, events: Encoded, targets: ScaledTargets, event: int) -> None:
    tick, scaling = state.ticks[NEXT], state.far_scaling
    if tick % NEAR_EVENTS == 0:
        take_snapshot(state, NEAR)
    if horizons.review(state.changes, state.blends, tick, state.ticks[FAR]):
        take_snapshot(state, FAR)
        for field in range(len(scaling) - 1):
            scaling[field, 0], scaling[field, 1] = (
                events.numbers.means[event, field],
                events.numbers.deviations[event, field],
            )
        scaling[-1, 0], scaling[-1, 1] = targets.means[event], targets.deviations[event]


@inline
def _is_flag(state: State, task: Task, field: int) -> bool:
    """A number that is nearly always 0 or 1 counts only when it is not 0, so one-hot columns cost little."""
    return task.shape.bins and state.other_values[field] <= _FLAG_TOLERANCE * state.table.clock[0]


@inline
def _features(state: State, task: Task, events: Encoded, event: int, is_far: bool, row: Row) -> int:
    for field in range(len(row.z)):
        value, scaling, z = events.numbers.raw[event, field], state.far_scaling[field], events.numbers.z[event, field]
        if is_far and task.is_standardised and not np.isnan(z):
            z = z_score(value, scaling[0], scaling[1])
        row.z[field] = UNSET_FLAG if value == 0 and _is_flag(state, task, field) else z
    return sparse_row(task.shape, events.hashed, event, row.z, row.slots, row.values)


@kernel
def _run(
    state: State,
    task: Task,
    events: Encoded,
    statistics: TargetStatistics,
    given: Array,
    targets: ScaledTargets,
    horizon: int,
    row: Row,
    far: Row,
    out: Array,
) -> None:
    link = link_of(task)
    if link == REGRESSION:
        scale_targets(statistics, given, targets)
    for event in range(len(out)):
        target, weight, tick = targets.values[event], targets.weights[event], state.table.clock[0]
        mean, deviation = targets.means[event], targets.deviations[event]
        label = int(target) if link != REGRESSION and np.isfinite(target) else 0
        known = targets.outputs[event] if link == MULTICLASS else 1
        outputs = max(known, label + 1) if link == MULTICLASS else 1  # more, at the first event of a class
        least = _least_margin(targets.floors[event], mean, deviation)
        size = _features(state, task, events, event, False, row)
        lane_margins(state, task, NEXT, horizon != NEXT, size, outputs, row)
        _answer(state, link, NEXT, horizon, known, least, row)
        write_answer(link, row.responses, known, mean, deviation, out[event])
        out[event, 0] = max(out[event, 0], targets.floors[event])
        if not np.isfinite(target):
            continue
        if outputs > known:
            lane_margins(state, task, NEXT, False, size, outputs, row)
            _answer(state, link, NEXT, NEXT, outputs, least, row)
        far_target, pace = target, _pace(state, link)
        _take_snapshots(state, events, targets, event)
        far_least = _least_margin(targets.floors[event], state.far_scaling[-1, 0], state.far_scaling[-1, 1])
        if link == REGRESSION:
            far_target = standardised(target, state.far_scaling[-1, 0], state.far_scaling[-1, 1])
            target = standardised(target, mean, deviation)
        _fit_blend(state, link, NEXT, outputs, target, weight, pace, row)
        _lane_errors(task, outputs, target, weight, row)
        share = _fitted_share(state, link, label)
        if uniform(0, tick) < share:
            variance = blend.error_variance(state.blends[NEXT])
            changes.note_fresh(state.changes, changes.loss(link, row.responses, target, variance), weight / share)
            near = Row(row.slots, row.values, far.lanes, row.margins, row.responses, row.z)
            lane_margins(state, task, NEAR, True, size, outputs, near)
            _answer(state, link, NEAR, NEAR, outputs, least, near)
            _fit_blend(state, link, NEAR, outputs, target, weight / share, pace, near)
            lane_margins(state, task, FAR, True, _features(state, task, events, event, True, far), outputs, far)
            _answer(state, link, FAR, FAR, outputs, far_least, far)
            variance = changes.in_far_units(variance, deviation, state.far_scaling[-1, 1])
            changes.note_far(state.changes, changes.loss(link, far.responses, far_target, variance), weight / share)
            _fit_blend(state, link, FAR, outputs, far_target, weight / share, pace, far)
        state.table.clock[0] = state.ticks[NEXT] = tick + 1
        longest = load(_AVERAGED_EVENTS, 0) + NEAR_EVENTS * (1 / pace - 1)
        store(state.averaging, NEXT, 1 / minimum(longest, 1 + _AVERAGED_SHARES[link] * tick))
        state.masses[label] += weight
        state.base_margins[NEXT, label] = np.log(np.float32(state.masses[label] + 1))
        state.class_counts[label] += 1
        for field, value in enumerate(events.numbers.raw[event]):
            state.other_values[field] += abs(value * (value - 1)) > 0
        descend(state, task, size, outputs, row)


@kernel
def _blended_weights(state: State, task: Task, horizon: int, slots: Array, output: int, out: Array) -> None:
    group, first = output // len(task.group), output % len(task.group) * LANES
    for index in range(len(slots)):
        weights = current_weights(state, task, place(task.shape, slots[index], group), horizon != NEXT)
        for lane in range(LANES):
            out[index] += weights[first + lane] * state.blends[horizon, blend.WEIGHTS, lane]


@kernel
def _find_flags(state: State, task: Task, out: Array) -> None:
    for field in range(len(out)):
        out[field] = _is_flag(state, task, field)


class Adaptive(LinearModel):
    _state: State
    _classes_a_row = CLASSES_A_ROW

    def __init__(self, settings: LinearSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        equal, slowest, counts = [1 / LANES] * LANES + [0.0], [1.0] + [0.0] * LANES, self._small["class_counts"]
        group = (0,) * (CLASSES_A_ROW if self._link == MULTICLASS else 1)
        self._task = Task(self._link == BINARY, group, self._shape, layout.scaling == "standard")
        self._state = State(
            Table.zeros(self._shape.table_size, VECTORS * len(group) * LANES, np.float32),
            np.array([blend.new_blend(prior) for prior in (equal, equal, slowest)]),
            np.zeros(len(HORIZONS), np.int64),
            np.zeros((len(HORIZONS), LANES), np.float32),
            np.zeros((len(HORIZONS), len(counts))),
            np.zeros(len(counts)),
            np.zeros((len(layout.numbers) + 1, 2)),
            np.zeros(len(layout.numbers), np.int64),
            changes.new_detector(),
            counts,
        )

    def _answer(self, events: Encoded, targets: Targets, horizon: Horizon) -> Array:
        run, *arguments = self.kernel_call(events, targets, horizon)
        run(*arguments)
        return arguments[-1]

    def kernel_call(self, events: Encoded, targets: Targets, horizon: Horizon) -> tuple[Any, ...]:
        """Return the one kernel that answers and learns, and then its arguments, of which the last takes the rows."""
        out = self._blank_answers(targets)
        scaled = self._scaler.statistics, targets.values, ScaledTargets.of(targets, self._link)
        return _run, self._state, self._task, events, *scaled, HORIZONS[horizon], *Row.pair(events, out.shape[1]), out

    def _weights(self, slots: Array, output: int, horizon: Horizon) -> Array:
        weights = np.zeros(len(slots))
        _blended_weights(self._state, self._task, HORIZONS[horizon], slots, output, weights)
        return weights

    def _merge_solver(self, merge: Merge, rows: Rows) -> None:
        """Of two snapshots, the one that had seen more events stays."""
        state = self._state
        ticks, averaging, bases, far_scaling = (
            merge.arrays(name)[1] for name in ("ticks", "averaging", "base_margins", "far_scaling")
        )
        merge.add("masses", "other_values")
        merge.average("blends")
        merge.take("changes")
        if ticks[FAR] > state.ticks[FAR]:
            state.far_scaling[:] = far_scaling
        later = ticks > state.ticks
        state.averaging[later], state.base_margins[later] = averaging[later], bases[later]
        state.ticks[later] = ticks[later] + rows.other_events
        state.ticks[NEXT], state.base_margins[NEXT] = state.table.clock[0], np.log(state.masses + 1)

    def _inherit_numbers(self, old: Any, numbers: Pairs) -> set[str]:
        self._state.far_scaling[np.r_[numbers[0], -1]] = old._state.far_scaling[np.r_[numbers[1], -1]]
        self._state.other_values[numbers[0]] = old._state.other_values[numbers[1]]
        return {"far_scaling", "other_values"}

    def _mark_unseen(self, output: int) -> None:
        self._table.set_cells(self._shape.intercept_row(output // CLASSES_A_ROW), weight_columns(output), UNSEEN_MARGIN)

    def _flags(self) -> Array:
        flags = np.empty(len(self._layout.numbers), np.bool_)
        _find_flags(self._state, self._task, flags)
        return flags

    def _base_margins(self) -> Array | float:
        logs = self._state.base_margins[NEXT] * self._state.blends[FAR, blend.WEIGHTS, LANES]
        return logs if self._link == MULTICLASS else logs[-1] - logs[0]

    def describe(self, legend: Legend) -> dict[str, Any]:
        blends = {
            name: self._state.blends[index, blend.WEIGHTS, : blend.INPUTS].tolist() for name, index in HORIZONS.items()
        }
        return super().describe(legend) | {"blends": blends}
