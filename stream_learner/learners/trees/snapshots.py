"""Older versions of the model, on which the `near` and `far` calibrations are fitted.

`far` is renewed when the detector of changes says so.
`near` is renewed at the start of each stretch that is audited.
"""

from stream_learner.core.jit import Array, inline
from stream_learner.core.state import Table
from stream_learner.learners.base import NEAR_EVENTS
from stream_learner.learners.common import changes
from stream_learner.learners.trees import storage as at
from stream_learner.learners.trees.shared import Shared
from stream_learner.learners.trees.storage import VERSIONS, Grove, Plan

_FIRST_SNAPSHOT = 8  # events


@inline
def is_audited(clock: int, has_rare_class: bool) -> bool:
    """Whether the event after this many is: one stretch in four, unless events of some class are still few."""
    return has_rare_class or clock < 3 * NEAR_EVENTS or clock // NEAR_EVENTS % 4 == 0


@inline
def far_is_due(detector: Array, clock: int, taken_at: int) -> bool:
    return clock >= _FIRST_SNAPSHOT and changes.snapshot_is_due(detector, clock, taken_at)


@inline
def _update(table: Table, source: int, target: int, count: int, since: int, tick: int) -> None:
    for row in range(count):
        if table.stamps[source + row] > since:
            at.copy(table, source + row, target + row, tick)


@inline
def take(shared: Shared, grove: Grove, plan: Plan, version: int, since: int, tick: int) -> None:
    """Copy the rows that changed after `since`, and all of a tree that has taken over since then."""
    for table in (shared.table, shared.dense):
        size = len(table.rows) // VERSIONS
        _update(table, size * 0, version * size, size, since, tick)
    for member in range(plan.members):
        tree, copy = (
            at.plot_of(grove, plan, at.serving(grove, member)),
            at.plot_of(grove, plan, at.copied(plan, version, member)),
        )
        unchanged_at = since if grove.serves_since[member] <= since else 0
        _update(grove.nodes, tree.first_leaf, copy.first_leaf, tree.leaves, unchanged_at, tick)
        _update(grove.models, tree.first_row, copy.first_row, tree.leaves * tree.outputs, unchanged_at, tick)
        grove.shapes[copy.number, at.LEAVES], grove.shapes[copy.number, at.OUTPUTS] = tree.leaves, tree.outputs
