"""Learned state: small named arrays that are saved whole, and tables that are saved by changed row."""

from collections.abc import Mapping
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from stream_learner.core.jit import Array

_CACHE_LINE = 64
GROWN_AT, FORMER_SLOTS = 1, 2  # in a table's `clock`


class Table(NamedTuple):
    """Rows that start at zero, each stamped with the tick of `clock` that last changed it."""

    rows: Array
    stamps: Array  # 0 for a row that was never written
    # The tick, which its owner advances before each event. Then, if the table was given more slots: the tick at which
    # that happened, and how many it had. Rows that have not changed since are copies of one another.
    clock: Array

    @classmethod
    def zeros(cls, size: int, width: int, dtype: type[np.number]) -> Self:
        length = size * width * np.dtype(dtype).itemsize
        memory = np.zeros(length + _CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE
        rows = memory[start : start + length].view(dtype).reshape(size, width)
        return cls(rows, np.zeros(size, np.int64), np.zeros(3, np.int64))

    def changed_since(self, tick: int) -> Array:
        return np.flatnonzero(self.stamps > tick)

    def copy_rows(self, here: Array, other: "Table", there: Array) -> None:
        used = other.stamps[there] > 0
        self.rows[here[used]], self.stamps[here[used]] = other.rows[there[used]], other.stamps[there[used]]
        self.clock[:] = other.clock

    def set_cells(self, rows: Array | int, columns: Array | slice | int, value: float) -> None:
        """Write outside of learning. A row that was never written is stamped, so that it is saved."""
        self.rows[rows, columns] = value
        self.stamps[rows] = np.where(self.stamps[rows] > 0, self.stamps[rows], max(self.clock[0], 1))

    def repeat_slots(self, slots: int, old: "Table", old_slots: int, spill: int = 0) -> None:
        """Take over a table's hashed rows. A slot is the low bits of a hash, so with more slots the old rows repeat.

        Where a class's row is the slot plus its index, `spill` more rows follow the last slot. In the larger table
        those fall on the first rows of the next copy. Of two such rows in use, the one that changed last stays.
        """
        used = np.flatnonzero(old.stamps[: old_slots + spill])
        used, sources = used[np.argsort(old.stamps[used])], np.full(slots + spill, -1)
        sources[np.add.outer(used, np.arange(0, slots, old_slots))] = used[:, None]
        self.copy_rows(np.flatnonzero(sources >= 0), old, sources[sources >= 0])
        if slots > old_slots:
            self.clock[GROWN_AT], self.clock[FORMER_SLOTS] = old.clock[0], old.clock[FORMER_SLOTS] or old_slots

    def load(self, slots: int) -> float:
        """The share of the first `slots` rows that are in use. The unchanged copies of a row count as one at most."""
        stamps, former = self.stamps[:slots], self.clock[FORMER_SLOTS]
        if former <= 0 or len(stamps) % former:
            return int(np.count_nonzero(stamps)) / slots
        copies = stamps.reshape(-1, former)
        return int(np.maximum((copies > self.clock[GROWN_AT]).sum(axis=0), copies.any(axis=0)).sum()) / slots


State: TypeAlias = Mapping[str, Array | Table]


def flat_arrays(state: State) -> list[Array]:
    return [array for value in state.values() for array in (value if isinstance(value, Table) else [value])]


def state_bytes(state: State) -> int:
    return sum(array.nbytes for array in flat_arrays(state))
