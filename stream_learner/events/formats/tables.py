"""The containers that are read a column at a time: matrices, and data frames such as CSV and Parquet files give."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stream_learner.core.errors import DataError
from stream_learner.events.cells import Cells
from stream_learner.events.formats.base import CELLS_PER_BATCH, Container, rows_per_batch
from stream_learner.events.paths import require_fields


class DataFrame(Container):
    """An Arrow, pandas or Polars table, with a named column for each field."""

    def accepts(self, events: Any) -> bool:
        is_arrow = hasattr(events, "__arrow_c_stream__") or hasattr(events, "__arrow_c_array__")
        return is_arrow and (hasattr(events, "columns") or hasattr(events, "schema"))

    def read(self, events: Any) -> Iterator[Cells]:
        from stream_learner.events.formats.arrow_columns import named_columns, table_cells

        columns, names, length = named_columns(events, self.keys)
        require_fields(self.features.fields, names, "the table")
        return table_cells(columns, self.keys, length, rows_per_batch(len(self.keys)))


class Matrix(Container):
    """A NumPy array or a SciPy sparse matrix, whose columns are the fields in order.

    Where the only field is a sparse one, each row is that field's value.
    """

    def accepts(self, events: Any) -> bool:
        is_matrix = hasattr(events, "tocsr") or (isinstance(events, np.ndarray) and events.ndim == 2)
        return is_matrix and bool(self.features.fields)

    def read(self, events: Any) -> Iterator[Cells]:
        import pyarrow as pa
        import scipy.sparse

        from stream_learner.events.formats.arrow_columns import table_cells

        fields = self.features.fields
        is_one_field = len(fields) == len(self.features.sparse) == 1
        if not is_one_field and events.shape[1] != len(fields):
            mismatch = f"the matrix has {events.shape[1]:,} columns for {len(fields):,} fields"
            raise DataError(f"{mismatch}; pass labels as `labels`")
        matrix: Any = events.tocsr() if scipy.sparse.issparse(events) else np.asarray(events)
        step = max(min(rows_per_batch(len(self.keys)), CELLS_PER_BATCH // len(fields)), 1)
        for first in range(0, matrix.shape[0], step):
            part = matrix[first : first + step]
            if is_one_field:
                columns = [scipy.sparse.csr_array(part)]
            else:
                dense = part.toarray() if scipy.sparse.issparse(part) else part
                columns = list(map(pa.array if dense.dtype.kind in "iuf" else np.ndarray.tolist, dense.T))
            yield from table_cells(dict(zip(fields, columns, strict=True)), self.keys, part.shape[0], step)
