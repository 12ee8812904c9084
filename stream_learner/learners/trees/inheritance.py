"""What carrying trees over to another configuration takes, beyond copying each array along its axes."""

import numpy as np

from stream_learner.core.axes import Concat, Pairs, align
from stream_learner.core.state import DeclaredState, Table
from stream_learner.learners.inheritance import UNSEEN_MARGIN, LayoutChange
from stream_learner.learners.trees.ensemble.shared_linear import WEIGHT
from stream_learner.learners.trees.ensemble.state import TreeState
from stream_learner.learners.trees.hoeffding.columns import DEPTH, FIELD, SLOTS
from stream_learner.learners.trees.hoeffding.storage import VERSIONS, Forest, TreeParameters


def _paired_fields(change: LayoutChange) -> Pairs:
    new, old = (Concat(layout.numbers, layout.namespaces) for layout in (change.new, change.old))
    return align(new, old)


def is_possible(new: TreeParameters, old: TreeParameters, old_forest: Forest, change: LayoutChange) -> bool:
    """Say whether the old trees would answer as they did. They need all their fields and slots, and must fit."""
    leaves, outputs = old_forest.shapes.T
    can_hold_class_down = new.is_linear or not new.is_boosted  # by an intercept, or by the leaves' means
    return bool(
        all(getattr(new, name) == getattr(old, name) for name in ("members", "is_linear", "is_boosted", "share"))
        and len(_paired_fields(change).old) == old.fields
        and (change.new.slots >= change.old.slots or not change.has_tokens)
        and (can_hold_class_down or not change.added_classes)
        and leaves.max() <= new.slice_leaves
        and (leaves * outputs).max() <= new.slice_rows
        and old_forest.leaves.rows[:, DEPTH].max() <= new.max_depth
    )


def usable_state(state: DeclaredState, new: TreeParameters, old: TreeParameters, change: LayoutChange) -> DeclaredState:
    """Return the old state, but without its histograms if they name other fields or slots. Leaves start those over."""
    if change.has_same_features and new.candidates == old.candidates and change.new.slots == change.old.slots:
        return state
    unwritten = {name: state[name]._replace(stamps=np.zeros_like(state[name].stamps)) for name in ("tallies", "sums")}
    return state.replaced(**unwritten)


def adjust(state: TreeState, change: LayoutChange) -> None:
    """Fit the copied state to the new layout: renumber the splits, and keep each added class improbable."""
    _renumber_splits(state.forest.nodes, change)
    if added := change.added_classes:
        dense, base_rates = state.linear.dense, state.stackers.base_rates
        rows = np.arange(len(dense.rows)).reshape(VERSIONS, -1)
        dense.set_cells(rows[:, added.start : added.stop], WEIGHT, UNSEEN_MARGIN)
        # A stacker may weigh base rates negatively, so one that is lower than all others could favour the class.
        base_rates[:, added] = base_rates[:, : added.start].min(axis=1, keepdims=True)


def _renumber_splits(nodes: Table, change: LayoutChange) -> None:
    """Give each split its field's new number. A split on tokens keeps comparing as many bits as it was made with."""
    rows, fields = nodes.rows[nodes.stamps > 0], _paired_fields(change)
    rows[:, FIELD] = fields.new[np.argsort(fields.old)].take(rows[:, FIELD].astype(np.int64), mode="clip")
    if change.new.slots > change.old.slots:
        is_unmarked = (rows[:, FIELD] >= len(change.new.numbers)) & (rows[:, SLOTS] == 0)
        rows[is_unmarked, SLOTS] = change.old.slots
    nodes.rows[nodes.stamps > 0] = rows
