"""The default model, a linear one that needs no learning rate: four rates run side by side, and a stacker weighs them.

`experts.py` has the four models. The stacker is a small linear model of their margins and of the base rate's, and
there is one for each horizon, as `common/horizons.py` explains. Start reading at `_run`, which is the whole algorithm.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from stream_learner.core.axes import Concat
from stream_learner.core.hashing import uniform
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.merge import ChangedRows, Merge
from stream_learner.core.simd import ONE_SET, WIDE, extended, load, maximum, minimum, store, total, zeros
from stream_learner.features.bins import UNSET_FLAG, SparseRow, row_buffers, sparse_row, table_row
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.features.scaling import z_score
from stream_learner.learners.base import NEAR_EVENTS, DescribeContext, Horizon
from stream_learner.learners.common import changes, horizons, stacking
from stream_learner.learners.common.horizons import FAR, HORIZONS, NEAR, NEXT
from stream_learner.learners.common.links import standardised, write_answer
from stream_learner.learners.common.rarity import RARE_SHARE, rarity_factor
from stream_learner.learners.common.target_scaling import (
    EventTarget,
    ScaledTargets,
    TargetStatistics,
    read_target,
    scale_targets,
)
from stream_learner.learners.inheritance import UNSEEN_MARGIN
from stream_learner.learners.linear import experts
from stream_learner.learners.linear.experts import CLASSES_A_GROUP, EXPERTS, AdaptiveModel, link_of
from stream_learner.learners.linear.model import LinearModel, LinearSettings
from stream_learner.tasks.base import BINARY, MULTICLASS, REGRESSION
from stream_learner.tasks.labels import Targets

_MARGIN_LIMITS = (10.0, 15.0, 100.0)  # by link: an expert's margin is clipped here before the stacker sees it
_FLAG_TOLERANCE = 0.01
_FORGETTING = (1e-4, 8e-4, 0.0)  # of a stacker at each event, by horizon; `far` forgets at its reviews
_AVERAGED_SHARES = (1 / 4, 1 / 4, 1 / 16)  # by link, since a class tells less than a number: of the stream so far
_AVERAGED_EVENTS = np.array([5000, 1, 10, 300], np.float32)  # at most, by expert; more for a rare class
_AUDIT_ALL_UNTIL, _AUDITED_SHARE = 2000, 0.25


class _Workspace(NamedTuple):
    """The arrays in which one event is answered."""

    z: Array  # its scaled numbers
    slots: Array  # with `values`, the buffers of its sparse row
    values: Array
    margins: Array  # [outputs and some padding, experts]; later, the experts' errors
    inputs: Array  # [outputs, WIDE]: the stacker's
    responses: Array  # [outputs]

    @classmethod
    def of(cls, events: Encoded, outputs: int) -> Self:
        z, margins = np.empty(events.numbers.z.shape[1]), np.empty((outputs + CLASSES_A_GROUP, EXPERTS), np.float32)
        return cls(z, *row_buffers(events), margins, inputs=np.empty((outputs, WIDE)), responses=np.empty(outputs))


@kernel
def _run(
    model: AdaptiveModel,
    events: Encoded,
    statistics: TargetStatistics,
    raw_targets: Array,
    targets: ScaledTargets,
    horizon: int,
    work: _Workspace,
    audit_work: _Workspace,
    out: Array,
) -> None:
    """Answer each event, and then learn it if it has a target."""
    link = link_of(model)
    if link == REGRESSION:  # done here so that a single event takes one call
        scale_targets(statistics, raw_targets, targets)
    for event in range(len(out)):
        # Answer with the current experts, weighed by the stacker of the horizon that was asked for.
        mean, deviation, floor = targets.means[event], targets.deviations[event], targets.floors[event]
        outputs = targets.outputs[event] if link == MULTICLASS else 1  # a constant 1 compiles the loops away
        row, least = _features(model, events, event, NEXT, work), _least_margin(floor, mean, deviation)
        _predict(model, row, outputs, least, work, snapshot=NEXT, stacker=horizon)
        write_answer(link, work.responses, outputs, mean, deviation, out[event])
        out[event, 0] = max(out[event, 0], floor)
        if not np.isfinite(targets.values[event]):
            continue

        # Fit the `next` stacker on that answer.
        target = read_target(link, targets, event)
        if target.outputs > outputs:  # the first event of its class, which the answer left out
            _predict(model, row, target.outputs, least, work, snapshot=NEXT, stacker=NEXT)
        _take_due_snapshots(model, events, targets, event)
        _fit_stacker(model, NEXT, target, work)

        # Audit a sample of events: fit the `near` and `far` stackers on what their snapshots answer.
        chance = _audit_chance(model, target)
        if uniform(0, model.table.clock[0]) < chance:
            sampled = EventTarget(target.value, target.weight / chance, target.outputs)
            _predict(model, row, target.outputs, least, audit_work, snapshot=NEAR, stacker=NEAR)
            _fit_stacker(model, NEAR, sampled, audit_work)
            _audit_far(model, events, targets, event, sampled, work.responses, audit_work)

        # Count the event, and let each expert descend its own loss.
        _advance_clock(model)
        _count_event(model, target, events.numbers.raw[event])
        experts.to_errors(model, target, work.margins)
        experts.descend(model, row, target.outputs, work.margins)


@inline
def _least_margin(floor: float, mean: float, deviation: float) -> float:
    """Return the margin at which a regression's answer is its floor."""
    return (floor - mean) / deviation if deviation > 0 else -np.inf


