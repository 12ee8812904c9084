"""A tree in the user's terms: one rule for each leaf."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from stream_learner.core.jit import Array
from stream_learner.features.encoded import Layout
from stream_learner.learners.base import Legend
from stream_learner.learners.trees import storage as at
from stream_learner.learners.trees.splits import BEYOND_ALL


class _Range(NamedTuple):
    """What the splits on a path leave of a number."""

    low: float = -math.inf
    high: float = math.inf
    has_missing: bool = True
    saw_missing: bool = False  # until a split has, its rule for missing numbers is not worth a mention

    def cut(self, node: Array, is_taken: bool) -> "_Range":
        low, high = (
            (max(self.low, node[at.THRESHOLD]), self.high)
            if is_taken
            else (self.low, min(self.high, node[at.THRESHOLD]))
        )
        has_missing = self.has_missing and (node[at.TAKES_MISSING] > 0) == is_taken
        return _Range(low, high, has_missing, self.saw_missing or node[at.SAW_MISSING] > 0)

    def text(self, name: str, deviation: float) -> str:
        """Bounds are rounded to a ten-thousandth of the number's deviation."""
        if self.low >= min(self.high, BEYOND_ALL):
            return f"{name} is missing"
        has_low, has_high = self.low > -math.inf, self.high < BEYOND_ALL
        if not (has_low or has_high):
            return f"{name} is not missing"
        places = 4 - math.floor(math.log10(deviation)) if deviation > 0 else 15
        low, high = (
            f"{round(float(bound), places):.15g}" if abs(bound) < 1e300 else f"{bound:g}" for bound in self[:2]
        )
        text = f"{name} <= {high}" if has_high else f"{name} > {low}"
        text = f"{low} < {text}" if has_low and has_high else text
        return f"({text} or missing)" if self.has_missing and self.saw_missing else text


# By field and split. A field's range, and all the tokens that it must lack, are gathered under split 0.
_Path: TypeAlias = dict[tuple[int, int], Any]


class RuleWriter:
    def __init__(self, layout: Layout, legend: Legend) -> None:
        self._fields, self._numbers = layout.field_names, len(layout.numbers)
        self._deviations, self._slots = legend.scale.deviations, legend.slots
        self._names: dict[int, dict[int, list[str]]] = {}  # by a split's mask, and then by slot

    def conditions(self, nodes: Array) -> Iterator[tuple[int, list[str]]]:
        """Each leaf of a tree, with what an event must meet to reach it."""
        pending: list[tuple[int, int, float, _Path]] = [(0, 0, nodes[0, at.FIRST], {})]
        seen = set()  # in a forged model, paths could meet again and again
        while pending:
            leaf, last, link, path = pending.pop()
            if not last + 1 <= link < len(nodes) or int(link) in seen:
                yield (
                    leaf,
                    [self._text(key, span) for key, span in path.items()],
                )
                continue
            last, node = int(link), nodes[int(link)]
            seen.add(last)
            pending.append((last, last, node[at.FIRST], self._extended(path, last, node, True)))
            pending.append((leaf, last, node[at.NEXT], self._extended(path, last, node, False)))

    def _text(self, key: tuple[int, int], found: _Range | list[str]) -> str:
        field, split = key
        if isinstance(found, _Range):
            return found.text(self._fields[field], self._deviations[field])
        return "not " * (split == 0) + (found[0] if len(found) == 1 else f"({' or '.join(sorted(found))})")

    def _extended(self, path: _Path, split: int, node: Array, is_taken: bool) -> _Path:
        field = int(node[at.FIELD]) % len(self._fields)
        if field < self._numbers:
            return path | {(field, 0): path.get((field, 0), _Range()).cut(node, is_taken)}
        slots, key = [int(slot) for slot in node[at.TOKENS :] if slot >= 0], (field, split * is_taken)
        names = [
            name for slot in slots for name in self._token_names(self._fields[field], slot, int(node[at.SLOTS]) - 1)
        ]
        return path | {key: path.get(key, []) + names}

    def _token_names(self, field: str, slot: int, mask: int) -> list[str]:
        """Tokens of other fields may share the slot. One too rare for its name to be kept goes by its slot."""
        if mask not in self._names:
            self._names[mask] = defaultdict(list)
            for name, own_slot in self._slots.items():
                self._names[mask][own_slot & mask].append(name)
        first = field.partition(" * ")[0]
        own = [name for name in self._names[mask][slot] if name.startswith((f"{first}=", f"{first}:", f"{first} "))]
        return [name for name in own if (" * " in name) >= (" * " in field)] or [f"{field}=#{slot}"]
