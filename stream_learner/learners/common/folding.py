"""An event's categories and words as a point: folded into a few columns, in which each field has length 1."""

import math
from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.events.fields import SPARSE, TEXT
from stream_learner.features.encoded import Hashed

_NEARLY_ZERO = 1e-30  # for tokens that cancel, since a zero marks a column that is not listed yet


class Folded(NamedTuple):
    """One event's tokens as a sparse point."""

    columns: Array  # those that it fills, without repeats
    values: Array  # of every column

    @classmethod
    def empty(cls, width: int) -> Self:
        """Allocate the workspace of `fold_tokens`."""
        return cls(np.empty(width, np.uint32), np.zeros(width))


@inline
def fold_tokens(hashed: Hashed, event: int, workspace: Folded) -> Folded:
    """Return an event's point, as a view of the workspace. `clear` it before the next event."""
    (columns, values), filled = workspace, 0
    width, starts = np.uint32(max(len(values), 1)), hashed.starts[event * len(hashed.kinds) :]
    for namespace, kind in enumerate(hashed.kinds):
        start, end = starts[namespace], starts[namespace + 1]
        share = 1.0 if end - start == 1 or kind == SPARSE else 1 / math.sqrt(end - start)
        # Words are many, so the slot's next bit gives each a sign: those that share a column then cancel on average.
        flip = 2 * share if kind == TEXT else 0.0
        for token in range(np.uint64(start), np.uint64(end)):
            higher_bits, column = hashed.slots[token] // width, hashed.slots[token] % width
            if values[column] == 0:
                columns[filled] = column
                filled += 1
            values[column] = values[column] + (share - flip * (higher_bits & 1)) * hashed.values[token] or _NEARLY_ZERO
    return Folded(columns[:filled], values)


@inline
def clear(folded: Folded) -> None:
    """Set a point's values back to zero, which frees its workspace."""
    for column in folded.columns:
        folded.values[column] = 0.0
