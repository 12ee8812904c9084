"""Audits: the snapshots answer a sample of the events that the model has just learned.

Their answers fit the `near` and `far` stackers, as `common/horizons.py` explains. They also feed the change detector
and the fields' importance.
"""

import numpy as np

from stream_learner.core.jit import inline, inline_early
from stream_learner.learners.base import NEAR_EVENTS
from stream_learner.learners.common import changes
from stream_learner.learners.common.horizons import FAR, NEAR
from stream_learner.learners.trees.ensemble import importance, members, stacker, units, workspace
from stream_learner.learners.trees.ensemble.state import DEVIATION, MEAN, TARGET, TreeState
from stream_learner.learners.trees.ensemble.workspace import EventRange, TreeBatch, TreeTargets, TreeWorkspace
from stream_learner.learners.trees.hoeffding.storage import CURRENT, TreeParameters
from stream_learner.tasks.base import REGRESSION

_SAMPLE_ALL_UNTIL, _SAMPLED_SHARE = 300, 1 / 10
_ERROR_VARIANCE = 0.1  # of a standardised target; the change detector measures errors against this
_IMPORTANCE_STRETCHES = 8  # importance needs fewer events, so it is measured in one stretch of so many


@inline
def _sample_weight(stackers: stacker.TreeStackers, link: int, targets: TreeTargets, event: int) -> float:
    """Return a learned event's weight in the sample, which is 0 for most."""
    tick = targets.ticks[event]
    share = max(_SAMPLE_ALL_UNTIL / tick, _SAMPLED_SHARE)
    return float(targets.weights[event] * stacker.sample_weight(stackers, link, targets.values[event], share, tick))


@inline
def _read_sample(state: TreeState, link: int, batch: TreeBatch, work: TreeWorkspace, part: EventRange) -> EventRange:
    """Copy the sampled events of a part to its start, in the scale of `part.version`, and return their range."""
    targets, scale, held = work.targets, state.scales[part.version], units.held_by(state.scales, part.version)
    row, tick = part.first, state.clock[0]
    for event in range(part.first, part.end):
        if workspace.copy_target(batch.targets, link, event, held, targets, row):
            targets.ticks[row] = tick = tick + 1
            targets.weights[row] = _sample_weight(state.stackers, link, targets, row)
            is_too_large = link == REGRESSION and units.are_outgrown(held, batch.targets, event)
            if targets.weights[row] > 0 and not is_too_large:
                workspace.copy_fields(batch, event, scale[MEAN], scale[DEVIATION], work.inputs, row)
                row += 1
    return EventRange(part.version, part.first, row)


@inline
def _add_fresh_losses(state: TreeState, link: int, work: TreeWorkspace, part: EventRange) -> None:
    targets = work.targets
    for event in range(part.first, part.end):
        if not np.isnan(targets.values[event]) and targets.outputs[event] == targets.known[event]:
            weight = _sample_weight(state.stackers, link, targets, event)
            if weight > 0:
                loss = changes.loss(link, work.responses[event], targets.values[event], _ERROR_VARIANCE)
                changes.add_fresh_loss(state.detector, loss, weight)


@inline
def _add_far_losses(state: TreeState, link: int, work: TreeWorkspace, sample: EventRange) -> None:
    targets, deviations = work.targets, state.scales[:, DEVIATION, TARGET]
    variance = changes.in_far_units(_ERROR_VARIANCE, deviations[CURRENT], deviations[FAR])
    for event in range(sample.first, sample.end):
        if targets.outputs[event] == targets.known[event]:
            loss = changes.loss(link, work.responses[event], targets.values[event], variance)
            changes.add_far_loss(state.detector, loss, targets.weights[event])


@inline_early
def run(state: TreeState, params: TreeParameters, batch: TreeBatch, work: TreeWorkspace, part: EventRange) -> None:
    """Audit a part that the current model has just run, before the clock moves. This overwrites it in `work`."""
    _add_fresh_losses(state, params.link, work, part)
    for version in (FAR, NEAR):
        sample = _read_sample(state, params.link, batch, work, EventRange(version, part.first, part.end))
        members.compute_margins(state, params, work, sample)
        stacker.run(state.stackers, params, version, work, sample)
        if version == FAR:
            _add_far_losses(state, params.link, work, sample)
        elif state.clock[0] // NEAR_EVENTS % _IMPORTANCE_STRETCHES == 0:
            importance.hide_fields(params, work, sample, state.scales[NEAR, MEAN])
            members.compute_margins(state, params, work, sample)
            importance.update(state.importance, params, work, sample)
