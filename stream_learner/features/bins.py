"""Sparse rows for linear models: hashed slots, an intercept, and each number with its soft bins.

The intercept and the numbers have rows of their own after the hashed ones, so they never collide.
"""

import math

import numpy as np

from stream_learner.features.encoder import Encoded, Layout, Slots, event_span
from stream_learner.jit import Array, inline

_MIDDLE_BIN = 7  # 2 * asinh(2 * CLIP) is 6.4
_Z, _MISSING, _FIRST_BIN = range(3)
ROWS_A_NUMBER = _FIRST_BIN + 2 * _MIDDLE_BIN + 1


def table_size(layout: Layout) -> int:
    return layout.slots + 1 + ROWS_A_NUMBER * len(layout.numbers)


def row_buffers(events: Encoded, count: int) -> tuple[Array, Array]:
    """Room for the slots and the values of `count` of these events."""
    shape = count, 1 + 3 * events.numbers.z.shape[1] + len(events.hashed.slots)
    return np.empty(shape, np.uint32), np.empty(shape, np.float32)


@inline
def sparse_row(hashed: Slots, event: int, z: Array, intercept: int, bins: bool, slots: Array, values: Array) -> int:
    """Write one event's features, given its z-scores, and return how many there are."""
    start, end = event_span(hashed, event)
    for index in range(np.uint64(end - start)):
        slots[index], values[index] = hashed.slots[np.uint64(start) + index], hashed.values[np.uint64(start) + index]
    size = end - start
    slots[size], values[size] = intercept, 1
    size += 1
    for field in range(len(z)):
        base = intercept + 1 + field * ROWS_A_NUMBER
        if np.isnan(z[field]):
            slots[size], values[size] = base + _MISSING, 1
            size += 1
            continue
        slots[size], values[size] = base + _Z, z[field]
        size += 1
        if bins:
            doubled = np.float32(2 * abs(z[field]))
            asinh = np.log(doubled + np.sqrt(doubled * doubled + np.float32(1)))
            position = _MIDDLE_BIN + math.copysign(2 * asinh, z[field])
            lower = int(position)
            slots[size], values[size] = base + _FIRST_BIN + lower, 1 - (position - lower)
            slots[size + 1], values[size + 1] = base + _FIRST_BIN + lower + 1, position - lower
            size += 2
    return size
