"""Chunks as Arrow tables in a temporary file, for work on more events than memory holds."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack

import msgspec
import numpy as np
import pyarrow as pa

from stream_learner.core.jit import Array
from stream_learner.events.formats.arrow_columns import plain
from stream_learner.offline.sources.chunks import METADATA, NO_METADATA, Chunk

_RECORD, _LABEL, _METADATA = "\0record", "\0label", "\0metadata"


def as_table(chunk: Chunk) -> pa.Table:
    """Pack a chunk into one table. JSON records, labels and metadata take a column each."""
    if isinstance(events := chunk.events, list):
        table = pa.table({_RECORD: pa.array(events, pa.large_binary())})
    else:
        columns = [plain(column) if pa.types.is_dictionary(column.type) else column for column in events.columns]
        table = pa.table(columns, events.column_names)
    if chunk.labels is not None:
        table = table.append_column(_LABEL, pa.array(map(msgspec.json.encode, chunk.labels), pa.binary()))
    if len(chunk.metadata):
        buffers = [None, pa.py_buffer(chunk.metadata.tobytes())]
        table = table.append_column(_METADATA, pa.Array.from_buffers(pa.binary(METADATA.itemsize), len(table), buffers))
    return table


def metadata_of(table: pa.Table) -> Array:
    """Unpack only the metadata of a table from `as_table`."""
    if _METADATA not in table.column_names:
        return NO_METADATA
    column = plain(table[_METADATA])
    return np.frombuffer(column.buffers()[1], METADATA, len(column), column.offset * METADATA.itemsize).copy()


def as_chunk(table: pa.Table) -> Chunk:
    """Undo `as_table`."""
    labels = list(map(msgspec.json.decode, table[_LABEL].to_pylist())) if _LABEL in table.column_names else None
    return Chunk(table[_RECORD].to_pylist() if _RECORD in table.column_names else table, labels, metadata_of(table))


class SpillFile(ExitStack):
    """A temporary file of tables, which is written once, and then read by any number of readers at a time."""

    def __init__(self) -> None:
        super().__init__()
        self._file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._spans: list[tuple[int, int]] = []
        self.size = 0  # in bytes

    def add(self, table: pa.Table) -> None:
        if len(table):
            with pa.ipc.new_stream(self._file, table.schema) as writer:
                writer.write_table(table)
            self._file.flush()
            self._spans.append((self._file.tell() - self.size, self.size))
            self.size = self._file.tell()

    def tables(self) -> Iterator[pa.Table]:
        for length, start in self._spans:
            yield pa.ipc.open_stream(os.pread(self._file.fileno(), length, start)).read_all()

    def chunks(self) -> Iterator[Chunk]:
        """Read the tables as chunks. This method is a source."""
        return map(as_chunk, self.tables())
