"""Sparse rows for linear models: hashed slots, an intercept, and each number with its soft bins.

The intercept and the numbers have rows of their own after the hashed ones, so they never collide.
A class's hashed weight is in the slot plus its index, so that part does not grow with the classes.

A standardised number is clipped for its slope and its bins. Past that, it climbs a series of ramps, each a feature that
rises from 0 and then stays at its top. So a rare value has weights of its own, one that was never seen answers as the
farthest that was, and no value is large.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.features.encoded import Encoded, Hashed, Layout, event_span
from stream_learner.features.scaling import CLIP, FARTHEST, clipped

UNSET_FLAG = np.inf  # in the place of a scaled number: it gives no feature
_MIDDLE_BIN = 7  # 2 * asinh(2 * CLIP) is 6.4
_STEPS = 32  # for each deviation; a logarithm would cost more than the rest of a number's work
_POSITIONS = (_MIDDLE_BIN + 2 * np.arcsinh(2 * (np.arange(2 * CLIP * _STEPS + 2) / _STEPS - CLIP))).astype(np.float32)
_Z, _MISSING, _FIRST_BIN = range(3)
_ROWS_A_NUMBER = _FIRST_BIN + 2 * _MIDDLE_BIN + 1
_RAMP_ENDS = np.array([CLIP, 7.5, 9.5, 12, 15, 19, 24, 31, 40, 54, 75, 110, 180, 400, 1500, 1e4, FARTHEST])
_RAMP_TOP = 2.0  # the tails' events are few, so each must count
MOST_FEATURES = 3 + len(_RAMP_ENDS) - 1  # of one number


class RowShape(NamedTuple):
    """After the hashed rows comes a bank of each output's own rows. With tails, each tail has such a bank too."""

    first_own: int  # the intercept's row
    own_rows: int  # for each output
    outputs: int  # at most: one, or one for each class, or group of classes, of a multiclass task
    bins: bool
    intercept: bool
    tails: bool

    @classmethod
    def of(cls, layout: Layout, bins: bool, intercept: bool, classes_a_row: int = 1) -> Self:
        outputs = math.ceil(layout.outputs / classes_a_row)
        own_rows = 1 + _ROWS_A_NUMBER * len(layout.numbers)
        return cls(layout.slots + outputs - 1, own_rows, outputs, bins, intercept, layout.scaling == "standard")

    @property
    def banks(self) -> int:
        return 3 if self.tails else 1

    @property
    def table_size(self) -> int:
        return self.first_own + self.banks * self.outputs * self.own_rows

    def intercept_row(self, output: int) -> int:
        return self.first_own + output * self.own_rows

    def missing_row(self, field: int) -> int:
        return self.first_own + 1 + field * _ROWS_A_NUMBER + _MISSING

    def rows_of(self, numbers: Array, outputs: int) -> Array:
        """The rows of the intercept and of these numbers, for the first `outputs`."""
        own = np.r_[0, (1 + _ROWS_A_NUMBER * numbers[:, None] + np.arange(_ROWS_A_NUMBER)).ravel()]
        blocks = np.add.outer(self.outputs * np.arange(self.banks), np.arange(outputs))
        return np.add.outer(self.first_own + self.own_rows * blocks, own).ravel()


def row_buffers(events: Encoded, count: int) -> tuple[Array, Array]:
    """Room for the slots and the values of `count` of these events."""
    shape = count, 1 + MOST_FEATURES * events.numbers.z.shape[1] + len(events.hashed.slots)
    return np.empty(shape, np.uint32), np.empty(shape, np.float32)


@inline
def place(shape: RowShape, slot: int, output: int) -> np.uint64:
    """The table's row for a slot of a sparse row."""
    return np.uint64(slot + (output if slot < shape.first_own else output * shape.own_rows))


@inline
def first_tail_row(shape: RowShape) -> int:
    return shape.first_own + shape.outputs * shape.own_rows


@inline
def _ramps(shape: RowShape, base: int, z: float, size: int, slots: Array, values: Array) -> int:
    first, ramp = base + (1 if z > 0 else 2) * shape.outputs * shape.own_rows, 0
    while ramp < len(_RAMP_ENDS) - 1 and abs(z) > _RAMP_ENDS[ramp]:
        climbed = (abs(z) - _RAMP_ENDS[ramp]) / (_RAMP_ENDS[ramp + 1] - _RAMP_ENDS[ramp])
        slots[size + ramp], values[size + ramp] = first + ramp, _RAMP_TOP * min(climbed, 1.0)
        ramp += 1
    return size + ramp


@inline
def number_row(shape: RowShape, field: int, z: float, size: int, slots: Array, values: Array) -> int:
    """Append one number's features to a row of `size`, and return the new size."""
    base, at = shape.first_own + 1 + field * _ROWS_A_NUMBER, np.uint64(size)
    if np.isnan(z):
        slots[at], values[at] = base + _MISSING, 1
        return size + 1
    if z == UNSET_FLAG:
        return size
    if abs(z) > CLIP and shape.tails:
        size, z = _ramps(shape, base, z, size, slots, values), clipped(z)
        at = np.uint64(size)
    slots[at], values[at] = base + _Z, z
    if not shape.bins:
        return size + 1
    steps = np.float32((clipped(z) + CLIP) * _STEPS)
    step, one = np.uint64(np.int32(steps)), np.uint64(1)
    position = _POSITIONS[step] + (steps - np.floor(steps)) * (_POSITIONS[step + one] - _POSITIONS[step])
    lower, nearness = base + _FIRST_BIN + int(position), position - np.floor(position)
    slots[at + one], values[at + one] = lower, np.float32(1) - nearness
    slots[at + one + one], values[at + one + one] = lower + 1, nearness
    return size + 3


@inline
def sparse_row(shape: RowShape, hashed: Hashed, event: int, z: Array, slots: Array, values: Array) -> int:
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
