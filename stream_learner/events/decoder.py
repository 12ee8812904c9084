"""Any accepted form of events into batches of the configured fields."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, starmap
from typing import Any

import numpy as np

from stream_learner.config import Features, ModelConfig
from stream_learner.errors import DataError, suggestion
from stream_learner.events.batch import EventBatch, Receipt, Rejection
from stream_learner.events.cells import Cells
from stream_learner.events.columns import ColumnReader
from stream_learner.events.matrices import is_matrix, matrix_columns
from stream_learner.events.records import RecordReader

# Pieces of these sizes stay in the processor's cache, and still hide the cost of each call.
_RECORDS_A_PIECE = 512
_TABLE_ROWS_A_PIECE = 8192


class Decoded:
    """Events that a `Decoder` of the same configuration has read already."""

    def __init__(self, pieces: Iterable[tuple[EventBatch, Receipt]]) -> None:
        self.pieces = list(pieces)

    def __len__(self) -> int:
        return sum(len(batch.labels) + len(receipt.rejections) for batch, receipt in self.pieces)


def count_events(events: Any) -> int:
    """A sparse matrix has a shape but no length."""
    return int(events.shape[0]) if hasattr(events, "shape") else len(events)


def root(field: str) -> str:
    """The top-level key that a dotted field reaches into."""
    first, _, rest = field.partition(".")
    return first if rest else field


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
        self._records = RecordReader(self._keys)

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
            by_key = cells.starts
            cells.starts = by_key.take(self._key_of_column, axis=1)
            for column, key, path in self._paths:
                cells.reach(column, by_key[:, key].copy(), path)
            yield cells, rejections

    def _from_records(self, events: Any) -> Iterator[tuple[Cells, dict[int, Rejection]]]:
        if type(events) is list and 0 < len(events) <= _RECORDS_A_PIECE:
            yield self._records.read(events)
            return
        if isinstance(events, Mapping | str | bytes) or not isinstance(events, Iterable):
            raise DataError(
                f"expected a list of events or a table, got {type(events).__name__}; "
                "for a single event use learn_one or predict_one"
            )
        remaining = iter(events)
        while piece := list(islice(remaining, _RECORDS_A_PIECE)):
            yield self._records.read(piece)

    def _from_matrix(self, matrix: Any) -> Iterator[tuple[Cells, dict[int, Rejection]]]:
        from stream_learner.events import tables

        for columns, length in matrix_columns(matrix, self._features, _TABLE_ROWS_A_PIECE) if self._features else ():
            yield from tables.table_cells(columns, self._keys, length, length)

    def _from_table(self, table: Any) -> Iterator[tuple[Cells, dict[int, Rejection]]]:
        from stream_learner.events import tables  # Arrow is slow to import, and the service never needs it

        columns, names, length = tables.named_columns(table, self._keys)
        require_fields(self._features.fields if self._features else [], names, "the table")
        return tables.table_cells(columns, self._keys, length, _TABLE_ROWS_A_PIECE)


class Decoder:
    def __init__(self, config: ModelConfig) -> None:
        label, features = config.label, config.features.fields
        weight = [label.weight] if label and label.weight else []
        self._cells = CellReader([*features, *weight, label.field if label else config.id, config.id], config.features)
        self._columns = ColumnReader(config.features)

    def decode(self, events: Any) -> Iterator[tuple[EventBatch, Receipt]]:
        if isinstance(events, Decoded):
            return iter(events.pieces)
        return starmap(self._columns.read, self._cells.read(events))


def require_fields(fields: Sequence[str], names: Sequence[str], source: str, advice: str = "") -> None:
    present = set(names)
    for field in fields:
        if field not in present and root(field) not in present:
            shown = ", ".join(repr(name[:40]) for name in names[:6]) + (", ..." if len(names) > 6 else "")
            hint = suggestion(field, present.difference(fields)) or f"; its columns are {shown}{advice}"
            raise DataError(f"{source} has no column {field!r}{hint}")
