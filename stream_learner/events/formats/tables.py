"""The format of Arrow, pandas and Polars tables. CSV and Parquet files are read as such tables."""

from collections.abc import Iterator
from typing import Any

from stream_learner.events.cells import Cells
from stream_learner.events.formats.base import Format, rows_a_batch
from stream_learner.events.paths import require_fields


class DataFrame(Format):
    """A table with a named column for each field."""

    def accepts(self, events: Any) -> bool:
        is_arrow = hasattr(events, "__arrow_c_stream__") or hasattr(events, "__arrow_c_array__")
        return is_arrow and (hasattr(events, "columns") or hasattr(events, "schema"))

    def read(self, events: Any) -> Iterator[Cells]:
        from stream_learner.events.formats.arrow_columns import named_columns, table_cells

        columns, names, length = named_columns(events, self.keys)
        require_fields(self.features.fields, names, "the table")
        return table_cells(columns, self.keys, length, rows_a_batch(len(self.keys)))
