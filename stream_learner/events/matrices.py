"""NumPy arrays and SciPy sparse matrices, whose columns have places but no names."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stream_learner.config import Features
from stream_learner.errors import DataError
from stream_learner.events.cells import FLOAT_64, INT_64, Packed, write_header
from stream_learner.jit import Array, kernel

_OBJECT_32 = 0xDF
_CELLS_A_PIECE = 1 << 20


def is_matrix(events: Any) -> bool:
    return hasattr(events, "tocsr") or (isinstance(events, np.ndarray) and events.ndim == 2)


@kernel
def _write_objects(bounds: Array, columns: Array, bits: Array, out: Array, starts: Array) -> None:
    at = 0
    for row in range(len(starts)):
        starts[row] = at
        at = write_header(out, at, _OBJECT_32, bounds[row + 1] - bounds[row], 4)
        for index in range(bounds[row], bounds[row + 1]):
            at = write_header(out, write_header(out, at, INT_64, columns[index], 8), FLOAT_64, bits[index], 8)


def _as_objects(rows: Any) -> Packed:
    packed = Packed(np.empty(5 * rows.shape[0] + 18 * rows.nnz, np.uint8), np.empty(rows.shape[0], np.int64))
    bits = rows.data.astype(np.float64).view(np.int64)
    _write_objects(rows.indptr.astype(np.int64), rows.indices.astype(np.int64), bits, *packed)
    return packed


def matrix_columns(matrix: Any, features: Features, most_rows: int) -> Iterator[tuple[dict[str, Any], int]]:
    """Pieces of the matrix as columns by field, each with its length.

    Where the only field is a sparse one, each row is its value. Otherwise the columns are the fields, in order.
    """
    import pyarrow as pa
    import scipy.sparse

    fields, is_one_field = features.fields, features.fields == list(features.sparse) and len(features.sparse) == 1
    if not is_one_field and matrix.shape[1] != len(fields):
        raise DataError(
            f"the matrix has {matrix.shape[1]:,} columns for {len(fields):,} fields; pass labels as `labels`"
        )
    matrix = matrix.tocsr() if scipy.sparse.issparse(matrix) else np.asarray(matrix)
    step = most_rows if is_one_field else max(1, min(most_rows, _CELLS_A_PIECE // len(fields)))
    for first in range(0, matrix.shape[0], step):
        piece = matrix[first : first + step]
        if is_one_field:
            yield {fields[0]: _as_objects(scipy.sparse.csr_array(piece))}, piece.shape[0]
        else:
            columns = (piece.toarray() if scipy.sparse.issparse(piece) else piece).T
            convert = pa.array if columns.dtype.kind in "iuf" else np.ndarray.tolist
            yield dict(zip(fields, map(convert, columns), strict=True)), piece.shape[0]
