"""A grid of untyped values that kernels can read: one MessagePack buffer, and where each value starts.

Every input form is turned into this, so the rules for values are written once. The buffer always
comes from our own encoders, never from outside.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from stream_learner.features.hashing import finish
from stream_learner.jit import Array, Call, bound, inline, kernel

NULL, BOOLEAN, NATURAL, NEGATIVE, FLOAT, TEXT, LIST, OBJECT, OTHER = range(9)
NIL = 0xC0
EMPTY_OBJECT = 0x80
FLOAT_64, INT_64, _ARRAY_32 = 0xCB, 0xD3, 0xDD
_KNOWN = 256
_DOT = ord(".")


@inline
def _big_endian(data: Array, at: int, size: int) -> int:
    value = 0
    for index in range(np.uint64(at), np.uint64(at + size)):
        value = (value << 8) | data[index]
    return value


@inline
def read(data: Array, at: int) -> tuple[int, int, int]:
    """The kind of the value at `at`, its content, and where its header ends.

    The content is an integer's or a float's 64 bits, a length in bytes, or a number of items.
    """
    tag = int(np.int64(data[np.uint64(at)]))
    at += 1
    if tag < 0x80:
        return NATURAL, tag, at
    if 0xA0 <= tag < 0xC0:
        return TEXT, tag & 0x1F, at
    if tag == FLOAT_64:
        return FLOAT, _big_endian(data, at, 8), at + 8
    if tag == NIL:
        return NULL, 0, at
    return _read_rare(data, tag, at)


@kernel
def _read_rare(data: Array, tag: int, at: int) -> tuple[int, int, int]:
    if tag < 0xA0:
        return OBJECT if tag < 0x90 else LIST, tag & 0x0F, at
    if tag >= 0xE0:
        return NEGATIVE, tag - 256, at
    if tag <= 0xC3:
        return BOOLEAN, tag & 1, at
    if tag <= 0xC6:
        kind, size = OTHER, 1 << (tag - 0xC4)
    elif tag <= 0xC9:
        size = 1 << (tag - 0xC7)
        return OTHER, _big_endian(data, at, size), at + size + 1
    elif tag <= 0xCF:
        kind, size = NATURAL, 1 << (tag - 0xCC)
    elif tag <= 0xD3:
        size = 1 << (tag - 0xD0)
        value = (_big_endian(data, at, size) << (64 - 8 * size)) >> (64 - 8 * size)
        return NEGATIVE if value < 0 else NATURAL, value, at + size
    elif tag <= 0xD8:
        return OTHER, 1 << (tag - 0xD4), at + 1
    elif tag <= 0xDB:
        kind, size = TEXT, 1 << (tag - 0xD9)
    else:
        kind, size = LIST if tag <= 0xDD else OBJECT, 2 << (tag & 1)
    return kind, _big_endian(data, at, size), at + size


@inline
def as_float(bits: int) -> float:
    return np.int64(bits).view(np.float64)


@inline
def as_number(kind: int, content: int) -> float:
    """Of a kind from BOOLEAN to FLOAT."""
    return as_float(content) if kind == FLOAT else float(np.uint64(content)) if kind == NATURAL else float(content)


@inline
def is_list(data: Array, at: int) -> bool:
    tag = data[np.uint64(at)]
    return tag & 0xF0 == 0x90 or tag & 0xFE == 0xDC


@inline
def skip(data: Array, at: int) -> int:
    """Where the value at `at` ends."""
    pending = 1
    while pending:
        kind, content, at = read(data, at)
        pending -= 1
        if kind == LIST:
            pending += content
        elif kind == OBJECT:
            pending += 2 * content
        elif kind >= TEXT:
            at += content
    return at


@kernel
def _locate(data: Array, starts: Array) -> None:
    at = read(data, 0)[2]
    for row in range(starts.shape[0]):
        at = read(data, at)[2]
        for column in range(starts.shape[1]):
            starts[row, column] = at
            at = skip(data, at)


@inline
def _begins_path(data: Array, at: int, length: int, path: Array, done: int) -> bool:
    end = done + length
    if end > len(path) or (end < len(path) and path[end] != _DOT):
        return False
    index = 0
    while index < length and data[at + index] == path[done + index]:
        index += 1
    return index == length


@inline
def _follow(data: Array, at: int, path: Array) -> int:
    """Where the dotted `path` leads from the object at `at`, or -1. The longest matching key wins."""
    done = 0
    while done < len(path) and at >= 0:
        kind, entries, entry = read(data, at)
        at, longest = -1, -1
        for _ in range(entries if kind == OBJECT else 0):
            key_kind, length, key = read(data, entry)
            value = skip(data, entry)
            if key_kind == TEXT and length > longest and _begins_path(data, key, length, path, done):
                at, longest = value, length
            entry = skip(data, value)
        done += longest + 1
    return at


@kernel
def _reach(data: Array, starts: Array, column: int, objects: Array, key: int, path: Array) -> None:
    for row in range(len(objects)):
        if data[starts[row, column]] == NIL:
            found = _follow(data, objects[row, key], path)
            if found >= 0:
                starts[row, column] = found


@kernel
def _measure(data: Array, starts: Array, sizes: Array) -> int:
    total = 0
    for index in range(len(starts)):
        sizes[index] = skip(data, starts[index]) - starts[index]
        total += sizes[index]
    return total


@inline
def write_header(out: Array, at: int, tag: int, content: int, size: int) -> int:
    out[at] = tag
    for index in range(size):
        out[at + 1 + index] = (content >> (8 * (size - 1 - index))) & 0xFF
    return at + 1 + size


@kernel
def _gather(data: Array, starts: Array, sizes: Array, limit: int, stand_in: int, out: Array) -> int:
    at = write_header(out, 0, _ARRAY_32, len(starts), 4)
    for index in range(len(starts)):
        if sizes[index] > limit:
            at = write_header(out, at, stand_in, 0, 0)
        else:
            for offset in range(sizes[index]):
                out[at + offset] = data[starts[index] + offset]
            at += sizes[index]
    return at


@kernel
def _find_distinct(data: Array, starts: Array, column: int, known: Array, firsts: Array, places: Array) -> int:
    """Only cells of up to 15 bytes are compared. `known` holds the bytes and the place of some, by their hash."""
    count = 0
    for row in range(len(places)):
        start = starts[row, column]
        size = skip(data, start) - start
        middle = min(size, 8)
        head, tail = _big_endian(data, start, middle), _big_endian(data, start + middle, min(size, 15) - middle) << 8
        entry = known[finish(np.uint64(head + 31 * tail)) % np.uint64(_KNOWN)]
        if size > 15 or entry[0] != head or entry[1] != tail + size:
            entry[0], entry[1], entry[2], firsts[count] = head, tail + size, count, start
            count += 1
        places[row] = entry[2]
    return count


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    if isinstance(value, datetime):  # pandas' Timestamp
        return value.isoformat()
    if isinstance(value, str) or type(value).__name__ in ("Interval", "Period"):
        return "".join(str(value))
    return msgspec.msgpack.Ext(0, b"")  # reads as OTHER, which no field accepts


_decoder = msgspec.msgpack.Decoder(ext_hook=lambda code, data: {})
pack = msgspec.msgpack.Encoder(enc_hook=_plain).encode


def unpack(packed: Array) -> list[Any]:
    return _decoder.decode(packed.data)


class Packed(NamedTuple):
    """One column's values."""

    data: Array
    starts: Array


