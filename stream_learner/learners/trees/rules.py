"""A tree in the user's terms: one rule for each leaf."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from stream_learner.core.jit import Array
from stream_learner.features.encoded import Layout
from stream_learner.learners.base import DescribeContext
from stream_learner.learners.trees.hoeffding import columns
from stream_learner.learners.trees.hoeffding.splits import BEYOND_ALL


class _Interval(NamedTuple):
    """The values of a number that pass all the splits on a path."""

    low: float = -math.inf
    high: float = math.inf
    has_missing: bool = True
    saw_missing: bool = False  # until a split has, its rule for missing numbers is not worth a mention

    def cut(self, node: Array, is_taken: bool) -> "_Interval":
        """Return what is left on one side of a split."""
        threshold = node[columns.THRESHOLD]
        low, high = (max(self.low, threshold), self.high) if is_taken else (self.low, min(self.high, threshold))
        has_missing = self.has_missing and (node[columns.TAKES_MISSING] > 0) == is_taken
        return _Interval(low, high, has_missing, self.saw_missing or node[columns.SAW_MISSING] > 0)

    def text(self, name: str, deviation: float) -> str:
        """Return the condition in words. Bounds are rounded to a ten-thousandth of the number's deviation."""
        if self.low >= min(self.high, BEYOND_ALL):
            return f"{name} is missing"
        has_low, has_high = self.low > -math.inf, self.high < BEYOND_ALL
        if not (has_low or has_high):
            return f"{name} is not missing"
        digits = 4 - math.floor(math.log10(deviation)) if deviation > 0 else 15
        low, high = (f"{round(float(end), digits):.15g}" if abs(end) < 1e300 else f"{end:g}" for end in self[:2])
        text = f"{name} <= {high}" if has_high else f"{name} > {low}"
        text = f"{low} < {text}" if has_low and has_high else text
        return f"({text} or missing)" if self.has_missing and self.saw_missing else text


# A path's conditions, by field and split. A field's interval, and all the tokens that it must lack, are under split 0.
_Path: TypeAlias = dict[tuple[int, int], Any]


class RuleWriter:
    """Writes the conditions on the path to each leaf, with the names of fields and tokens."""

    def __init__(self, layout: Layout, context: DescribeContext) -> None:
        self._fields, self._numbers = layout.field_names, len(layout.numbers)
        self._deviations, self._slots = context.scale.deviations, context.slots
        self._names: dict[int, dict[int, list[str]]] = {}  # by a split's mask, and then by slot

    def conditions(self, nodes: Array) -> Iterator[tuple[int, list[str]]]:
        """Yield each leaf of a tree, with the conditions that an event must meet to reach it."""
        # A leaf, the last split that was passed, the link to the next one, and the path so far.
        pending: list[tuple[int, int, float, _Path]] = [(0, 0, nodes[0, columns.FIRST_SPLIT], {})] if len(nodes) else []
        seen = set()  # in a forged model, paths could meet again and again
        while pending:
            leaf, last, link, path = pending.pop()
            if not last + 1 <= link < len(nodes) or int(link) in seen:
                yield leaf, [self._text(key, found) for key, found in path.items()]
                continue
            last, node = int(link), nodes[int(link)]
            seen.add(last)
            pending.append((last, last, node[columns.FIRST_SPLIT], self._extended(path, last, node, True)))
            pending.append((leaf, last, node[columns.NEXT_SPLIT], self._extended(path, last, node, False)))

    def _text(self, key: tuple[int, int], found: _Interval | list[str]) -> str:
        """Return one condition of a path in words."""
        field, split = key
        if isinstance(found, _Interval):
            return found.text(self._fields[field], self._deviations[field])
        return "not " * (split == 0) + (found[0] if len(found) == 1 else f"({' or '.join(sorted(found))})")

    def _extended(self, path: _Path, split: int, node: Array, is_taken: bool) -> _Path:
        """Return the path that goes on to one side of a split."""
        field = int(node[columns.FIELD]) % len(self._fields)
        if field < self._numbers:
            return path | {(field, 0): path.get((field, 0), _Interval()).cut(node, is_taken)}
        slots = [int(slot) for slot in node[columns.TOKENS :] if slot >= 0]
        key, mask = (field, split if is_taken else 0), int(node[columns.SLOTS]) - 1
        names = [name for slot in slots for name in self._token_names(self._fields[field], slot, mask)]
        return path | {key: path.get(key, []) + names}

    def _token_names(self, field: str, slot: int, mask: int) -> list[str]:
        """Return the names of a field's tokens in a slot. One too rare for its name to be kept goes by the slot."""
        if mask not in self._names:
            self._names[mask] = defaultdict(list)
            for name, own_slot in self._slots.items():
                self._names[mask][own_slot & mask].append(name)
        first = field.partition(" * ")[0]
        own = [name for name in self._names[mask][slot] if name.startswith((f"{first}=", f"{first}:", f"{first} "))]
        return [name for name in own if " * " in name or " * " not in field] or [f"{field}=#{slot}"]
