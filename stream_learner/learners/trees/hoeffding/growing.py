"""Growing a tree: when a leaf attempts a split, and how it becomes two."""

import math

from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.state import Table
from stream_learner.learners.trees.hoeffding import columns, histograms, storage
from stream_learner.learners.trees.hoeffding.routing import next_split
from stream_learner.learners.trees.hoeffding.splits import SplitSearch, find_split
from stream_learner.learners.trees.hoeffding.storage import Forest, Leaf, TreeParameters, TreeSlice, copy_row
from stream_learner.tasks.base import REGRESSION

_FIRST_PATIENCE = 12  # grace periods
_LONGEST_PATIENCE = 1 << 20  # events
_LONGEST_NEWTON_STEP = 2.0
_KEPT_ERRORS = 0.25  # a child takes longer steps than its parent did


@inline
def can_split(leaf: Leaf, params: TreeParameters, tree: TreeSlice) -> bool:
    fits = tree.leaves < params.slice_leaves and (tree.leaves + 1) * tree.outputs <= params.slice_rows
    return bool(fits and leaf.counts[columns.DEPTH] < params.max_depth)


@inline
def _append_node(nodes: Table, tree: TreeSlice, leaf: int, node: Array, tick: int) -> None:
    """Store a split in the tree's first free row, and link it to the end of the leaf's chain of splits."""
    last, new_row = leaf, tree.first_leaf + tree.leaves
    while next_split(nodes.rows, tree, leaf, last):
        last = next_split(nodes.rows, tree, leaf, last)
    nodes.rows[tree.first_leaf + last, columns.FIRST_SPLIT if last == leaf else columns.NEXT_SPLIT] = tree.leaves
    nodes.stamps[tree.first_leaf + last] = nodes.stamps[new_row] = tick
    for column in range(columns.NODE_WIDTH):
        nodes.rows[new_row, column] = node[column]


@inline
def _append_copy(forest: Forest, tree: TreeSlice, leaf: int, tick: int) -> None:
    """Add a leaf to the tree, as a copy of this one."""
    copy_row(forest.leaves, tree.first_leaf + leaf, tree.first_leaf + tree.leaves, tick)
    copy_row(forest.spreads, tree.first_leaf + leaf, tree.first_leaf + tree.leaves, tick)
    copy_row(forest.stats, tree.first_leaf + leaf, tree.first_leaf + tree.leaves, tick)
    for row in range(tree.first_row, tree.first_row + tree.outputs):
        copy_row(forest.models, row + leaf * tree.outputs, row + tree.leaves * tree.outputs, tick)
        copy_row(forest.sums, row + leaf * tree.outputs, row + tree.leaves * tree.outputs, tick)
    forest.shapes[tree.number, columns.LEAVES] += 1


@inline
def _start_child(leaf: Leaf, params: TreeParameters, side: Array, is_taken: bool) -> None:
    """Turn a copy of the parent into a child. It starts from its side of the histogram, plus one average event."""
    whole, outputs = leaf.stats[columns.WEIGHT], len(leaf.sums)
    weight, one_event = side[outputs] if is_taken else whole - side[outputs], whole / leaf.stats[columns.EVENTS]
    for output in range(outputs):
        model, sums = leaf.models[output], leaf.sums[output]
        total = side[output] if is_taken else sums[columns.TOTAL] - side[output]
        if params.is_boosted:  # a Newton step: under a sound model, the squared residuals add up to the Hessian
            curvature = weight if params.link == REGRESSION else sums[columns.SQUARES] * weight / whole
            step = (total - sums[columns.TOTAL] * weight / whole) / (curvature + 2 * one_event)
            model[columns.BIAS] += min(max(step, -_LONGEST_NEWTON_STEP), _LONGEST_NEWTON_STEP)
        else:
            model[columns.MEAN] = (total + one_event * model[columns.MEAN]) / (weight + one_event)
        model[columns.SQUARED_ERRORS] *= _KEPT_ERRORS * weight / whole
    leaf.counts[columns.DEPTH] += 1
    leaf.counts[columns.AGE], leaf.counts[columns.MEAN_WEIGHT] = 0.0, weight + one_event
    leaf.stats[columns.PATIENCE] = 0.0


@kernel
def attempt_split(
    forest: Forest, params: TreeParameters, tree: TreeSlice, index: int, numbers: int, search: SplitSearch, tick: int
) -> None:
    """Split a leaf, or set its next attempt. One that finds nothing for long starts over, with twice the patience."""
    leaf, seed = storage.leaf_at(forest, tree, index), (params.seed << 32) ^ (tick << 12) ^ (tree.number << 1)
    events = leaf.stats[columns.EVENTS]
    if find_split(leaf, params, numbers, search):
        _append_node(forest.nodes, tree, index, search.best_node, tick)
        _append_copy(forest, tree, index, tick)
        field = storage.checked_index(search.best_node[columns.FIELD], params.fields)
        for is_taken in (False, True):
            child = storage.leaf_at(forest, tree, tree.leaves if is_taken else index)
            _start_child(child, params, search.best_side, is_taken)
            histograms.restart(child, params, field, seed + is_taken)
    elif 0 < events < max(leaf.stats[columns.PATIENCE], _FIRST_PATIENCE * params.grace):
        leaf.stats[columns.NEXT_ATTEMPT] = events + max(params.grace, math.floor(events / 4))
        histograms.free_light_bins(leaf, params, numbers)
    else:
        leaf.stats[columns.PATIENCE] = min(2 * events, _LONGEST_PATIENCE)
        histograms.restart(leaf, params, params.fields, seed)  # there is no such field, so all are drawn anew
