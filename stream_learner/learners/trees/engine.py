"""The one kernel that Python calls: the shared linear model, then the trees, then a calibration.

A calibration is right only for trees as fresh as those it was fitted on. So `near` and `far` are fitted in audits, on
what snapshots of the model say about a sample of later events, and are then applied to the current model.
"""

from typing import NamedTuple, Self, cast

import numpy as np

from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.state import Table
from stream_learner.features.encoded import Encoded
from stream_learner.learners.base import NEAR_EVENTS
from stream_learner.learners.common import changes
from stream_learner.learners.common import stacking as blend
from stream_learner.learners.common.links import write_answer
from stream_learner.learners.trees import calibration, importance, members, shared, snapshots, units
from stream_learner.learners.trees.calibration import Calibration
from stream_learner.learners.trees.inputs import Aims, Inputs, Source, copy_fields, copy_target
from stream_learner.learners.trees.members import OPINIONS, SHARED, Room
from stream_learner.learners.trees.shared import Shared
from stream_learner.learners.trees.storage import FAR, NEAR, NOW, Grove, Growth, Pass, Plan
from stream_learner.tasks.base import REGRESSION

_NOW = cast(int, np.int64(NOW))  # a plain one would get its own compiled copy of each helper
_AUDIT_ALL_UNTIL, _AUDITED_SHARE = 300, 1 / 10
_ERROR_VARIANCE = 0.1  # of a standardised target; the detector of changes measures errors against this


class Model(NamedTuple):
    shared: Shared
    grove: Grove
    growth: Growth
    calibration: Calibration
    importance: Table  # all tables have this one's clock
    # [versions, (means, deviations), the numbers and last the target], at the snapshot; of NOW, see `units`
    scales: Array
    taken_at: Array  # [versions]


class Work(NamedTuple):
    inputs: Inputs
    aims: Aims
    opinions: Array  # [OPINIONS, events, outputs]
    responses: Array  # [events, outputs]
    terms: Array  # [outputs, the calibration's]
    room: Room

    @classmethod
    def of(cls, events: Encoded, outputs: int, draws: Array) -> Self:
        size, numbers = events.numbers.raw.shape
        planes = np.empty((OPINIONS, size, outputs)), np.empty((size, outputs)), np.zeros((outputs, blend.WIDTH))
        return cls(Inputs.room(events), Aims.room(size), *planes, Room.of(outputs, numbers, draws))


@kernel
def _opine(model: Model, plan: Plan, work: Work, over: Pass) -> None:
    for plane in range(OPINIONS):
        for event in range(over.first, over.end):
            for output in range(work.aims.outputs[event]):
                work.opinions[plane, event, output] = 0.0
    pace = work.room.pace[0] = model.calibration.pace[0]
    if plan.is_linear:
        shared.run(model.shared, plan.link, work.inputs, work.aims, over, pace, work.opinions[SHARED], work.room.errors)
    members.run(model.grove, model.growth, plan, work.inputs, work.aims, over, work.opinions, work.room)


@inline
def _far_is_due(model: Model, clock: int) -> bool:
    return snapshots.far_is_due(model.calibration.changes, clock, model.taken_at[FAR])


@inline
def _read_part(model: Model, plan: Plan, source: Source, work: Work, first: int) -> int:
    """Copy events up to the next at which a snapshot or new units may be due, and return the end."""
    targets, clock, held = source.targets, model.importance.clock[0], model.scales[NOW, :, -1]
    for event in range(first, len(targets.values)):
        copy_fields(source, event, source.means[event], source.deviations[event], work.inputs, event)
        mean, deviation = units.of_event(held, targets, event) if plan.link == REGRESSION else (0.0, 1.0)
        is_learned = copy_target(targets, plan.link, event, mean, deviation, work.aims, event)
        work.aims.ticks[event] = clock = clock + is_learned
        if is_learned and (clock % NEAR_EVENTS == 0 or _far_is_due(model, clock)):
            return event + 1
        if is_learned and plan.link == REGRESSION and units.have_moved(held, targets, event):
            return event + 1
    return len(targets.values)


@inline
def _write_answers(model: Model, link: int, source: Source, work: Work, part: Pass, out: Array) -> None:
    targets, held = source.targets, model.scales[NOW, :, -1]
    for event in range(part.first, part.end):
        mean, deviation = units.of_event(held, targets, event) if link == REGRESSION else (0.0, 1.0)
        write_answer(link, work.responses[event], work.aims.known[event], mean, deviation, out[event])
        out[event, 0] = max(out[event, 0], targets.floors[event])


@inline
def _audit_weight(model: Model, link: int, aims: Aims, event: int) -> float:
    """A learned event's weight in the audits, which is 0 for most."""
    tick = aims.ticks[event]
    share = max(_AUDIT_ALL_UNTIL / tick, _AUDITED_SHARE)
    return float(aims.weights[event] * calibration.sampled(model.calibration, link, aims.targets[event], share, tick))


@inline
def _read_sample(model: Model, plan: Plan, source: Source, work: Work, part: Pass, clock: int) -> int:
    """Copy the audited events of a part to its start, in the scale of `part.version`, and return their end."""
    targets, aims, scale, row = source.targets, work.aims, model.scales[part.version], part.first
    for event in range(part.first, part.end):
        if copy_target(targets, plan.link, event, scale[0, -1], scale[1, -1], aims, row):
            aims.ticks[row] = clock = clock + 1
            aims.weights[row] = _audit_weight(model, plan.link, aims, row)
            is_too_large = plan.link == REGRESSION and units.are_outgrown(scale[:, -1], targets, event)
            if aims.weights[row] > 0 and not is_too_large:
                copy_fields(source, event, scale[0], scale[1], work.inputs, row)
                row += 1
    return row


