"""A grid of untyped values that kernels can read: one MessagePack buffer, and where each value starts.

Every input form is turned into this, so the rules for values are written once. The buffer always
comes from our own encoders, never from outside.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self, TypeAlias

import msgspec
import numpy as np

from stream_learner.core.hashing import finish
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.events.rejections import TOO_DEEP, Rejection

NULL, BOOLEAN, NATURAL, NEGATIVE, FLOAT, STRING, LIST, OBJECT, OTHER = range(9)
NIL = 0xC0
EMPTY_OBJECT = 0x80
FLOAT_64, INT_64, _ARRAY_32 = 0xCB, 0xD3, 0xDD
LIST_HEADER_BYTES = 5
UNPACKABLE = (OverflowError, UnicodeEncodeError, RecursionError)
_KNOWN, _NESTING = 256, 100

Row: TypeAlias = tuple[Any, ...]


@inline
def _big_endian(data: Array, at: int, size: int) -> int:
    value = 0
    for index in range(np.uint64(at), np.uint64(at + size)):
        value = (value << 8) | data[index]
    return value


@inline
def read(data: Array, at: int) -> tuple[int, int, int]:
    """Return the type of the value at `at`, its content, and where its header ends.

    The content is an integer's or a float's 64 bits, a length in bytes, or a number of items.
    """
    tag = int(np.int64(data[np.uint64(at)]))
    at += 1
    if tag < 0x80:
        return NATURAL, tag, at
    if 0xA0 <= tag < 0xC0:
        return STRING, tag & 0x1F, at
    if tag == FLOAT_64:
        return FLOAT, _big_endian(data, at, 8), at + 8
    if tag == NIL:
        return NULL, 0, at
    return _read_rare(data, tag, at)


@kernel
def _read_rare(data: Array, tag: int, at: int) -> tuple[int, int, int]:
    """Do what `read` does, for the MessagePack tags that are too rare to be worth inlining."""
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
        kind, size = STRING, 1 << (tag - 0xD9)
    else:
        kind, size = LIST if tag <= 0xDD else OBJECT, 2 << (tag & 1)
    return kind, _big_endian(data, at, size), at + size


@inline
def as_float(bits: int) -> float:
    return np.int64(bits).view(np.float64)


@inline
def as_number(kind: int, content: int) -> float:
    """Turn what `read` gave for a boolean, an integer or a float into a float."""
    return as_float(content) if kind == FLOAT else float(np.uint64(content)) if kind == NATURAL else float(content)


@inline
def is_list(data: Array, at: int) -> bool:
    tag = data[np.uint64(at)]
    return tag & 0xF0 == 0x90 or tag & 0xFE == 0xDC


@inline
def skip(data: Array, at: int) -> int:
    """Return where the value at `at` ends."""
    pending = 1
    while pending:
        kind, content, at = read(data, at)
        pending -= 1
        if kind == LIST:
            pending += content
        elif kind == OBJECT:
            pending += 2 * content
        elif kind >= STRING:
            at += content
    return at


@kernel
def locate(data: Array, starts: Array) -> None:
    """Find where each value of a packed list of rows starts."""
    at = read(data, 0)[2]
    for row in range(starts.shape[0]):
        at = read(data, at)[2]
        for column in range(starts.shape[1]):
            starts[row, column] = at
            at = skip(data, at)


@kernel
def _total_size(data: Array, starts: Array) -> int:
    total = 0
    for start in starts:
        total += skip(data, start) - start
    return total


@inline
def write_header(out: Array, at: int, tag: int, content: int, size: int) -> int:
    """Write a tag and `size` bytes of content, and return where they end."""
    out[at] = tag
    for index in range(size):
        out[at + 1 + index] = (content >> (8 * (size - 1 - index))) & 0xFF
    return at + 1 + size


@kernel
def gather(data: Array, starts: Array, limit: int, stand_in: int, out: Array) -> int:
    """Copy some values into one packed list, and return its size. One of more than `limit` bytes gives `stand_in`."""
    at = write_header(out, 0, _ARRAY_32, len(starts), 4)
    for start in starts:
        size = skip(data, start) - start
        if size > limit:
            at = write_header(out, at, stand_in, 0, 0)
        else:
            for offset in range(size):
                out[at + offset] = data[start + offset]
            at += size
    return at


@kernel
def _find_distinct(data: Array, starts: Array, column: int, known: Array, firsts: Array, indices: Array) -> int:
    """Write what `Cells.distinct` returns, and return the number of `firsts`.

    Only cells of up to 15 bytes are compared. `known` holds the bytes and the index of some, by their hash.
    """
    count = 0
    for row in range(len(indices)):
        start = starts[row, column]
        size = skip(data, start) - start
        middle = min(size, 8)
        head, tail = _big_endian(data, start, middle), _big_endian(data, start + middle, min(size, 15) - middle) << 8
        entry = known[finish(np.uint64(head + 31 * tail)) % np.uint64(_KNOWN)]
        if size > 15 or entry[0] != head or entry[1] != tail + size:
            entry[0], entry[1], entry[2], firsts[count] = head, tail + size, count, start
            count += 1
        indices[row] = entry[2]
    return count


def _plain(value: Any) -> Any:
    """Convert a value that msgspec cannot pack."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    if isinstance(value, datetime):  # pandas' Timestamp
        return value.isoformat()
    if isinstance(value, str) or type(value).__name__ in ("Interval", "Period"):
        return "".join(str(value))
    return msgspec.msgpack.Ext(0, b"")  # reads as OTHER, which no field accepts