@inline
def _is_flag(model: AdaptiveModel, field: int) -> bool:
    """Say whether a number is nearly always 0 or 1. It then gives no feature at 0, so one-hot columns cost little."""
    return model.shape.bins and model.non_flag_counts[field] <= _FLAG_TOLERANCE * model.table.clock[0]


@inline
def _features(model: AdaptiveModel, events: Encoded, event: int, snapshot: int, work: _Workspace) -> SparseRow:
    """Return an event's sparse row. For the `far` snapshot, its numbers are scaled as they would have been then."""
    for field in range(len(work.z)):
        value, z = events.numbers.raw[event, field], events.numbers.z[event, field]
        if snapshot == FAR and model.shape.is_standardised and not np.isnan(z):
            z = z_score(value, model.far_scale[field, 0], model.far_scale[field, 1])
        work.z[field] = UNSET_FLAG if value == 0 and _is_flag(model, field) else z
    return sparse_row(model.shape, events.hashed, event, work.z, work.slots, work.values)


@inline
def _predict(
    model: AdaptiveModel, row: SparseRow, outputs: int, least: float, work: _Workspace, snapshot: int, stacker: int
) -> None:
    """Write the experts' margins as of a `snapshot`, and a `stacker`'s responses to them. Each is given as a horizon.

    Only the `next` stacker takes the latest weights; the others take their averages. No margin is below `least`.
    """
    experts.write_margins(model, row, snapshot, stacker != NEXT, outputs, work.margins)
    link, bases, highest = link_of(model), model.base_margins[snapshot], zeros(np.float32, ONE_SET)
    if link == MULTICLASS:  # only the differences between classes count, so each expert's highest margin becomes 0
        highest = highest - np.inf
        for output in range(outputs):
            highest = maximum(highest, load(work.margins, output))
    limit = _MARGIN_LIMITS[link]
    for output in range(np.uint64(outputs)):
        margins = maximum(load(work.margins, output), least) - highest
        store(work.margins, output, margins)
        base = bases[output] if link == MULTICLASS else bases[1] - bases[0] if link == BINARY else 0.0
        store(work.inputs, output, extended(minimum(maximum(margins, -limit), limit), base))
    stacking.predict(model.stackers[stacker], link, work.inputs, outputs, work.responses)


@inline
def _take_due_snapshots(model: AdaptiveModel, events: Encoded, targets: ScaledTargets, event: int) -> None:
    """Take the `near` snapshot at regular ticks, and the `far` one, with the scales, when the detector says so."""
    if model.ticks[NEXT] % NEAR_EVENTS == 0:
        experts.take_snapshot(model, NEAR)
    if horizons.review(model.detector, model.stackers, model.ticks[NEXT], model.ticks[FAR]):
        experts.take_snapshot(model, FAR)
        scale, numbers = model.far_scale, events.numbers
        for field in range(len(scale) - 1):
            scale[field, 0], scale[field, 1] = numbers.means[event, field], numbers.deviations[event, field]
        scale[-1, 0], scale[-1, 1] = targets.means[event], targets.deviations[event]


