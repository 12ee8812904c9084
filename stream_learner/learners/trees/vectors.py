"""The loops that the linear models spend their time in. Rows of float32 are padded with zeros to whole vectors."""

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.core.simd import LANES, Vector, load_many, store, total

WIDTH = 2 * LANES


def padded(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


@inline
def load(row: Array, index: int) -> Vector:
    return load_many(row, index, (0, 0))


@inline
def weigh(row: Array, values: Array, count: int) -> float:
    """`row` has one vector of other things, and then a weight for each of `count` vectors of values."""
    sums = load(row, count * 0) * 0
    for index in range(count):
        sums = sums + load(row, index + 1) * load(values, index)
    return float(total(sums))


@inline
def add_to_weights(row: Array, values: Array, count: int, factor: float) -> None:
    for index in range(count):
        store(row, index + 1, load(row, index + 1) + load(values, index) * np.float32(factor))
