"""Snapshots: older versions of the model, on whose answers the `near` and `far` stackers are fitted.

`far` is renewed when the change detector says so, and `near` at the start of each stretch of events that is audited.
"""

from stream_learner.core.jit import inline
from stream_learner.core.state import Table
from stream_learner.learners.base import NEAR_EVENTS
from stream_learner.learners.common import horizons
from stream_learner.learners.common.horizons import FAR, NEAR
from stream_learner.learners.trees.ensemble import stacker
from stream_learner.learners.trees.ensemble.state import DEVIATION, MEAN, TARGET, TreeState
from stream_learner.learners.trees.ensemble.workspace import TreeBatch
from stream_learner.learners.trees.hoeffding import columns, storage
from stream_learner.learners.trees.hoeffding.storage import CURRENT, VERSIONS, Forest, TreeParameters


@inline
def is_audited(stackers: stacker.TreeStackers, tick: int) -> bool:
    """Say whether the stretch after this tick is audited. Where a class is rare, every stretch is."""
    return bool(stackers.step_scale[0] < 1 or horizons.is_audited(tick, 3 * NEAR_EVENTS, NEAR_EVENTS))


@inline
def _copy_changed(table: Table, source: int, target: int, count: int, since: int, tick: int) -> None:
    for row in range(count):
        if table.stamps[source + row] > since:
            storage.copy_row(table, source + row, target + row, tick)


@inline
def _copy_trees(forest: Forest, params: TreeParameters, version: int, since: int, tick: int) -> None:
    """Copy the serving trees' rows that changed after `since`, and all of a tree that has taken over since then."""
    for member in range(params.members):
        tree = storage.tree_at(forest.shapes, params, storage.slice_number(forest, params, CURRENT, member))
        copy = storage.tree_at(forest.shapes, params, storage.slice_number(forest, params, version, member))
        equal_at = since if forest.serves_since[member] <= since else 0
        _copy_changed(forest.nodes, tree.first_leaf, copy.first_leaf, tree.leaves, equal_at, tick)
        _copy_changed(forest.models, tree.first_row, copy.first_row, tree.leaves * tree.outputs, equal_at, tick)
        shape = forest.shapes[copy.number]
        shape[columns.LEAVES], shape[columns.OUTPUTS] = tree.leaves, tree.outputs


@inline
def take_those_due(state: TreeState, params: TreeParameters, batch: TreeBatch, event: int) -> None:
    """Renew each snapshot that is due after this event, and keep the event's scale with it."""
    tick, stackers, scales = state.clock[0], state.stackers, state.scales
    is_far_due = horizons.review(state.detector, stackers.fits, tick, state.taken_at[FAR])
    is_near_due = is_audited(stackers, tick) and (tick % NEAR_EVENTS == 0 or (is_far_due and tick < NEAR_EVENTS))
    for version, is_due in ((NEAR, is_near_due), (FAR, is_far_due)):
        if not is_due:
            continue
        stacker.adapt_to_rare_class(stackers, params.link, tick)
        since, state.taken_at[version] = state.taken_at[version], tick
        for table in state.linear:
            size = len(table.rows) // VERSIONS
            _copy_changed(table, CURRENT * size, version * size, size, since, tick)
        _copy_trees(state.forest, params, version, since, tick)
        for field in range(batch.raw.shape[1]):
            scales[version, MEAN, field] = batch.means[event, field]
            scales[version, DEVIATION, field] = batch.deviations[event, field]
        for moment in (MEAN, DEVIATION):
            scales[version, moment, TARGET] = scales[CURRENT, moment, TARGET]
