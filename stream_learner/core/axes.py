"""The axes of state arrays. An axis says what each position stands for, so that state can move to another layout.

| Axis | Its positions | In another layout |
|---|---|---|
| an `int` | that many, such as classes or fixed columns | each keeps its index, as far as both reach |
| a tuple of names | one for each, such as `layout.numbers`; `None` is padding | each follows its name |
| `Slots` | those of the hash table | with more slots, the old ones repeat |
| `Concat` | several axes, one after another | each part by its own rule |
| `Grid` | several axes, flattened into one | each part by its own rule |
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from stream_learner.core.jit import Array


@dataclass(frozen=True)
class Slots:
    """The slots of a hash table, which hold the tokens of these namespaces."""

    count: int
    namespaces: tuple[str, ...]
    spill: int = 0  # positions after the last slot, where a class's row is the slot plus its index

    def shares_tokens(self, old: "Slots") -> bool:
        """Say whether the old slots hold any token that these are for."""
        return old.count > 0 and not set(self.namespaces).isdisjoint(old.namespaces)


class Concat:
    """Axes that lie one after another."""

    def __init__(self, *parts: "Axis") -> None:
        self.parts = parts


class Grid:
    """Every combination of the positions of some axes. The last one varies fastest."""

    def __init__(self, *parts: "Axis") -> None:
        self.parts = parts


Axis: TypeAlias = int | tuple[Hashable, ...] | Slots | Concat | Grid


class Pairs(NamedTuple):
    """The positions that stand for the same thing on a new and an old axis."""

    new: Array
    old: Array


def length(axis: Axis) -> int:
    """Return how many positions an axis has."""
    match axis:
        case Slots():
            return axis.count + axis.spill
        case Concat():
            return sum(map(length, axis.parts))
        case Grid():
            return math.prod(map(length, axis.parts))
    return len(axis) if isinstance(axis, tuple) else axis


def slots_in(*axes: Axis) -> Slots | None:
    """Return the hashed part of some axes, if they have one."""
    found = (slots_in(*axis.parts) if isinstance(axis, Concat | Grid) else axis for axis in axes)
    return next((axis for axis in found if isinstance(axis, Slots)), None)


def align(new: Axis, old: Axis, among: Array | None = None) -> Pairs:
    """Pair the positions of two versions of an axis. With `among`, only those old ones, at a cost in proportion.

    >>> [side.tolist() for side in align(Concat(1, Grid(("b", "c"), 2)), Concat(1, Grid(("a", "b"), 2)))]
    [[0, 1, 2], [0, 3, 4]]
    """
    positions = np.arange(length(old)) if among is None else among
    moved, sources = _move(new, old, positions)
    return Pairs(moved, positions[sources])


def _move(new: Axis, old: Axis, positions: Array) -> tuple[Array, Array]:
    """Return the new positions that some old `positions` move to, and for each the index of its source in those."""
    moved = sources = np.zeros(0, np.int64)
    match new, old:
        case int(), int():
            sources = np.flatnonzero(positions < new)
            moved = positions[sources]
        case tuple(), tuple():
            index_of = {name: index for index, name in enumerate(new) if name is not None}
            found = np.array([index_of.get(name, -1) for name in old], np.int64)[positions]
            moved, sources = found[found >= 0], np.flatnonzero(found >= 0)
        case Slots(), Slots() if new.shares_tokens(old):
            # A slot is the low bits of a hash. The spill of one copy falls on the first slots of the next.
            kept, copies = np.flatnonzero(positions < old.count + new.spill), np.arange(0, new.count, old.count)
            moved, sources = np.add.outer(copies, positions[kept]).ravel(), np.tile(kept, len(copies))
        case Concat(), Concat():
            start = old_start = 0
            for part, old_part in zip(new.parts, old.parts, strict=True):
                inside = np.flatnonzero((old_start <= positions) & (positions < old_start + length(old_part)))
                within, kept = _move(part, old_part, positions[inside] - old_start)
                moved, sources = np.r_[moved, start + within], np.r_[sources, inside[kept]]
                start, old_start = start + length(part), old_start + length(old_part)
        case Grid(), Grid() if len(positions):
            moved, sources = np.zeros_like(positions), np.arange(len(positions))
            coordinates = np.unravel_index(positions, [length(part) for part in old.parts])
            for part, old_part, along in zip(new.parts, old.parts, coordinates, strict=True):
                within, kept = _move(part, old_part, along[sources])
                moved, sources = moved[kept] * length(part) + within, sources[kept]
    return moved, sources