@dataclass
class Cells:
    data: Array  # read-only bytes
    starts: Array  # [rows, columns]

    @classmethod
    def from_packed(cls, packed: bytes | memoryview, rows: int, columns: int, call: Call = operator.call) -> Self:
        """From `pack` of a list of equally long tuples."""
        cells = cls(np.frombuffer(packed, np.uint8), np.empty((rows, columns), np.int64))
        call(_locate, cells.data, cells.starts)
        return cells

    def reach(self, column: int, objects: Array, key: int, path: Array, call: Call = operator.call) -> None:
        """Fill the null cells of a column with what `path` finds inside the column `key` of `objects`."""
        call(_reach, self.data, self.starts, column, objects, key, path)

    def gather(self, starts: Array, limit: int = 2**62, stand_in: int = NIL) -> Array:
        """Some cells as one list, for `unpack`. One of more than `limit` bytes gives `stand_in`."""
        starts = np.ascontiguousarray(starts)
        sizes = np.empty_like(starts)
        out = np.empty(5 + _measure(self.data, starts, sizes), np.uint8)
        return out[: _gather(self.data, starts, sizes, limit, stand_in, out)]

    def bind_values(self, starts: Array, limit: int) -> Callable[[], list[Any] | None]:
        """Gives the values that are then at `starts`, or None if they take more than `limit` bytes together."""
        sizes, out = np.empty_like(starts), np.empty(5 + limit, np.uint8)
        measure, gather = (
            bound(_measure, self.data, starts, sizes),
            bound(_gather, self.data, starts, sizes, limit, NIL, out),
        )
        view = out.data
        return lambda: _decoder.decode(view[: gather()]) if measure() <= limit else None

    def distinct(self, starts: Array, column: int) -> tuple[Array, Array]:
        """The starts of a column's cells with most repeats left out, and the place of each cell among those."""
        firsts, places = np.empty(len(starts), np.int64), np.empty(len(starts), np.int64)
        count = _find_distinct(self.data, starts, column, np.zeros((_KNOWN, 3), np.int64), firsts, places)
        return firsts[:count], places

    def replace(self, rows: Array, columns: Array, values: list[Any]) -> None:
        added = Cells.from_packed(pack([values]), 1, len(values))
        self.starts[rows, columns] = added.starts[0] + len(self.data)
        self.data = np.frombuffer(b"".join((self.data.data, added.data.data)), np.uint8)