@inline
def _rarity(model: AdaptiveModel) -> float:
    return rarity_factor(model.class_weights[0], model.class_weights[1]) if link_of(model) == BINARY else 1.0


@inline
def _fit_stacker(model: AdaptiveModel, horizon: int, target: EventTarget, work: _Workspace) -> None:
    """Fit a horizon's stacker on the responses that `_predict` has just written with it."""
    link, stacker, decay = link_of(model), model.stackers[horizon], 1 - _rarity(model) * _FORGETTING[horizon]
    stacking.update(stacker, link, work.inputs, target.outputs, work.responses, target.value, target.weight, decay)
    stacking.solve(stacker, -np.inf if horizon == NEXT else horizons.LEAST_WEIGHT)
    if link == REGRESSION and horizon == FAR:
        # A snapshot lags behind a trend. A sum above 1 would make up for that, and make the current experts overshoot.
        weights = load(stacker[stacking.WEIGHTS], 0)
        store(stacker[stacking.WEIGHTS], 0, weights / max(total(weights), 1.0))


@inline
def _audit_chance(model: AdaptiveModel, target: EventTarget) -> float:
    """Return the chance that an event is audited, which is 1 early in the stream and for a rare class."""
    tick = model.table.clock[0]
    is_rare = link_of(model) == BINARY and model.class_counts[int(target.value)] < RARE_SHARE * tick
    return 1.0 if is_rare or tick < _AUDIT_ALL_UNTIL else _AUDITED_SHARE


@inline
def _audit_far(
    model: AdaptiveModel,
    events: Encoded,
    targets: ScaledTargets,
    event: int,
    target: EventTarget,
    fresh_responses: Array,
    work: _Workspace,
) -> None:
    """Answer with the `far` snapshot in its own scale, give the detector its loss and the current one, and fit."""
    link, mean, deviation = link_of(model), model.far_scale[-1, 0], model.far_scale[-1, 1]
    variance = stacking.error_variance(model.stackers[NEXT])
    changes.add_fresh_loss(model.detector, changes.loss(link, fresh_responses, target.value, variance), target.weight)
    if link == REGRESSION:
        target = EventTarget(standardised(targets.values[event], mean, deviation), target.weight, target.outputs)
        variance = changes.in_far_units(variance, targets.deviations[event], deviation)
    row, least = _features(model, events, event, FAR, work), _least_margin(targets.floors[event], mean, deviation)
    _predict(model, row, target.outputs, least, work, snapshot=FAR, stacker=FAR)
    changes.add_far_loss(model.detector, changes.loss(link, work.responses, target.value, variance), target.weight)
    _fit_stacker(model, FAR, target, work)


@inline
def _advance_clock(model: AdaptiveModel) -> None:
    """Move on by one tick. The memory of the weights' averages grows with the stream, up to each expert's limit."""
    tick, longest = model.table.clock[0], load(_AVERAGED_EVENTS, 0) + NEAR_EVENTS * (1 / _rarity(model) - 1)
    model.table.clock[0] = model.ticks[NEXT] = tick + 1
    store(model.averaging, NEXT, 1 / minimum(longest, 1 + _AVERAGED_SHARES[link_of(model)] * tick))


@inline
def _count_event(model: AdaptiveModel, target: EventTarget, numbers: Array) -> None:
    """Update the base rates, and the counts that tell which numbers are flags."""
    label = 0 if link_of(model) == REGRESSION else int(target.value)
    model.class_counts[label] += 1
    model.class_weights[label] += target.weight
    model.base_margins[NEXT, label] = np.log(np.float32(model.class_weights[label] + 1))
    for field, value in enumerate(numbers):
        model.non_flag_counts[field] += abs(value * (value - 1)) > 0


@kernel
def _stacked_weights(model: AdaptiveModel, horizon: int, slots: Array, output: int, out: Array) -> None:
    group, first = output // len(model.group), output % len(model.group) * EXPERTS
    for index in range(len(slots)):
        weights = experts.weights_at(model, table_row(model.shape, slots[index], group), NEXT, horizon != NEXT)
        for expert in range(EXPERTS):
            out[index] += weights[first + expert] * model.stackers[horizon, stacking.WEIGHTS, expert]


