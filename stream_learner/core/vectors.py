"""Loops over dense vectors, written so that LLVM runs them several numbers at a time."""

import numba
import numpy as np

from stream_learner.core.jit import Array, inline


@numba.njit(fastmath={"reassoc"}, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)  # type: ignore[untyped-decorator]
def _add_in_any_order(total: np.float32, term: np.float32) -> np.float32:
    """The order is fixed when the caller is compiled, so results still repeat bit for bit."""
    return total + term


@inline
def dot(short: Array, other: Array) -> float:
    total = np.float32(0)
    for index in range(len(short)):
        total = _add_in_any_order(total, short[index] * other[index])
    return float(total)


@inline
def add_scaled(total: Array, factor: float, other: Array, size: int) -> None:
    single = np.float32(factor)
    for index in range(size):
        total[index] += single * other[index]


@inline
def fill(vector: Array, value: float) -> None:
    for index in range(len(vector)):
        vector[index] = value
