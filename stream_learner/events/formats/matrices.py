"""The format of NumPy arrays and SciPy sparse matrices, whose columns have places but no names."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stream_learner.core.errors import DataError
from stream_learner.events.cells import Cells
from stream_learner.events.formats.base import CELLS_A_BATCH, Format, rows_a_batch


class Matrix(Format):
    """Where the only field is a sparse one, each row is its value. Otherwise the columns are the fields, in order."""

    def accepts(self, events: Any) -> bool:
        is_matrix = hasattr(events, "tocsr") or (isinstance(events, np.ndarray) and events.ndim == 2)
        return is_matrix and bool(self.features.fields)

    def read(self, events: Any) -> Iterator[Cells]:
        import pyarrow as pa
        import scipy.sparse

        from stream_learner.events.formats.arrow_columns import table_cells

        fields, step = self.features.fields, rows_a_batch(len(self.keys))
        is_one_field = len(fields) == len(self.features.sparse) == 1
        if not is_one_field and events.shape[1] != len(fields):
            raise DataError(
                f"the matrix has {events.shape[1]:,} columns for {len(fields):,} fields; pass labels as `labels`"
            )
        matrix: Any = events.tocsr() if scipy.sparse.issparse(events) else np.asarray(events)
        step = max(min(step, CELLS_A_BATCH // len(fields)), 1)
        for first in range(0, matrix.shape[0], step):
            part = matrix[first : first + step]
            if is_one_field:
                columns = [scipy.sparse.csr_array(part)]
            else:
                dense = part.toarray() if scipy.sparse.issparse(part) else part
                columns = list(map(pa.array if dense.dtype.kind in "iuf" else np.ndarray.tolist, dense.T))
            yield from table_cells(dict(zip(fields, columns, strict=True)), self.keys, part.shape[0], step)
