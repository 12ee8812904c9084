"""Routing events down a tree to their leaves."""

from typing import NamedTuple, TypeAlias

import numpy as np

from stream_learner.core.jit import Array, inline, non_literal, signed
from stream_learner.learners.trees.hoeffding import columns
from stream_learner.learners.trees.hoeffding.inputs import TreeInputs
from stream_learner.learners.trees.hoeffding.storage import TreeSlice, checked_index

BLOCK_EVENTS = 32  # how many are routed together
Position: TypeAlias = tuple[int, int]  # the leaf that an event has come to so far, and the last split that it passed
ROOT = non_literal(0), non_literal(0)


class Routes(NamedTuple):
    """The position of each event of a block."""

    leaves: Array
    splits: Array
    pending: Array  # the events that have not yet arrived


@inline
def _is_taken(nodes: Array, row: np.uint64, inputs: TreeInputs, event: int) -> bool:
    """Say whether the split in this row sends the event to its new leaf. `|` and `&` avoid branches."""
    numbers = inputs.raw.shape[1]
    field = checked_index(nodes[row, columns.FIELD], numbers + inputs.spans.shape[1])
    if field < numbers:
        value, takes_missing = inputs.raw[np.uint64(event), np.uint64(field)], nodes[row, columns.TAKES_MISSING] > 0
        return bool((value > nodes[row, columns.THRESHOLD]) | (np.isnan(value) & takes_missing))
    found, mask = False, int(nodes[row, columns.SLOTS]) - 1
    for token in range(inputs.spans[event, field - numbers, 0], inputs.spans[event, field - numbers, 1]):
        for index in range(columns.MOST_TOKENS):
            found |= (nodes[row, columns.TOKENS + index] == inputs.slots[token] & mask) & (inputs.values[token] > 0)
    return found


@inline
def next_split(nodes: Array, tree: TreeSlice, leaf: int, split: int) -> int:
    """Return the split that events at this position meet next, or 0 if they have arrived."""
    column = columns.FIRST_SPLIT + (leaf != split)  # NEXT_SPLIT, if the last split did not take them
    link = nodes[np.uint64(tree.first_leaf + split), np.uint64(column)]
    return int(link) if (split + 1 <= link) & (link < tree.leaves) else 0


@inline
def route(nodes: Array, tree: TreeSlice, inputs: TreeInputs, event: int, start: Position) -> int:
    """Take one event the rest of the way from this position, and return its leaf."""
    leaf, split = start[0], next_split(nodes, tree, *start)
    while split:
        leaf = split if _is_taken(nodes, np.uint64(tree.first_leaf + split), inputs, event) else leaf
        split = next_split(nodes, tree, leaf, split)
    return leaf


@inline
def reset(routes: Routes) -> None:
    """Send a block's events back to the root."""
    for offset in range(BLOCK_EVENTS):
        routes.leaves[offset], routes.splits[offset] = ROOT


@inline
def route_block(nodes: Array, tree: TreeSlice, inputs: TreeInputs, first: int, count: int, routes: Routes) -> None:
    """Take `count` events to their leaves, a level at a time and without branches.

    One event alone would wait for the memory at each level, and the processor would mispredict half of its turns.
    """
    leaves, splits, pending = routes
    for offset in range(np.uint64(count)):
        (leaves[offset], splits[offset]), pending[offset] = ROOT, offset
    while count and next_split(nodes, tree, *ROOT):
        still_pending = 0
        for index in range(np.uint64(count)):
            offset = pending[index]
            split = splits[offset] = next_split(nodes, tree, leaves[offset], splits[offset])
            is_taken = _is_taken(nodes, np.uint64(tree.first_leaf + split), inputs, first + signed(offset))
            leaves[offset] += is_taken * (split - leaves[offset])
            pending[np.uint64(still_pending)] = offset
            still_pending += next_split(nodes, tree, leaves[offset], split) > 0
        count = still_pending
