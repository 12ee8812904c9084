"""Three-way merging of named state: the stored one, a trainer's own, and the base that both grew from."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self, cast

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.core.state import State, Table


class BaseRows(NamedTuple):
    """What the rows that a trainer changed held before."""

    indices: Array
    rows: Array
    stamps: Array
    clock: int

    @classmethod
    def of(cls, base: Table, own: Table) -> Self:
        index = own.changed_since(base.clock[0])
        return cls(index, base.rows[index], base.stamps[index], int(base.clock[0]))


class ChangedRows(NamedTuple):
    """The rows that a trainer changed. Its events count as coming after the others', so its stamps move on."""

    indices: Array
    stored: Table
    own: Array
    own_stamps: Array
    base: BaseRows
    own_events: int
    other_events: int

    @property
    def places(self) -> Array:
        return self.indices

    @property
    def is_contested(self) -> Array:
        """Whether another trainer changed the row too."""
        return self.stored.stamps[self.indices] > self.base.clock

    def write(self, rows: Array, kept: Array | slice = slice(None), indices: Array | None = None) -> None:
        """Store the `kept` ones of these rows, at `indices` if not at their own, and move the clock on."""
        indices = (self.indices if indices is None else indices)[kept]
        self.stored.rows[indices], self.stored.stamps[indices] = rows[kept], self.own_stamps[kept] + self.other_events
        self.stored.clock[0] += self.own_events


Rows = ChangedRows


def _widened(array: Array, shape: tuple[int, ...]) -> Array:
    """New classes may have widened an array since its base was copied."""
    return (
        array if array.shape == shape else np.pad(array, [(0, n - m) for m, n in zip(array.shape, shape, strict=True)])
    )


@dataclass(frozen=True)
class Merge:
    """Its methods write into `stored`."""

    stored: State
    own: State
    base: dict[str, Array | BaseRows]
    share: float  # the trainer's, of all events since the base
    prefix: str = ""

    def within(self, prefix: str) -> Self:
        return replace(self, prefix=self.prefix + prefix)

    def arrays(self, name: str) -> tuple[Array, Array, Array]:
        """Stored, own and base."""
        stored, own, base = (cast(Array, side[self.prefix + name]) for side in (self.stored, self.own, self.base))
        return stored, own, _widened(base, own.shape)

    def rows(self, name: str) -> ChangedRows:
        stored, own = (cast(Table, side[self.prefix + name]) for side in (self.stored, self.own))
        base = cast(BaseRows, self.base[self.prefix + name])
        rows, events = own.rows[base.indices], (int(table.clock[0]) - base.clock for table in (own, stored))
        base = base._replace(rows=_widened(base.rows, rows.shape))
        return ChangedRows(base.indices, stored, rows, own.stamps[base.indices], base, *events)

    def add(self, *names: str) -> None:
        for stored, own, base in map(self.arrays, names):
            stored += own - base

    def average(self, *names: str) -> None:
        for stored, own, _ in map(self.arrays, names):
            stored += self.share * (own - stored)

    def take(self, *names: str) -> None:
        """The trainer's own, if it changed any of them."""
        sides = list(map(self.arrays, names))
        if any(not np.array_equal(own, base) for _, own, base in sides):
            for stored, own, _ in sides:
                stored[...] = own
