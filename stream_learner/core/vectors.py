"""Loops over dense float32 arrays that run several numbers at a time.

LLVM vectorises the plain loops, which pays for long arrays. The `padded_` ones are for short arrays, which are padded
with zeros to whole SIMD vectors.
"""

import numba
import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.core.simd import TWO_SETS, WIDE, load_wide, store, total, zeros


@numba.njit(fastmath={"reassoc"}, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)  # type: ignore[untyped-decorator]
def _add_in_any_order(left: np.float32, right: np.float32) -> np.float32:
    """Add, and let LLVM reorder the sum. The order is fixed when compiling, so results still repeat bit for bit."""
    return left + right


@inline
def dot(short: Array, other: Array) -> float:
    """Return the dot product of `short` and the start of `other`."""
    result = np.float32(0)
    for index in range(len(short)):
        result = _add_in_any_order(result, short[index] * other[index])
    return float(result)


@inline
def add_scaled(array: Array, factor: float, other: Array, size: int) -> None:
    """Add `factor * other` to the first `size` items of an array."""
    single = np.float32(factor)
    for index in range(size):
        array[index] += single * other[index]


@inline
def fill(array: Array, value: float) -> None:
    for index in range(len(array)):
        array[index] = value


def padded(size: int) -> int:
    """Round a size up to whole wide vectors."""
    return -(-size // WIDE) * WIDE


@inline
def padded_dot(row: Array, first: int, values: Array, count: int) -> float:
    """Return the dot product of `count` wide vectors of values with those of a row from its `first` on."""
    sums = zeros(np.float32, TWO_SETS)
    for index in range(count):
        sums = sums + load_wide(row, first + index) * load_wide(values, index)
    return float(total(sums))


@inline
def padded_add_scaled(row: Array, first: int, factor: float, values: Array, count: int) -> None:
    """Add `factor` times `count` wide vectors of values to those of a row from its `first` on."""
    for index in range(count):
        store(row, first + index, load_wide(row, first + index) + load_wide(values, index) * np.float32(factor))