@kernel
def _find_flags(model: AdaptiveModel, out: Array) -> None:
    for field in range(len(out)):
        out[field] = _is_flag(model, field)


class Adaptive(LinearModel):
    """The default solver of the linear kinds, which stacks four learning rates."""

    def __init__(self, settings: LinearSettings, layout: Layout) -> None:
        group = ONE_SET * (CLASSES_A_GROUP if layout.link == MULTICLASS else 1)
        super().__init__(settings, layout, experts.VECTORS * len(group) * EXPERTS, np.float32, len(group))
        state, classes = self.state, len(self._class_counts)
        equal, slowest = [1 / EXPERTS] * EXPERTS + [0.0], [1.0] + [0.0] * EXPERTS
        state["blends"], state["changes"] = stacking.new_stackers([equal, equal, slowest]), changes.new_detector()
        self._model = AdaptiveModel(
            table=self._table,
            stackers=state["blends"],
            ticks=state.zeros("ticks", len(HORIZONS), dtype=np.int64),
            averaging=state.zeros("averaging", len(HORIZONS), EXPERTS, dtype=np.float32),
            base_margins=state.zeros("base_margins", len(HORIZONS), classes),
            class_weights=state.zeros("masses", classes),
            class_counts=self._class_counts,
            far_scale=state.zeros("far_scaling", Concat(layout.numbers, 1), 2),
            non_flag_counts=state.zeros("other_values", layout.numbers, dtype=np.int64),
            detector=state["changes"],
            shape=self._shape,
            group=group,
            is_binary=layout.link == BINARY,
        )

    def _answer(self, events: Encoded, targets: Targets, horizon: Horizon) -> Array:
        run, *arguments = self.kernel_call(events, targets, horizon)
        run(*arguments)
        return arguments[-1]

    def kernel_call(self, events: Encoded, targets: Targets, horizon: Horizon) -> tuple[Any, ...]:
        """Return the one kernel that answers and learns, and then its arguments, of which the last takes the rows."""
        out = self.blank_answers(targets)
        scaling = self._scaler.statistics, targets.values, ScaledTargets.of(targets, self.layout.link)
        work, audit_work = _Workspace.of(events, out.shape[1]), _Workspace.of(events, out.shape[1])
        return _run, self._model, events, *scaling, HORIZONS[horizon], work, audit_work, out

    def _weights(self, slots: Array, output: int, horizon: Horizon) -> Array:
        weights = np.zeros(len(slots))
        _stacked_weights(self._model, HORIZONS[horizon], slots, output, weights)
        return weights

    def _merge_solver(self, merge: Merge, rows: ChangedRows) -> None:
        """Merge the stackers and the counts. Of two snapshots, the one that had seen more events stays."""
        model, own = self._model, {name: merge.arrays(name).own for name in ("ticks", "averaging", "base_margins")}
        merge.add("masses", "other_values")
        merge.average("blends")
        merge.take("changes")
        later = own["ticks"] > model.ticks
        if later[FAR]:
            model.far_scale[:] = merge.arrays("far_scaling").own
        model.averaging[later], model.base_margins[later] = own["averaging"][later], own["base_margins"][later]
        model.ticks[later] = own["ticks"][later] + rows.other_events
        model.ticks[NEXT], model.base_margins[NEXT] = model.table.clock[0], np.log(model.class_weights + 1)

    def _mark_unseen(self, output: int) -> None:
        row = self._shape.intercept_row(output // CLASSES_A_GROUP)
        self._table.set_cells(row, experts.weight_columns(output), UNSEEN_MARGIN)

    def _flags(self) -> Array:
        flags = np.empty(len(self.layout.numbers), np.bool_)
        _find_flags(self._model, flags)
        return flags

    def _base_margin(self, output: int) -> float:
        logs = self._model.base_margins[NEXT] * self._model.stackers[FAR, stacking.WEIGHTS, EXPERTS]
        return float(logs[output] if self.layout.link == MULTICLASS else logs[-1] - logs[0])

    def describe(self, context: DescribeContext) -> dict[str, Any]:
        weights = self._model.stackers[:, stacking.WEIGHTS, : stacking.INPUTS].tolist()
        return super().describe(context) | {"blends": dict(zip(HORIZONS, weights, strict=True))}
