"""Sparse rows for linear models: hashed slots, an intercept, and each number with its soft bins.

The intercept and the numbers have rows of their own after the hashed ones, so they never collide.
A class's hashed weight is in the slot plus its index, so that part does not grow with the classes.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from stream_learner.features.encoder import Encoded, Layout, Slots, event_span
from stream_learner.features.scaling import CLIP
from stream_learner.jit import Array, inline

_MIDDLE_BIN = 7  # 2 * asinh(2 * CLIP) is 6.4
_Z, _MISSING, _FIRST_BIN = range(3)
_ROWS_A_NUMBER = _FIRST_BIN + 2 * _MIDDLE_BIN + 1


class RowShape(NamedTuple):
    first_own: int  # the intercept's row
    own_rows: int  # for each output
    outputs: int  # at most: one, or one for each class of a multiclass task
    bins: bool
    intercept: bool

    @classmethod
    def of(cls, layout: Layout, bins: bool, intercept: bool) -> Self:
        outputs = layout.classes if layout.task == "multiclass" else 1
        return cls(layout.slots + outputs - 1, 1 + _ROWS_A_NUMBER * len(layout.numbers), outputs, bins, intercept)

    @property
    def table_size(self) -> int:
        return self.first_own + self.outputs * self.own_rows

    def missing_row(self, field: int) -> int:
        return self.first_own + 1 + field * _ROWS_A_NUMBER + _MISSING

    def rows_of(self, numbers: Array) -> Array:
        """Of the hashed slots, the intercept and these numbers, for every output."""
        own = np.r_[0, (1 + _ROWS_A_NUMBER * numbers[:, None] + np.arange(_ROWS_A_NUMBER)).ravel()]
        return np.r_[
            : self.first_own, (self.first_own + self.own_rows * np.arange(self.outputs)[:, None] + own).ravel()
        ]


def row_buffers(events: Encoded, count: int) -> tuple[Array, Array]:
    """Room for the slots and the values of `count` of these events."""
    shape = count, 1 + 3 * events.numbers.z.shape[1] + len(events.hashed.slots)
    return np.empty(shape, np.uint32), np.empty(shape, np.float32)


@inline
def place(shape: RowShape, slot: int, output: int) -> np.uint64:
    """The table's row for a slot of a sparse row."""
    return np.uint64(slot + (output if slot < shape.first_own else output * shape.own_rows))


@inline
def number_row(shape: RowShape, field: int, z: float, size: int, slots: Array, values: Array) -> int:
    """Append one number's features to a row of `size`, and return the new size."""
    base = shape.first_own + 1 + field * _ROWS_A_NUMBER
    if np.isnan(z):
        slots[size], values[size] = base + _MISSING, 1
        return size + 1
    slots[size], values[size] = base + _Z, z
    if not shape.bins:
        return size + 1
    doubled = np.float32(2 * min(abs(z), CLIP))
    position = _MIDDLE_BIN + math.copysign(2 * np.log(doubled + np.sqrt(doubled * doubled + np.float32(1))), z)
    lower = int(position)
    slots[size + 1], values[size + 1] = base + _FIRST_BIN + lower, 1 - (position - lower)
    slots[size + 2], values[size + 2] = base + _FIRST_BIN + lower + 1, position - lower
    return size + 3


@inline
def sparse_row(shape: RowShape, hashed: Slots, event: int, z: Array, slots: Array, values: Array) -> int:
    """Write one event's features, given its scaled numbers, and return how many there are."""
    start, end = event_span(hashed, event)
    for index in range(np.uint64(end - start)):
        slots[index], values[index] = hashed.slots[np.uint64(start) + index], hashed.values[np.uint64(start) + index]
    size = end - start
    if shape.intercept:
        slots[size], values[size] = shape.first_own, 1
        size += 1
    for field in range(len(z)):
        size = number_row(shape, field, z[field], size, slots, values)
    return size
