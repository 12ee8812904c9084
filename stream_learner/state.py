"""Learned state: small named arrays that are saved whole, and tables that are saved by changed row."""

from collections.abc import Mapping
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from stream_learner.jit import Array

_CACHE_LINE = 64


class Table(NamedTuple):
    """Rows that start at zero, each stamped with the tick of `clock` that last changed it."""

    rows: Array
    stamps: Array  # 0 for a row that was never written
    clock: Array  # one number; its owner advances it before each event

    @classmethod
    def zeros(cls, size: int, width: int, dtype: type[np.number]) -> Self:
        length = size * width * np.dtype(dtype).itemsize
        memory = np.zeros(length + _CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE
        rows = memory[start : start + length].view(dtype).reshape(size, width)
        return cls(rows, np.zeros(size, np.int64), np.zeros(1, np.int64))

    def changed_since(self, tick: int) -> Array:
        return np.flatnonzero(self.stamps > tick)

    def copy_rows(self, here: Array, other: "Table", there: Array) -> None:
        used = other.stamps[there] > 0
        self.rows[here[used]], self.stamps[here[used]] = other.rows[there[used]], other.stamps[there[used]]
        self.clock[:] = other.clock

    def load(self, slots: int) -> float:
        """The share of the first `slots` rows that are in use."""
        return int(np.count_nonzero(self.stamps[:slots])) / slots


State: TypeAlias = Mapping[str, Array | Table]


def flat_arrays(state: State) -> list[Array]:
    return [array for value in state.values() for array in (value if isinstance(value, Table) else [value])]


def state_bytes(state: State) -> int:
    return sum(array.nbytes for array in flat_arrays(state))
