"""Learned state: small named arrays, which are saved whole, and large tables, of which only changed rows are saved."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from stream_learner.core.axes import Axis, Pairs, align, length, slots_in
from stream_learner.core.jit import Array

_CACHE_LINE = 64
GROWN_AT, FORMER_SLOTS = 1, 2  # in a table's `clock`


class Table(NamedTuple):
    """Rows that start at zero, each stamped with the tick at which it last changed.

    Its owner advances the tick, `clock[0]`, before it learns an event, and writes it to the stamp of each row that it
    then changes. A change without a stamp is not saved.
    """

    rows: Array
    stamps: Array  # 0 for a row that was never written
    # The tick. Then, if the table was given more slots: the tick at which that happened, and how many it had.
    # Rows that have not changed since are copies of one another.
    clock: Array

    @classmethod
    def zeros(cls, size: int, width: int, dtype: type[np.number]) -> Self:
        """Allocate a table whose rows start at a cache line."""
        used = size * width * np.dtype(dtype).itemsize
        memory = np.zeros(used + _CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % _CACHE_LINE
        rows = memory[start : start + used].view(dtype).reshape(size, width)
        return cls(rows, np.zeros(size, np.int64), np.zeros(3, np.int64))

    def changed_since(self, tick: int) -> Array:
        """Return the indices of the rows that changed after a tick."""
        return np.flatnonzero(self.stamps > tick)

    def copy_from(self, source: "Table", since: int = 0) -> None:
        """Make this table equal another of the same shape, given that they were equal at the tick `since`."""
        index = np.flatnonzero(np.maximum(source.stamps, self.stamps) > since)
        self.rows[index], self.stamps[index], self.clock[:] = source.rows[index], source.stamps[index], source.clock

    def take_rows(self, old: "Table", rows: Pairs, columns: Pairs) -> None:
        """Copy the clock and these cells of another table. Of two rows that pair with one, the later stays."""
        order = np.argsort(old.stamps[rows.old], kind="stable")
        here, there = rows.new[order], rows.old[order]
        self.rows[np.ix_(here, columns.new)] = old.rows[np.ix_(there, columns.old)]
        self.stamps[here], self.clock[:] = old.stamps[there], old.clock

    def set_cells(self, rows: Array | int, columns: Array | slice | int, value: float) -> None:
        """Write outside of learning. A row that was never written is stamped, so that it is saved."""
        self.rows[rows, columns] = value
        self.stamps[rows] = np.where(self.stamps[rows] > 0, self.stamps[rows], max(self.clock[0], 1))

    def load(self, slots: int) -> float:
        """Return the share of the first `slots` rows that are in use. A row's unchanged copies count once."""
        stamps, former = self.stamps[:slots], self.clock[FORMER_SLOTS]
        if former <= 0 or len(stamps) % former:
            return int(np.count_nonzero(stamps)) / slots
        copies = stamps.reshape(-1, former)
        return int(np.maximum((copies > self.clock[GROWN_AT]).sum(axis=0), copies.any(axis=0)).sum()) / slots


State: TypeAlias = Mapping[str, Array | Table]
Record = TypeVar("Record", bound=NamedTuple)


class DeclaredState(dict[str, Any]):
    """A learner's arrays and tables by name, with the axes of each. `core/axes.py` lists the kinds of axis.

    A value that is set as in any dict, `state[name] = array`, has plain numbered axes.

    >>> old, new = DeclaredState(), DeclaredState()
    >>> old.zeros("sums", ("price", "age"), 2)[:] = [[1, 2], [3, 4]]
    >>> sums = new.zeros("sums", ("age", "height"), 3)
    >>> new.carry_over(old), sums.tolist()
    (True, [[3.0, 4.0, 0.0], [0.0, 0.0, 0.0]])
    """

    def __init__(self) -> None:
        self._axes: dict[str, tuple[Axis, ...]] = {}

    def zeros(self, name: str, *axes: Axis, dtype: type[np.number] = np.float64) -> Array:
        """Declare an array of zeros, with each axis as its own argument. Every checkpoint holds all of it."""
        if any(isinstance(axis, tuple) and any(isinstance(name, int) for name in axis) for axis in axes):
            raise TypeError(f"{name!r}: a tuple is one axis of names, not a shape; give each axis as its own argument")
        self[name], self._axes[name] = np.zeros([length(axis) for axis in axes], dtype), axes
        return self[name]

    def table(self, name: str, rows: Axis, columns: Axis, dtype: type[np.number] = np.float64) -> Table:
        """Declare a table of zeros, and return it. A checkpoint holds only its rows that changed."""
        self[name], self._axes[name] = Table.zeros(length(rows), length(columns), dtype), (rows, columns)
        return self[name]

    def include(self, part: "DeclaredState", prefix: str = "") -> None:
        """Add the state of a part of the learner, with a prefix to its names. Nothing is copied."""
        for name, value in part.items():
            self[prefix + name], self._axes[prefix + name] = value, part.axes(name)

    def replaced(self, **values: Array | Table) -> "DeclaredState":
        """Return a view of this state in which some names have other values, of the same axes."""
        view = DeclaredState()
        view.include(self)
        view.update(values)
        return view

    def record(self, fields: type[Record]) -> Record:
        """Gather the values that a named tuple lists, which is how a kernel takes them."""
        return fields._make(self[name] for name in fields._fields)

    def axes(self, name: str) -> tuple[Axis, ...]:
        """Return the axes of an array, or those of a table's rows and columns."""
        value = self[name]
        return self._axes.get(name, value.rows.shape if isinstance(value, Table) else value.shape)

    def carry_over(self, old: "DeclaredState") -> bool:
        """Copy each old value to the position that stands for the same thing here, and say whether that was possible.

        It is impossible with fewer hashed slots than before. Positions that are new keep their values, and so do the
        rows of a table that were never written. `old` must have all the names that this state has.
        """
        grown = []
        for name, value in self.items():
            axes, old_axes = self.axes(name), old.axes(name)
            slots, old_slots = slots_in(*axes), slots_in(*old_axes)
            if slots and old_slots and slots.shares_tokens(old_slots):
                if slots.count < old_slots.count:
                    return False
                if slots.count > old_slots.count and isinstance(value, Table):
                    grown.append((value.clock, old_slots.count))
            if isinstance(value, Table):
                rows = align(axes[0], old_axes[0], among=old[name].changed_since(0))
                value.take_rows(old[name], rows, columns=align(axes[1], old_axes[1]))
            else:
                pairs = [align(axis, old_axis) for axis, old_axis in zip(axes, old_axes, strict=True)]
                value[np.ix_(*(pair.new for pair in pairs))] = old[name][np.ix_(*(pair.old for pair in pairs))]
        for clock, old_count in grown:  # last, because tables may share a clock
            clock[GROWN_AT], clock[FORMER_SLOTS] = clock[0], clock[FORMER_SLOTS] or old_count
        return True


def copy_state(source: State, target: State, since: Mapping[str, int] | None = None) -> None:
    """Make `target` equal `source`, which has the same shapes. `since` has ticks at which their tables were equal."""
    for name, value in source.items():
        copy: Any = target[name]
        if isinstance(value, Table):
            copy.copy_from(value, (since or {}).get(name, 0))
        else:
            copy[...] = value


def flat_arrays(state: State) -> list[Array]:
    """List every array of a state, with the three of each table."""
    return [array for value in state.values() for array in (value if isinstance(value, Table) else [value])]


def state_bytes(state: State) -> int:
    return sum(array.nbytes for array in flat_arrays(state))
