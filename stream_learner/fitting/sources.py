"""Events that can be read again and again, in part or in a random order, without all being in memory."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa

from stream_learner.events.decoder import count_events
from stream_learner.events.tables import PROBLEM_COLUMN
from stream_learner.jit import Array

_MEMORY_BYTES = 32 << 20
_RECORD, _LABEL = "\0record", "\0label"


class Chunk(NamedTuple):
    events: Any  # anything that `Pipeline.learn` takes and that has a length
    labels: Sequence[Any] | None = None

    @property
    def size(self) -> int:
        return count_events(self.events)

    def take(self, rows: Array) -> "Chunk":
        events, places = self.events, rows.tolist()
        if isinstance(events, list):
            events = [events[place] for place in places]
        else:
            events = events.take(rows) if isinstance(events, pa.Table) or hasattr(events, "iloc") else events[rows]
        return Chunk(events, None if self.labels is None else [self.labels[place] for place in places])


Source: TypeAlias = Callable[[], Iterable[Chunk]]
Choice: TypeAlias = Callable[[Chunk, Array], Array]  # says of a chunk's events, given their positions, which to keep


def in_memory(events: Any, labels: Any = None) -> Source:
    chunk = Chunk(
        events.tocsr() if hasattr(events, "tocsr") else events,
        None if labels is None else np.asarray(labels, object).tolist(),
    )
    return lambda: [chunk]


def part(source: Source, choice: Choice, keep: bool) -> Source:
    def chunks() -> Iterator[Chunk]:
        first = 0
        for chunk in source():
            rows = np.flatnonzero(choice(chunk, first + np.arange(chunk.size)) == keep)
            first += chunk.size
            if len(rows):
                yield chunk.take(rows)

    return chunks


def only_chunk(source: Source) -> Chunk | None:
    """The source's events, if they come in one piece."""
    chunks = iter(source())
    first = next(chunks, Chunk([]))
    return first if next(chunks, None) is None else None


def _as_table(chunk: Chunk) -> pa.Table:
    table = (
        pa.table({_RECORD: pa.array(chunk.events, pa.large_binary())})
        if isinstance(chunk.events, list)
        else chunk.events
    )
    if chunk.labels is not None:
        table = table.append_column(_LABEL, pa.array(map(msgspec.json.encode, chunk.labels), pa.binary()))
    return table


def _as_chunk(table: pa.Table) -> Chunk:
    labels = list(map(msgspec.json.decode, table[_LABEL].to_pylist())) if _LABEL in table.column_names else None
    return Chunk(table[_RECORD].to_pylist() if _RECORD in table.column_names else table, labels)


def _joined(tables: list[pa.Table]) -> pa.Table:
    """A number column is text in a chunk where it has an odd cell, and only some chunks have bad rows."""
    names = [name for name in tables[0].column_names if name != PROBLEM_COLUMN]
    for name in (name for name in names if len({table[name].type for table in tables}) > 1):
        tables = [t.set_column(t.column_names.index(name), name, t[name].cast(pa.large_string())) for t in tables]
    return pa.concat_tables(tables, promote_options="default")


def _slice(path: Path, group: int, groups: int) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        table = pa.ipc.open_file(file).read_all()
        return table.take(np.arange(len(table) * group // groups, len(table) * (group + 1) // groups))


@contextmanager
def shuffled_on_disk(source: Source, random: np.random.Generator) -> Iterator[Source]:
    """A file's chunks in a new order at each reading.

    Each chunk is shuffled once and put on disk. A reading takes the same slice of every chunk, and shuffles those.
    """
    with tempfile.TemporaryDirectory(prefix="stream-learner-") as folder:
        paths = []
        for index, chunk in enumerate(source()):
            table = _as_table(chunk).take(random.permutation(chunk.size))
            paths.append(Path(folder, str(index)))
            with pa.ipc.new_file(str(paths[-1]), table.schema) as writer:
                writer.write_table(table)
        groups = 1 + sum(path.stat().st_size for path in paths) // _MEMORY_BYTES

        def group_chunks(group: int) -> Iterator[Chunk]:
            table = _joined([_slice(path, group, groups) for path in paths]).combine_chunks()
            return (
                _as_chunk(table.take(rows)) for rows in np.array_split(random.permutation(len(table)), 8) if len(rows)
            )

        yield lambda: chain.from_iterable(map(group_chunks, random.permutation(groups).tolist()))
