"""An event's categories and words as a point: folded into a few columns, in which each field has length 1."""

import math
from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.events.fields import SPARSE, TEXT
from stream_learner.features.encoded import Hashed


class Folded(NamedTuple):
    """Room for one event."""

    columns: Array  # those that it fills, without repeats
    values: Array  # of every column; all zero between events

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls(np.empty(width, np.uint32), np.zeros(width))


@inline
def fold(hashed: Hashed, event: int, folded: Folded) -> int:
    """Returns how many columns the event fills."""
    width, filled = np.uint32(max(len(folded.values), 1)), 0
    for run in range(len(hashed.kinds)):
        start, end = hashed.starts[event * len(hashed.kinds) + run], hashed.starts[event * len(hashed.kinds) + run + 1]
        share = 1.0 if end - start == 1 or hashed.kinds[run] == SPARSE else 1 / math.sqrt(end - start)
        # Words are many, so they get signs: those that share a column then cancel on average.
        flip = 2 * share if hashed.kinds[run] == TEXT else 0.0
        for token in range(np.uint64(start), np.uint64(end)):
            turns, column = hashed.slots[token] // width, hashed.slots[token] % width
            if folded.values[column] == 0:
                folded.columns[filled] = column
                filled += 1
            folded.values[column] = folded.values[column] + (share - flip * (turns & 1)) * hashed.values[token] or 1e-30
    return filled


@inline
def unfold(folded: Folded, filled: int) -> None:
    for column in folded.columns[:filled]:
        folded.values[column] = 0.0