@inline
def _note_current_losses(model: Model, link: int, work: Work, part: Pass) -> None:
    aims = work.aims
    for event in range(part.first, part.end):
        if not np.isnan(aims.targets[event]) and aims.outputs[event] == aims.known[event]:
            weight = _audit_weight(model, link, aims, event)
            if weight > 0:
                loss = changes.loss(link, work.responses[event], aims.targets[event], _ERROR_VARIANCE)
                changes.note_fresh(model.calibration.changes, loss, weight)


@inline
def _note_far_losses(model: Model, link: int, work: Work, sample: Pass) -> None:
    aims, deviations = work.aims, model.scales[:, 1, -1]
    variance = changes.in_far_units(_ERROR_VARIANCE, deviations[NOW], deviations[FAR])
    for event in range(sample.first, sample.end):
        if aims.outputs[event] == aims.known[event]:
            loss = changes.loss(link, work.responses[event], aims.targets[event], variance)
            changes.note_far(model.calibration.changes, loss, aims.weights[event])


@inline
def _subtract_from_answer(plan: Plan, work: Work, event: int, share: float) -> None:
    """The responses become the uncalibrated answer, less a share of what they were."""
    for output in range(work.aims.outputs[event]):
        answer = calibration.unblended(plan, work.opinions, event, output)
        work.responses[event, output] = answer - share * work.responses[event, output] if share else answer


@inline
def _hide_fields(model: Model, plan: Plan, work: Work, sample: Pass) -> None:
    for event in range(sample.first, sample.end):
        _subtract_from_answer(plan, work, event, 0.0)
        importance.hide(
            work.inputs, event, importance.field_to_hide(work.aims.ticks[event], plan.fields), model.scales[NEAR, 0]
        )


@inline
def _note_importance(model: Model, plan: Plan, work: Work, sample: Pass) -> None:
    for event in range(sample.first, sample.end):
        _subtract_from_answer(plan, work, event, 1.0)
        tick = work.aims.ticks[event]
        field = importance.field_to_hide(tick, plan.fields)
        importance.note(model.importance, field, work.responses[event], work.aims.outputs[event], tick)


@inline
def _renew_units(model: Model, plan: Plan, source: Source, event: int) -> None:
    held, mean, deviation = model.scales[NOW, :, -1], source.targets.means[event], source.targets.deviations[event]
    if units.have_moved(held, source.targets, event):
        if held[1] > 0 and deviation > 0:
            factor, shift = held[1] / deviation, (held[0] - mean) / deviation
            units.convert(model.shared, model.grove, model.growth, plan, factor, shift, model.importance.clock[0])
            model.calibration.recent[0] *= factor
        held[0], held[1] = mean, deviation


@inline
def _take_snapshots(model: Model, plan: Plan, source: Source, event: int) -> None:
    clock = model.importance.clock[0]
    is_far_due = _far_is_due(model, clock)
    if clock % NEAR_EVENTS == 0:
        fits = model.calibration.fits
        is_far_due |= changes.review_blend(model.calibration.changes, clock, fits[FAR], fits[NEAR])
    is_near_due = snapshots.is_audited(clock, model.calibration.pace[0] < 1) and (
        clock % NEAR_EVENTS == 0 or (is_far_due and clock < NEAR_EVENTS)
    )
    for version in range(NEAR if is_near_due else FAR, FAR + is_far_due):
        calibration.find_rare_class(model.calibration, plan.link, clock)
        snapshots.take(model.shared, model.grove, plan, version, model.taken_at[version], clock)
        scale, model.taken_at[version] = model.scales[version], clock
        for field in range(source.raw.shape[1]):
            scale[0, field], scale[1, field] = source.means[event, field], source.deviations[event, field]
        scale[0, -1], scale[1, -1] = model.scales[NOW, 0, -1], model.scales[NOW, 1, -1]


@kernel
def run(model: Model, plan: Plan, source: Source, horizon: int, work: Work, out: Array) -> None:
    """Answer each event, and then learn it if it has a target."""
    first = len(out) * 0
    while first < len(out):
        clock, end = model.importance.clock[0], _read_part(model, plan, source, work, first)
        clock_after, part = work.aims.ticks[end - 1], Pass(_NOW, first, end)
        _opine(model, plan, work, part)
        calibration.run(model.calibration, plan, horizon, work.opinions, work.aims, part, work.terms, work.responses)
        _write_answers(model, plan.link, source, work, part, out)
        if clock_after != clock:
            has_learned_last = not np.isnan(work.aims.targets[end - 1])  # audits overwrite it
            is_audited = snapshots.is_audited(clock, model.calibration.pace[0] < 1)
            if is_audited:
                _note_current_losses(model, plan.link, work, part)
            for version in range(FAR if is_audited else NOW, NOW, -1):
                sample = Pass(version, first, _read_sample(model, plan, source, work, Pass(version, first, end), clock))
                _opine(model, plan, work, sample)
                calibration.run(
                    model.calibration, plan, version, work.opinions, work.aims, sample, work.terms, work.responses
                )
                if version == FAR:
                    _note_far_losses(model, plan.link, work, sample)
                if version == NEAR and clock // NEAR_EVENTS % 8 == 0:  # importance needs fewer events
                    _hide_fields(model, plan, work, sample)
                    _opine(model, plan, work, sample)
                    _note_importance(model, plan, work, sample)
            model.importance.clock[0] = clock_after
            if has_learned_last:
                _renew_units(model, plan, source, end - 1)
                _take_snapshots(model, plan, source, end - 1)
        first = end
