"""Three-way merging of named state, for several trainers that share one model.

The three sides are the *stored* state, which other trainers may have changed, this trainer's *own*, and the *base*
that both grew from. The result is written into the stored side.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self, cast

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.core.state import State, Table


class BaseRows(NamedTuple):
    """The rows of a table that a trainer has changed, as they were in the base."""

    indices: Array
    rows: Array
    stamps: Array
    clock: int  # the base's tick

    @classmethod
    def of(cls, base: Table, own: Table) -> Self:
        index = own.changed_since(base.clock[0])
        return cls(index, base.rows[index], base.stamps[index], int(base.clock[0]))


class ChangedRows(NamedTuple):
    """The rows of a table that a trainer has changed. Its events count as coming after those of the other trainers."""

    indices: Array
    stored: Table
    own: Array  # [indices, columns]
    own_stamps: Array
    base: BaseRows
    own_events: int  # since the base
    other_events: int

    @property
    def is_contested(self) -> Array:
        """For each row, whether another trainer has changed it too."""
        return self.stored.stamps[self.indices] > self.base.clock

    def write(self, rows: Array, kept: Array | slice = slice(None), indices: Array | None = None) -> None:
        """Store the `kept` ones of the merged `rows`, at other `indices` if given, and advance the table's clock."""
        indices = (self.indices if indices is None else indices)[kept]
        self.stored.rows[indices] = rows[kept]
        self.stored.stamps[indices] = self.own_stamps[kept] + self.other_events
        self.stored.clock[0] += self.own_events


class MergeSides(NamedTuple):
    """The three versions of one array."""

    stored: Array
    own: Array
    base: Array


def _widened(array: Array, shape: tuple[int, ...]) -> Array:
    """Pad a base with zeros, since new classes may have widened the array after it was copied."""
    missing = [(0, after - before) for before, after in zip(array.shape, shape, strict=True)]
    return array if array.shape == shape else np.pad(array, missing)


@dataclass(frozen=True)
class Merge:
    """One merge of a trainer's state. `add`, `average` and `take` are ready rules; `arrays` and `rows` serve others."""

    stored: State
    own: State
    base: dict[str, Array | BaseRows]
    share: float  # of all trainers' events since the base, those of this one
    prefix: str = ""

    def within(self, prefix: str) -> Self:
        """Return the merge of the names that start with `prefix`, which they then go without."""
        return replace(self, prefix=self.prefix + prefix)

    def arrays(self, name: str) -> MergeSides:
        """Return the three sides of an array."""
        stored, own, base = (cast(Array, side[self.prefix + name]) for side in (self.stored, self.own, self.base))
        return MergeSides(stored, own, _widened(base, own.shape))

    def rows(self, name: str) -> ChangedRows:
        """Return the rows of a table that the trainer has changed."""
        stored, own = (cast(Table, side[self.prefix + name]) for side in (self.stored, self.own))
        base = cast(BaseRows, self.base[self.prefix + name])
        own_events, other_events = (int(table.clock[0]) - base.clock for table in (own, stored))
        rows, stamps = own.rows[base.indices], own.stamps[base.indices]
        base = base._replace(rows=_widened(base.rows, rows.shape))
        return ChangedRows(base.indices, stored, rows, stamps, base, own_events, other_events)

    def add(self, *names: str) -> None:
        """Add the trainer's changes to these arrays, as suits counts."""
        for stored, own, base in map(self.arrays, names):
            stored += own - base

    def average(self, *names: str) -> None:
        """Move these arrays towards the trainer's own by its share, as suits weights."""
        for stored, own, _ in map(self.arrays, names):
            stored += self.share * (own - stored)

    def take(self, *names: str) -> None:
        """Replace all these arrays with the trainer's own, if it has changed any of them."""
        sides = list(map(self.arrays, names))
        if any(not np.array_equal(own, base) for _, own, base in sides):
            for stored, own, _ in sides:
                stored[...] = own
