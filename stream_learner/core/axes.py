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


def align(new: Axis, old: Axis) -> Pairs:
    """Pair the positions of two versions of an axis.

    >>> [side.tolist() for side in align(Concat(1, Grid(("b", "c"), 2)), Concat(1, Grid(("a", "b"), 2)))]
    [[0, 1, 2], [0, 3, 4]]
    """
    pairs = np.zeros((2, 0), np.int64)
    match new, old:
        case int(), int():
            pairs = np.tile(np.arange(min(new, old)), (2, 1))
        case tuple(), tuple():
            position = {name: index for index, name in enumerate(old) if name is not None}
            found = [(index, position[name]) for index, name in enumerate(new) if name in position]
            pairs = np.array(found, np.int64).reshape(-1, 2).T
        case Slots(), Slots() if new.shares_tokens(old):
            # A slot is the low bits of a hash. The spill of one copy falls on the first slots of the next.
            positions, copies = np.arange(old.count + min(new.spill, old.spill)), np.arange(0, new.count, old.count)
            return Pairs(np.add.outer(copies, positions).ravel(), np.tile(positions, len(copies)))
        case Concat(), Concat():
            start = np.zeros((2, 1), np.int64)
            for part, old_part in zip(new.parts, old.parts, strict=True):
                pairs = np.hstack([pairs, start + align(part, old_part)])
                start += [[length(part)], [length(old_part)]]
        case Grid(), Grid():
            pairs = np.zeros((2, 1), np.int64)
            for part, old_part in zip(new.parts, old.parts, strict=True):
                starts = pairs * [[length(part)], [length(old_part)]]
                pairs = (starts[:, :, None] + np.array(align(part, old_part))[:, None]).reshape(2, -1)
    return Pairs(*pairs)
