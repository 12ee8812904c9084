"""Finding each field among an event's top-level keys. A dotted field may be such a key, or reach into one."""

from collections.abc import Container, Sequence
from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.errors import DataError, suggestion
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.events.cells import NIL, OBJECT, STRING, read, skip

_DOT = ord(".")


def root(field: str) -> str:
    """Return the top-level key that a dotted field reaches into."""
    first, _, rest = field.partition(".")
    return first if rest else field


def top_level_keys(fields: list[str]) -> list[str]:
    """List the keys that a container must read for these fields."""
    return list(dict.fromkeys([*fields, *map(root, fields)]))


def has_column(field: str, names: Container[str]) -> bool:
    """Say whether a table with these columns can hold the field."""
    return field in names or root(field) in names


def require_fields(fields: Sequence[str], names: Sequence[str], source: str, advice: str = "") -> None:
    """Raise `DataError` unless a table with these columns can hold all the fields."""
    present = set(names)
    for field in fields:
        if not has_column(field, present):
            shown = ", ".join(repr(name[:40]) for name in names[:6]) + (", ..." if len(names) > 6 else "")
            hint = suggestion(field, present.difference(fields)) or f"; its columns are {shown}{advice}"
            raise DataError(f"{source} has no column {field!r}{hint}")


class Paths(NamedTuple):
    """Where some fields are among their `top_level_keys`."""

    keys: Array  # for each field, the index of the key that is spelled like it
    dotted: Array  # for each dotted field: its index, that of its root, and where the rest of it is in `text`
    text: Array

    @classmethod
    def of(cls, fields: list[str]) -> Self:
        index_of = {key: index for index, key in enumerate(top_level_keys(fields))}
        dotted, text = [], bytearray()
        for index, field in enumerate(fields):
            if rest := field.partition(".")[2].encode():
                dotted.append((index, index_of[root(field)], len(text), len(text) + len(rest)))
                text += rest
        keys = np.array([index_of[field] for field in fields], np.uint64)
        return cls(keys, np.array(dotted, np.int64).reshape(-1, 4), np.array(text, np.uint8))


@inline
def _begins_path(data: Array, at: int, length: int, path: Array, done: int) -> bool:
    """Say whether the key at `at` is the next whole steps of `path`, of which `done` bytes have been followed."""
    end = done + length
    if end > len(path) or (end < len(path) and path[end] != _DOT):
        return False
    index = 0
    while index < length and data[at + index] == path[done + index]:
        index += 1
    return index == length


@inline
def _follow(data: Array, at: int, path: Array) -> int:
    """Return where the dotted `path` leads from the object at `at`, or -1. The longest matching key wins."""
    done = 0
    while done < len(path) and at >= 0:
        kind, entries, entry = read(data, at)
        if kind != OBJECT:
            return -1
        at, longest = -1, -1
        for _ in range(entries):
            key_kind, length, key = read(data, entry)
            value = skip(data, entry)
            if key_kind == STRING and length > longest and _begins_path(data, key, length, path, done):
                at, longest = value, length
            entry = skip(data, value)
        done += longest + 1
    return at


@kernel
def find_fields(data: Array, by_key: Array, paths: Paths, by_field: Array) -> None:
    """Turn the starts of cells by key into their starts by field."""
    for row in range(np.uint64(len(by_field))):
        for field in range(np.uint64(len(paths.keys))):
            by_field[row, field] = by_key[row, paths.keys[field]]
    for index in range(len(paths.dotted)):
        dotted, key, start, end = paths.dotted[index]
        for row in range(len(by_field)):
            if data[by_field[row, dotted]] == NIL:
                found = _follow(data, by_key[row, key], paths.text[start:end])
                if found >= 0:
                    by_field[row, dotted] = found
