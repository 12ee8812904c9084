"""JSON records and dicts into cells."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import astuple

from stream_learner import limits
from stream_learner.events.batch import Rejection, Unreadable
from stream_learner.events.cells import Cells, pack

Row = tuple[Any, ...]
UNPACKABLE = (OverflowError, UnicodeEncodeError, RecursionError)
_NESTING = 100
_TOO_DEEP = "nested too deeply"


def pack_rows(rows: list[Row], width: int, rejections: dict[int, Rejection]) -> Cells:
    try:
        packed = pack(rows)
    except UNPACKABLE:
        for index, row in enumerate(rows):
            try:
                pack([row])
            except UNPACKABLE:
                rows[index] = _packable_row(row, index, rejections)
        packed = pack(rows)
    return Cells.from_packed(packed, len(rows), width)


def _packable_row(row: Row, index: int, rejections: dict[int, Rejection]) -> Row:
    try:
        mended = tuple(_long_integers_as_text(row, _NESTING))
        pack(mended)
        return mended
    except RecursionError:
        rejections[index] = Rejection("too_deep", _TOO_DEEP)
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


def parse_object(record: Any) -> Mapping[str, Any]:
    """One record of any kind, by the standard `json`, which also takes Python's NaN and Infinity."""
    if record is None:
        raise Unreadable("tombstone", "the record has no value")
    if isinstance(record, bytes | bytearray | memoryview | str):
        if len(record) > limits.RECORD_BYTES:
            raise Unreadable("too_large", f"the record is larger than {limits.RECORD_BYTES >> 20} MiB")
        try:
            record = json.loads(record if isinstance(record, str) else str(record, "utf-8-sig"))
        except UnicodeDecodeError:
            raise Unreadable("not_utf8", "not valid UTF-8") from None
        except RecursionError:
            raise Unreadable("too_deep", _TOO_DEEP) from None
        except ValueError as error:
            raise Unreadable("not_json", f"not valid JSON: {error}") from None
    if not isinstance(record, Mapping):
        raise Unreadable("not_object", "not a JSON object")
    return record


def _are_plain_json(records: Sequence[Any]) -> bool:
    """Whether all are bytes of valid UTF-8 within the limit. msgspec checks neither in fields that it skips."""
    try:
        joined = b"\n".join(records)
        if len(joined) > limits.RECORD_BYTES and max(map(len, records)) > limits.RECORD_BYTES:
            return False
        return joined.isascii() or bool(joined.decode())
    except (TypeError, UnicodeDecodeError):
        return False


class RecordReader:
    """Picks the values of some top-level keys out of each record."""

    def __init__(self, keys: list[str]) -> None:
        self._keys = keys
        names = {f"key{index}": key for index, key in enumerate(keys)}
        struct = msgspec.defstruct("Event", [(name, Any, None) for name in names], rename=names, gc=False)
        self._decode = msgspec.json.Decoder(struct).decode

    def read(self, records: Sequence[Any]) -> tuple[Cells, dict[int, Rejection]]:
        rejections: dict[int, Rejection] = {}
        return pack_rows(self.rows(records, rejections), len(self._keys), rejections), rejections

    def rows(self, records: Sequence[Any], rejections: dict[int, Rejection]) -> list[Row]:
        if type(records[0]) is dict and set(map(type, records)) == {dict}:
            return [tuple(map(record.get, self._keys)) for record in records]
        return self._decode_all(records, rejections)

    def _decode_all(self, records: Sequence[Any], rejections: dict[int, Rejection]) -> list[Row]:
        rows: list[Row] = []
        remaining = iter(records if _are_plain_json(records) else map(_screened, records))
        while True:
            try:
                rows.extend(map(astuple, map(self._decode, remaining)))
            except (msgspec.DecodeError, RecursionError, TypeError, UnicodeError):
                rows.append(self._second_try(records[len(rows)], len(rows), rejections))
            else:
                return rows

    def _second_try(self, record: Any, index: int, rejections: dict[int, Rejection]) -> Row:
        try:
            return tuple(map(parse_object(record).get, self._keys))
        except Unreadable as error:
            rejections[index] = error.rejection
            return (None,) * len(self._keys)


def _screened(record: Any) -> Any:
    """The record, or None where the fast decoder must not have it."""
    if type(record) in (bytes, str) and len(record) <= limits.RECORD_BYTES and record.isascii():
        return record
    return record if _are_plain_json([record]) else None