unpack: Callable[[Any], list[Any]] = msgspec.msgpack.Decoder(ext_hook=lambda code, data: {}).decode
pack = msgspec.msgpack.Encoder(enc_hook=_plain).encode


@dataclass
class Cells:
    """The values of some events, with a row for each event, rejected ones included, and a column for each key."""

    data: Array  # read-only bytes
    starts: Array  # [rows, columns]
    rejections: dict[int, Rejection]  # by row

    @classmethod
    def from_rows(cls, rows: list[Row], width: int, rejections: dict[int, Rejection]) -> Self:
        """Pack rows of Python values. One that cannot be packed is added to `rejections`."""
        try:
            packed = pack(rows)
        except UNPACKABLE:
            packed = pack([_packable(row, index, rejections) for index, row in enumerate(rows)])
        cells = cls(np.frombuffer(packed, np.uint8), np.empty((len(rows), width), np.int64), rejections)
        locate(cells.data, cells.starts)
        return cells

    def accepted(self) -> Array:
        """Return `starts` without the rejected rows."""
        return np.delete(self.starts, list(self.rejections), axis=0) if self.rejections else self.starts

    def gather(self, starts: Array, limit: int = 2**62, stand_in: int = NIL) -> Array:
        """Pack some cells as one list, for `unpack`. One of more than `limit` bytes gives `stand_in`."""
        starts = np.ascontiguousarray(starts)
        out = np.empty(LIST_HEADER_BYTES + _total_size(self.data, starts), np.uint8)
        return out[: gather(self.data, starts, limit, stand_in, out)]

    def distinct(self, starts: Array, column: int) -> tuple[Array, Array]:
        """Return the starts of a column's cells with most repeats left out, and each cell's index among those."""
        firsts, indices = np.empty(len(starts), np.int64), np.empty(len(starts), np.int64)
        count = _find_distinct(self.data, starts, column, np.zeros((_KNOWN, 3), np.int64), firsts, indices)
        return firsts[:count], indices

    def replace(self, rows: Array, columns: Array, values: list[Any]) -> None:
        """Put new values into some cells."""
        added = Cells.from_rows([tuple(values)], len(values), {})
        self.starts[rows, columns] = added.starts[0] + len(self.data)
        self.data = np.frombuffer(b"".join((self.data.data, added.data.data)), np.uint8)


def _packable(row: Row, index: int, rejections: dict[int, Rejection]) -> Row:
    """Return the row, mended if it needs to be, or else reject it."""
    with suppress(*UNPACKABLE):
        pack([row])
        return row
    try:
        mended = tuple(_long_integers_as_text(row, _NESTING))
        pack(mended)
        return mended
    except RecursionError:
        rejections[index] = Rejection("too_deep", TOO_DEEP)
    except UnicodeEncodeError:
        rejections[index] = Rejection("not_utf8", "text holds half of a surrogate pair")
    except (OverflowError, ValueError):
        rejections[index] = Rejection("bad_value", "an integer is too long")
    return (None,) * len(row)


def _long_integers_as_text(value: Any, depth: int) -> Any:
    if depth == 0:
        raise RecursionError
    if isinstance(value, list | tuple):
        return [_long_integers_as_text(item, depth - 1) for item in value]
    if isinstance(value, dict):
        return {key: _long_integers_as_text(item, depth - 1) for key, item in value.items()}
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value
