"""The container of single records, which is how events come from Kafka."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import astuple

from stream_learner.config.features import Features
from stream_learner.core import limits
from stream_learner.events.cells import Cells, Row
from stream_learner.events.formats.base import CELLS_PER_BATCH, Container
from stream_learner.events.formats.json_format import Json
from stream_learner.events.formats.registry import FORMATS
from stream_learner.events.rejections import Rejection, Unreadable

_NARROW_KEYS = 20  # up to which a larger batch of parsed records still stays in the processor's cache


def parse_object(record: Any) -> Mapping[str, Any]:
    """Parse one whole record with the first format that accepts it. Text is JSON, and a dict stays as it is."""
    if record is None:
        raise Unreadable("tombstone", "the record has no value")
    if isinstance(record, bytes | bytearray | memoryview | str):
        if len(record) > limits.RECORD_BYTES:
            raise Unreadable("too_large", f"the record is larger than {limits.RECORD_BYTES >> 20} MiB")
        if isinstance(record, str):
            return Json().parse(record)
        return next(format for format in FORMATS if format.accepts(bytes(record))).parse(bytes(record))
    if not isinstance(record, Mapping):
        raise Unreadable("not_object", "not a JSON object")
    return record


def _are_plain_json(records: Sequence[Any]) -> bool:
    """Say whether all are bytes of valid UTF-8 within the limit. msgspec checks neither in fields that it skips."""
    try:
        joined = b"\n".join(records)
        if len(joined) > limits.RECORD_BYTES and max(map(len, records)) > limits.RECORD_BYTES:
            return False
        return joined.isascii() or bool(joined.decode())
    except (TypeError, UnicodeDecodeError):
        return False


class RecordList(Container):
    """Any iterable of dicts or records. msgspec reads the usual JSON quickly, and any other goes to `parse_object`."""

    def __init__(self, keys: list[str], features: Features) -> None:
        super().__init__(keys, features)
        names = {f"key{index}": key for index, key in enumerate(keys)}
        struct = msgspec.defstruct("Event", [(name, Any, None) for name in names], rename=names, gc=False)
        self._decode = msgspec.json.Decoder(struct).decode
        self._records_per_batch = min(CELLS_PER_BATCH // len(keys), 1024 if len(keys) <= _NARROW_KEYS else 512)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.keys, self.features)  # msgspec's decoder cannot be pickled

    def accepts(self, events: Any) -> bool:
        is_iterable = isinstance(events, Iterable) or hasattr(events, "to_pylist")
        return is_iterable and not isinstance(events, Mapping | str | bytes)

    def read(self, events: Any) -> Iterator[Cells]:
        remaining = iter(events.to_pylist() if hasattr(events, "to_pylist") else events)  # an Arrow column of records
        while records := list(islice(remaining, self._records_per_batch)):
            rejections: dict[int, Rejection] = {}
            yield Cells.from_rows(self.rows(records, rejections), len(self.keys), rejections)

    def rows(self, records: Sequence[Any], rejections: dict[int, Rejection]) -> list[Row]:
        """Return each record's values, and add those that cannot be read to `rejections`."""
        if type(records[0]) is dict and set(map(type, records)) == {dict}:
            return [tuple(map(record.get, self.keys)) for record in records]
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
            return tuple(map(parse_object(record).get, self.keys))
        except Unreadable as error:
            rejections[index] = error.rejection
            return (None,) * len(self.keys)


def _screened(record: Any) -> Any:
    """Return the record, or None where the fast decoder must not have it."""
    if type(record) in (bytes, str) and len(record) <= limits.RECORD_BYTES and record.isascii():
        return record
    return record if _are_plain_json([record]) else None
