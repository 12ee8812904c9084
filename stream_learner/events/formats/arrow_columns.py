"""Packing Arrow columns into cells, a column at a time. Arrow is slow to import, so formats import this late."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_learner.core.jit import Array, kernel
from stream_learner.events.cells import FLOAT_64, INT_64, NIL, Cells, write_header
from stream_learner.events.rejections import Rejection

PROBLEM_COLUMN = "\0problem"  # where a file reader says why a row is no event
_TEXT_32, _OBJECT_32 = 0xDB, 0xDF


@kernel
def _write_words(tag: int, words: Array, valid: Array, out: Array, starts: Array) -> int:
    at = 0
    for row in range(len(starts)):
        starts[row] = at
        at = write_header(out, at, tag, words[row], 8) if valid[row] else write_header(out, at, NIL, 0, 0)
    return at


@kernel
def _write_texts(offsets: Array, data: Array, valid: Array, out: Array, starts: Array) -> int:
    at = 0
    for row in range(len(starts)):
        starts[row] = at
        if valid[row]:
            at = write_header(out, at, _TEXT_32, offsets[row + 1] - offsets[row], 4)
            for index in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                out[np.uint64(at)] = data[index]
                at += 1
        else:
            at = write_header(out, at, NIL, 0, 0)
    return at


@kernel
def _write_objects(bounds: Array, columns: Array, bits: Array, out: Array, starts: Array) -> None:
    at = 0
    for row in range(len(starts)):
        starts[row] = at
        at = write_header(out, at, _OBJECT_32, bounds[row + 1] - bounds[row], 4)
        for index in range(bounds[row], bounds[row + 1]):
            at = write_header(out, write_header(out, at, INT_64, columns[index], 8), FLOAT_64, bits[index], 8)


def _buffer(column: pa.Array, index: int, dtype: type[np.generic]) -> Array:
    view = np.frombuffer(column.buffers()[index] or b"", dtype)
    view.flags.writeable = False  # Numba compiles again for each mix of flags
    return view


def _valid(column: pa.Array) -> Array:
    if not column.null_count:
        return np.ones(len(column), np.uint8)
    return np.unpackbits(_buffer(column, 0, np.uint8), bitorder="little")[column.offset :]


def _pack_column(column: Any, starts: Array, rejections: dict[int, Rejection]) -> Array:
    """Return the column's packed values, and write where each starts."""
    if hasattr(column, "indptr"):  # the rows of a sparse matrix
        out, bits = np.empty(5 * len(starts) + 18 * column.nnz, np.uint8), column.data.astype(np.float64).view(np.int64)
        _write_objects(column.indptr.astype(np.int64), column.indices.astype(np.int64), bits, out, starts)
        return out
    if isinstance(column, pa.DictionaryArray):  # equal cells share their bytes
        entries = np.zeros(len(column.dictionary) + 1, np.int64)
        data = _pack_column(plain(column.dictionary), entries[:-1], rejections)
        entries[-1], indices = len(data), column.indices.cast(pa.int64())
        codes = _buffer(indices, 1, np.int64)[indices.offset :][: len(indices)]
        entries.take(np.where(_valid(indices)[: len(indices)], codes, -1) if indices.null_count else codes, out=starts)
        return np.append(data, np.uint8(NIL))
    if isinstance(column, pa.Array):
        if column.type in (pa.float64(), pa.int64()):
            out = np.empty(9 * len(column), np.uint8)
            tag = FLOAT_64 if column.type == pa.float64() else INT_64
            words = _buffer(column, 1, np.int64)[column.offset :]
            return out[: _write_words(tag, words, _valid(column), out, starts)]
        if column.type == pa.large_string():
            offsets = _buffer(column, 1, np.int64)[column.offset :]
            out = np.empty(5 * len(column) + offsets[len(column)] - offsets[0], np.uint8)
            return out[: _write_texts(offsets, _buffer(column, 2, np.uint8), _valid(column), out, starts)]
        column = column.to_pylist()
    cells = Cells.from_rows(list(zip(column)), 1, rejections)
    starts[:] = cells.starts[:, 0]
    return cells.data


def plain(column: Any) -> Any:
    """Join an Arrow column's chunks and, where that loses nothing, cast it to one of the types that kernels read."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if not isinstance(column, pa.Array):
        return column
    kind = column.type
    if pa.types.is_dictionary(kind):
        return plain(pc.take(plain(column.dictionary), column.indices))
    if pa.types.is_floating(kind):
        return column.cast(pa.float64())
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return column.cast(pa.int64())
    if pa.types.is_string(kind) or pa.types.is_string_view(kind) or pa.types.is_temporal(kind):
        return column.cast(pa.large_string())
    return column


def _packable(column: Any) -> Any:
    """Make a column `plain`, except that a short dictionary of text stays one."""
    if isinstance(column, pa.ChunkedArray) and column.num_chunks == 1:
        column = column.chunk(0)
    if isinstance(column, pa.DictionaryArray) and len(column.dictionary) < len(column):
        return column if plain(column.dictionary).type == pa.large_string() else plain(column)
    return plain(column)


def _from_pandas(series: Any) -> Any:
    """Convert to Arrow, or to a list where the column may mix types, be sparse, or hold intervals."""
    kind = getattr(getattr(series.dtype, "categories", None), "dtype", series.dtype)
    is_plain = (kind.kind in "biufM" and not hasattr(kind, "fill_value")) or kind.name in ("str", "string")
    return pa.array(series) if is_plain else series.tolist()


def named_columns(table: Any, keys: list[str]) -> tuple[dict[str, Any], list[str], int]:
    """Return those of `keys` that the table has, as Arrow arrays or lists, all its column names, and its length."""
    if hasattr(table, "iloc"):
        names = list(map(str, table.columns))
        return {key: _from_pandas(table.iloc[:, names.index(key)]) for key in keys if key in names}, names, len(table)
    if hasattr(table, "get_columns"):  # Polars, whose other columns may have types that Arrow lacks
        wanted = table.select([key for key in keys if key in table.columns]).to_arrow()
        return {key: wanted[key] for key in wanted.column_names}, table.columns, len(table)
    table = table if isinstance(table, pa.Table | pa.RecordBatch) else pa.table(table)
    names = table.schema.names
    position = {name: index for index, name in enumerate(names)}
    columns = {key: table.column(position[key]) for key in (*keys, PROBLEM_COLUMN) if key in position}
    return columns, names, table.num_rows


def table_cells(columns: dict[str, Any], keys: list[str], length: int, step: int) -> Iterator[Cells]:
    """Yield the table in parts of `step` rows. A key that has no column is null."""
    for first in range(0, length, step):
        starts = np.zeros((len(keys), min(step, length - first)), np.int64)
        problems = columns[PROBLEM_COLUMN][first : first + step].to_pylist() if PROBLEM_COLUMN in columns else ()
        rejections = {row: Rejection("bad_row", problem) for row, problem in enumerate(problems) if problem}
        pieces, size = [np.array([NIL], np.uint8)], 1
        for key, column_starts in zip(keys, starts, strict=True):
            if key in columns:
                piece = columns[key] if length <= step else columns[key][first : first + step]
                pieces.append(_pack_column(_packable(piece), column_starts, rejections))
                column_starts += size
                size += len(pieces[-1])
        data = np.concatenate(pieces)
        data.flags.writeable = False
        yield Cells(data, starts.T, rejections)
