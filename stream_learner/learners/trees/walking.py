"""From an event to its leaf."""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.learners.trees import storage as at
from stream_learner.learners.trees.inputs import Inputs
from stream_learner.learners.trees.storage import MOST_TOKENS, Plot, below

PARTY = 32  # events that walk together


class Trail(NamedTuple):
    """How far each event of a party has come."""

    leaves: Array
    splits: Array  # the last that it passed, or 0
    walking: Array

    @classmethod
    def room(cls) -> Self:
        return cls(np.empty(PARTY, np.int64), np.empty(PARTY, np.int64), np.empty(PARTY, np.uint64))


@inline
def _takes(nodes: Array, row: np.uint64, inputs: Inputs, event: int) -> bool:
    numbers = inputs.raw.shape[1]
    field = below(nodes[row, at.FIELD], numbers + inputs.spans.shape[1])
    if field < numbers:
        value = inputs.raw[np.uint64(event), np.uint64(field)]
        return bool((value > nodes[row, at.THRESHOLD]) | (np.isnan(value) & (nodes[row, at.TAKES_MISSING] > 0)))
    found, mask = False, int(nodes[row, at.SLOTS]) - 1
    for token in range(inputs.spans[event, field - numbers, 0], inputs.spans[event, field - numbers, 1]):
        for place in range(MOST_TOKENS):
            found |= (nodes[row, at.TOKENS + place] == inputs.slots[token] & mask) & (inputs.values[token] > 0)
    return found


@inline
def next_split(nodes: Array, plot: Plot, leaf: int, split: int) -> int:
    """For events that have come to a leaf by way of a split; 0 if they have arrived."""
    link = nodes[np.uint64(plot.first_leaf + split), np.uint64(at.FIRST + (leaf != split))]
    return int(link) if (split + 1 <= link) & (link < plot.leaves) else 0


@inline
def walk(nodes: Array, plot: Plot, inputs: Inputs, event: int, leaf: int, split: int) -> int:
    """The rest of the way; all of it from leaf 0 and split 0."""
    split = next_split(nodes, plot, leaf, split)
    while split:
        leaf = split if _takes(nodes, np.uint64(plot.first_leaf + split), inputs, event) else leaf
        split = next_split(nodes, plot, leaf, split)
    return leaf


@inline
def walk_together(nodes: Array, plot: Plot, inputs: Inputs, first: int, count: int, trail: Trail) -> None:
    """A level at a time, without branches. One event alone would wait for each step, and guess half of them wrong."""
    leaves, splits, walking = trail
    for place in range(np.uint64(count)):
        leaves[place], splits[place], walking[place] = 0, 0, place
    while count and next_split(nodes, plot, count * 0, count * 0):
        going_on = 0
        for index in range(np.uint64(count)):
            place = walking[index]
            split = splits[place] = next_split(nodes, plot, leaves[place], splits[place])
            is_taken = _takes(nodes, np.uint64(plot.first_leaf + split), inputs, first + int(np.int64(place)))
            leaves[place] += is_taken * (split - leaves[place])
            walking[np.uint64(going_on)] = place
            going_on += next_split(nodes, plot, leaves[place], split) > 0
        count = going_on
