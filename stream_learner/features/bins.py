"""An event as the sparse row of a linear model: hashed slots, an intercept, and each number with its soft bins.

Each feature has a row in the model's table of weights. The intercept and the numbers have rows of their own after the
hashed ones, so they never collide. A class's hashed weight is in the slot plus its index, so that part does not grow
with the classes.

A standardised number is clipped for its slope and its bins. What lies beyond is a *tail*, where the number climbs a
series of ramps, each a feature that rises from 0 and then stays at its top. So a rare value has weights of its own,
one that was never seen answers as the farthest that was, and no value is large.
"""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.axes import Axis, Concat, Grid, Slots
from stream_learner.core.jit import Array, inline
from stream_learner.features.encoded import Encoded, Hashed, Layout, event_span
from stream_learner.features.scaling import CLIP, FARTHEST, clipped

UNSET_FLAG = np.inf  # in the place of a scaled number: it gives no feature
_MIDDLE_BIN = 7  # 2 * asinh(2 * CLIP) is 6.4
# A number's position among the bins is interpolated in a table: a logarithm would cost more than all its other work.
_STEPS = 32  # for each deviation
_POSITIONS = (_MIDDLE_BIN + 2 * np.arcsinh(2 * (np.arange(2 * CLIP * _STEPS + 2) / _STEPS - CLIP))).astype(np.float32)
_Z, _MISSING, _FIRST_BIN = range(3)  # the rows of a number
_ROWS_PER_NUMBER = _FIRST_BIN + 2 * _MIDDLE_BIN + 1
_RAMP_ENDS = np.array([CLIP, 7.5, 9.5, 12, 15, 19, 24, 31, 40, 54, 75, 110, 180, 400, 1500, 1e4, FARTHEST])
_RAMP_TOP = 2.0  # the tails' events are few, so each must count
MOST_FEATURES = 3 + len(_RAMP_ENDS) - 1  # of one number


class TableShape(NamedTuple):
    """Which features a sparse row has, and where their weights are.

    After the hashed rows comes a bank with each output's own rows: the intercept's, and then each number's.
    With standard scaling, the upper and the lower tail each have such a bank too.
    """

    first_own: int  # the intercept's row
    own_rows: int  # for each output
    outputs: int  # at most: one, or one for each class, or group of classes, of a multiclass task
    bins: bool
    intercept: bool
    is_standardised: bool

    @classmethod
    def of(cls, layout: Layout, outputs: int, bins: bool, intercept: bool = True) -> Self:
        own_rows = 1 + _ROWS_PER_NUMBER * len(layout.numbers)
        return cls(layout.slots + outputs - 1, own_rows, outputs, bins, intercept, layout.scaling == "standard")

    def axis(self, layout: Layout) -> Axis:
        """Return the axis of the table's rows."""
        banks, own = 3 if self.is_standardised else 1, Concat(1, Grid(layout.numbers, _ROWS_PER_NUMBER))
        return Concat(Slots(layout.slots, layout.namespaces, spill=self.outputs - 1), Grid(banks, self.outputs, own))

    def intercept_row(self, output: int) -> int:
        return self.first_own + output * self.own_rows

    def missing_row(self, field: int) -> int:
        """Return the first output's row for the feature which says that a number is missing."""
        return self.first_own + 1 + field * _ROWS_PER_NUMBER + _MISSING


class SparseRow(NamedTuple):
    """The features of one event."""

    slots: Array  # the table's rows for the first output
    values: Array


def row_buffers(events: Encoded) -> tuple[Array, Array]:
    """Allocate the slots and the values that `sparse_row` needs for any one of these events."""
    size = 1 + MOST_FEATURES * events.numbers.z.shape[1] + len(events.hashed.slots)
    return np.empty(size, np.uint32), np.empty(size, np.float32)


@inline
def table_row(shape: TableShape, slot: int, output: int) -> np.uint64:
    """Return the table's row for one output and a slot of a sparse row."""
    return np.uint64(slot + (output if slot < shape.first_own else output * shape.own_rows))


@inline
def is_tail(shape: TableShape, slot: int) -> bool:
    return slot >= shape.first_own + shape.outputs * shape.own_rows


@inline
def _append_ramps(shape: TableShape, base: int, z: float, size: int, slots: Array, values: Array) -> int:
    first, ramp = base + (1 if z > 0 else 2) * shape.outputs * shape.own_rows, 0
    while ramp < len(_RAMP_ENDS) - 1 and abs(z) > _RAMP_ENDS[ramp]:
        climbed = (abs(z) - _RAMP_ENDS[ramp]) / (_RAMP_ENDS[ramp + 1] - _RAMP_ENDS[ramp])
        slots[size + ramp], values[size + ramp] = first + ramp, _RAMP_TOP * min(climbed, 1.0)
        ramp += 1
    return size + ramp


@inline
def append_number(shape: TableShape, field: int, z: float, size: int, slots: Array, values: Array) -> int:
    """Append one number's features to a row of `size`, and return the new size."""
    base, at = shape.first_own + 1 + field * _ROWS_PER_NUMBER, np.uint64(size)  # an unsigned index is faster
    if np.isnan(z):
        slots[at], values[at] = base + _MISSING, 1
        return size + 1
    if z == UNSET_FLAG:
        return size
    if abs(z) > CLIP and shape.is_standardised:
        size, z = _append_ramps(shape, base, z, size, slots, values), clipped(z)
        at = np.uint64(size)
    slots[at], values[at] = base + _Z, z
    if not shape.bins:
        return size + 1
    steps = np.float32((clipped(z) + CLIP) * _STEPS)
    step, one = np.uint64(np.int32(steps)), np.uint64(1)
    position = _POSITIONS[step] + (steps - np.floor(steps)) * (_POSITIONS[step + one] - _POSITIONS[step])
    lower_bin, upper_share = base + _FIRST_BIN + int(position), position - np.floor(position)
    slots[at + one], values[at + one] = lower_bin, np.float32(1) - upper_share
    slots[at + one + one], values[at + one + one] = lower_bin + 1, upper_share
    return size + 3


@inline
def sparse_row(shape: TableShape, hashed: Hashed, event: int, z: Array, slots: Array, values: Array) -> SparseRow:
    """Return one event's features, given its scaled numbers, as a view of two `row_buffers`."""
    start, end = event_span(hashed, event)
    for index in range(np.uint64(end - start)):
        slots[index], values[index] = hashed.slots[np.uint64(start) + index], hashed.values[np.uint64(start) + index]
    size = end - start
    if shape.intercept:
        slots[size], values[size] = shape.first_own, 1
        size += 1
    for field in range(len(z)):
        size = append_number(shape, field, z[field], size, slots, values)
    return SparseRow(slots[:size], values[:size])
