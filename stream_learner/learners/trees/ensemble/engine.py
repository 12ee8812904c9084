"""The one kernel that Python calls. It runs a batch through the shared linear model, the trees and a stacker.

Each of those takes many events in one go, which is faster than each event taking all three. So the batch is cut into
parts only where the model must stand still between two events: for a snapshot, or for new units of the target.
"""

import numpy as np

from stream_learner.core.jit import Array, inline, kernel, non_literal
from stream_learner.learners.base import NEAR_EVENTS
from stream_learner.learners.common import changes
from stream_learner.learners.common.horizons import FAR
from stream_learner.learners.common.links import write_answer
from stream_learner.learners.common.target_scaling import ScaledTargets
from stream_learner.learners.trees.ensemble import audits, members, snapshots, stacker, units, workspace
from stream_learner.learners.trees.ensemble.state import TreeState
from stream_learner.learners.trees.ensemble.workspace import EventRange, TreeBatch, TreeWorkspace
from stream_learner.learners.trees.hoeffding.storage import CURRENT, TreeParameters
from stream_learner.tasks.base import REGRESSION


@inline
def _read_part(state: TreeState, link: int, batch: TreeBatch, work: TreeWorkspace, first: int) -> int:
    """Copy events to the workspace, up to the next after which a snapshot or new units may be due. Return the end."""
    given, tick, held = batch.targets, state.clock[0], units.held_by(state.scales, CURRENT)
    for event in range(first, len(given.values)):
        workspace.copy_fields(batch, event, batch.means[event], batch.deviations[event], work.inputs, event)
        is_learned = workspace.copy_target(given, link, event, units.of_event(held, given, event), work.targets, event)
        work.targets.ticks[event] = tick = tick + is_learned
        if not is_learned:
            continue
        is_due = tick % NEAR_EVENTS == 0 or changes.snapshot_is_due(state.detector, tick, state.taken_at[FAR])
        if is_due or (link == REGRESSION and units.have_moved(held, given, event)):
            return event + 1
    return len(given.values)


@inline
def _write_answers(
    scales: Array, link: int, given: ScaledTargets, work: TreeWorkspace, part: EventRange, out: Array
) -> None:
    held = units.held_by(scales, CURRENT)
    for event in range(part.first, part.end):
        mean, deviation = units.of_event(held, given, event)
        write_answer(link, work.responses[event], work.targets.known[event], mean, deviation, out[event])
        out[event, 0] = max(out[event, 0], given.floors[event])


@kernel
def run(
    state: TreeState, params: TreeParameters, batch: TreeBatch, horizon: int, work: TreeWorkspace, out: Array
) -> None:
    """Answer each event, and then learn it if it has a target."""
    first = non_literal(0)
    while first < len(out):
        part = EventRange(CURRENT, first, _read_part(state, params.link, batch, work, first))
        members.compute_margins(state, params, work, part)
        stacker.run(state.stackers, params, horizon, work, part)
        _write_answers(state.scales, params.link, batch.targets, work, part, out)
        last = part.end - 1
        tick, has_learned_last = work.targets.ticks[last], not np.isnan(work.targets.values[last])
        if tick != state.clock[0]:
            if snapshots.is_audited(state.stackers, state.clock[0]):
                audits.run(state, params, batch, work, part)
            state.clock[0] = tick
        if has_learned_last:
            units.renew(state, params, batch.targets, last)
            snapshots.take_those_due(state, params, batch, last)
        first = part.end
