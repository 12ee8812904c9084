"""Any accepted form of events into batches of the configured fields."""

import operator
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import islice, starmap
from typing import Any

import numpy as np

from stream_learner import limits
from stream_learner.config import Features, ModelConfig
from stream_learner.errors import DataError, suggestion
from stream_learner.events.batch import EventBatch, Receipt, Rejection
from stream_learner.events.cells import Cells, pack
from stream_learner.events.columns import ColumnReader
from stream_learner.events.matrices import is_matrix, matrix_columns
from stream_learner.events.records import UNPACKABLE, RecordReader
from stream_learner.jit import Array, Call, Script, kernel

_RECORDS_A_PIECE = 512  # their objects stay in the processor's cache
_LEAST_ROWS_A_PIECE, _MOST_ROWS_A_PIECE = 128, 32_768  # a table costs several calls for each column of each piece
_CELLS_A_PIECE = 1 << 20  # every event has a cell for every field, however few of them it holds
_ONE_EVENT_BYTES = 8192


class Decoded:
    """Events that a `Decoder` of the same configuration has read already."""

    def __init__(self, pieces: Iterable[tuple[EventBatch, Receipt]]) -> None:
        self.pieces = list(pieces)

    def __len__(self) -> int:
        return sum(len(batch.labels) + len(receipt.rejections) for batch, receipt in self.pieces)


def count_events(events: Any) -> int:
    """A sparse matrix has a shape but no length."""
    return int(events.shape[0]) if hasattr(events, "shape") else len(events)


def rows_a_piece(columns: int) -> int:
    """How many rows of a table to hold at once."""
    return min(max(_CELLS_A_PIECE // max(columns, 1), _LEAST_ROWS_A_PIECE), _MOST_ROWS_A_PIECE)


def root(field: str) -> str:
    """The top-level key that a dotted field reaches into."""
    first, _, rest = field.partition(".")
    return first if rest else field


@kernel
def _pick(starts: Array, columns: Array, out: Array) -> None:
    for row in range(np.uint64(len(out))):
        for column in range(np.uint64(len(columns))):
            out[row, column] = starts[row, np.uint64(columns[column])]


class CellReader:
    """Any form of events into cells, a column for each field. A table must have the fields of `features`."""

    def __init__(self, fields: list[str], features: Features | None = None) -> None:
        self._features = features
        self._keys = list(dict.fromkeys([*fields, *map(root, fields)]))
        position = {key: index for index, key in enumerate(self._keys)}
        self._key_of_column = np.array([position[field] for field in fields])
        self._paths = [
            (column, position[root(field)], np.frombuffer(field.partition(".")[2].encode(), np.uint8))
            for column, field in enumerate(fields)
            if field.partition(".")[2]
        ]
        self._records_a_piece = min(_CELLS_A_PIECE // len(self._keys), _RECORDS_A_PIECE)
        self._rows_a_piece = rows_a_piece(len(self._keys))
        self.records = RecordReader(self._keys)

    def read(self, events: Any) -> Iterator[tuple[Cells, dict[int, Rejection]]]:
        source: Any = self._from_records
        if hasattr(events, "__arrow_c_stream__") or hasattr(events, "__arrow_c_array__"):
            if hasattr(events, "columns") or hasattr(events, "schema"):
                source = self._from_table
            else:  # one column, of records
                events = events.to_pylist() if hasattr(events, "to_pylist") else list(events)
        elif self._features and is_matrix(events):
            source = self._from_matrix
        for cells, rejections in source(events):
            yield self._by_field(cells, operator.call), rejections

    def bind(self, packed: memoryview, checks: Script) -> Cells:
        """The cells of the one row that is packed there, each time that `checks` have run."""
        return self._by_field(Cells.from_packed(packed, 1, len(self._keys), checks.add), checks.add)

    def _by_field(self, by_key: Cells, call: Call) -> Cells:
        cells = Cells(by_key.data, np.empty((len(by_key.starts), len(self._key_of_column)), np.int64))
        call(_pick, by_key.starts, self._key_of_column, cells.starts)
        for column, key, path in self._paths:
            cells.reach(column, by_key.starts, key, path, call)
        return cells

    def _from_records(self, events: Any) -> Iterator[tuple[Cells, dict[int, Rejection]]]:
        if type(events) is list and 0 < len(events) <= self._records_a_piece:
            yield self.records.read(events)
            return
        if isinstance(events, Mapping | str | bytes) or not isinstance(events, Iterable):
            raise DataError(
                f"expected a list of events or a table, got {type(events).__name__}; "
                "for a single event use learn_one or predict_one"
            )
        remaining = iter(events)
        while piece := list(islice(remaining, self._records_a_piece)):
            yield self.records.read(piece)

    def _from_matrix(self, matrix: Any) -> Iterator[tuple[Cells, dict[int, Rejection]]]:
        from stream_learner.events import tables

        for columns, length in matrix_columns(matrix, self._features, self._rows_a_piece) if self._features else ():
            yield from tables.table_cells(columns, self._keys, length, length)

    def _from_table(self, table: Any) -> Iterator[tuple[Cells, dict[int, Rejection]]]:
        from stream_learner.events import tables  # Arrow is slow to import, and the service never needs it

        columns, names, length = tables.named_columns(table, self._keys)
        require_fields(self._features.fields if self._features else [], names, "the table")
        return tables.table_cells(columns, self._keys, length, self._rows_a_piece)


class Decoder:
    def __init__(self, config: ModelConfig) -> None:
        label, features = config.label, config.features.fields
        weight = [label.weight] if label and label.weight else []
        self.cells = CellReader([*features, *weight, label.field if label else config.id, config.id], config.features)
        self.columns, self.fields = ColumnReader(config.features), len(features)

    def decode(self, events: Any) -> Iterator[tuple[EventBatch, Receipt]]:
        if isinstance(events, Decoded):
            return iter(events.pieces)
        return starmap(self.columns.read, self.cells.read(events))


class OneEventDecoder:
    """Reads event after event into the same `batch`, if they are small and hold only usual values."""

    def __init__(self, decoder: Decoder) -> None:
        self._rows = decoder.cells.records.rows
        self._packed = memoryview(bytearray(_ONE_EVENT_BYTES + 16 * decoder.fields))
        self.checks = Script()
        cells = decoder.cells.bind(self._packed.toreadonly(), self.checks)
        self.batch = decoder.columns.bind(cells, self.checks)
        self._label_and_id = cells.bind_values(cells.starts[0, -2:], limits.ECHO_BYTES)

    def read(self, event: Any) -> list[Any] | None:
        """The event's label and id, or None for an event that only `Decoder` can read."""
        rejections: dict[int, Rejection] = {}
        try:
            packed = pack(self._rows([event], rejections))
        except UNPACKABLE:
            return None
        if rejections or len(packed) > len(self._packed):
            return None
        self._packed[: len(packed)] = packed
        return None if any(map(operator.call, self.checks)) else self._label_and_id()


def has_column(field: str, names: Container[str]) -> bool:
    """Whether a table with these columns can hold the field."""
    return field in names or root(field) in names


def require_fields(fields: Sequence[str], names: Sequence[str], source: str, advice: str = "") -> None:
    present = set(names)
    for field in fields:
        if not has_column(field, present):
            shown = ", ".join(repr(name[:40]) for name in names[:6]) + (", ..." if len(names) > 6 else "")
            hint = suggestion(field, present.difference(fields)) or f"; its columns are {shown}{advice}"
            raise DataError(f"{source} has no column {field!r}{hint}")
