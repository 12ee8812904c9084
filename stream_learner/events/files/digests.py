"""A 64-bit hash of each whole event, which is the same for a record that was sent again."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from stream_learner.core.hashing import SEED, absorb_bytes, finish
from stream_learner.core.jit import Array, kernel
from stream_learner.events.cells import skip
from stream_learner.events.formats.arrow_columns import named_columns, table_cells
from stream_learner.events.formats.base import rows_per_batch
from stream_learner.events.paths import has_column

DIGEST_COLUMN = "\0digest"  # where a file reader puts them, since it leaves out the columns that nobody wants


@kernel
def _hash_rows(data: Array, starts: Array, digests: Array) -> None:
    """Hash each row. `starts` is [columns, rows]: going down a column lets the processor hash several at once."""
    digests[:] = np.uint64(SEED)
    for column in starts:
        for row in range(len(digests)):
            digests[row] = finish(absorb_bytes(digests[row], data, column[row], skip(data, column[row])))


def _row_digests(columns: Mapping[str, Any], length: int) -> Array:
    digests, first = np.empty(length, np.uint64), 0
    for cells in table_cells(dict(columns), list(columns), length, rows_per_batch(len(columns))):
        _hash_rows(cells.data, cells.starts.T, digests[first : first + len(cells.starts)])
        first += len(cells.starts)
    return digests.view(np.int64)


def with_digests(table: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """Return the table with the digest of each row of `columns`, which are all that its file has."""
    return table.append_column(DIGEST_COLUMN, pa.array(_row_digests(columns, len(table))))


def event_digests(events: Any, id_field: str) -> Array | None:
    """Return the digests of records, dicts or a table, or None if no event can have an id."""
    if isinstance(events, list):
        try:
            return np.fromiter(map(hash, events), np.int64, len(events))
        except TypeError:
            return np.fromiter(map(hash, map(repr, events)), np.int64, len(events))
    if not hasattr(events, "columns"):
        return None
    columns, names, length = named_columns(events, [DIGEST_COLUMN])
    if DIGEST_COLUMN in columns:
        return np.array(columns[DIGEST_COLUMN])
    return _row_digests(named_columns(events, names)[0], length) if has_column(id_field, names) else None
