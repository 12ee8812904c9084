"""Any number of events in a uniformly random order, in bounded memory (Rao, 1961; Sandelius, 1962).

What does not fit in memory is dealt at random into files, and each of those is shuffled in the same way.
"""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO

import msgspec
import numpy as np
import pyarrow as pa

from stream_learner.events.tables import PROBLEM_COLUMN, plain
from stream_learner.fitting.sources import Chunk

_MEMORY_BYTES = 16 << 20
_CHUNK_BYTES = 2 << 20
_MOST_PILES = 64
_RECORD, _LABEL = "\0record", "\0label"


def _as_table(chunk: Chunk) -> pa.Table:
    table = (
        pa.table({_RECORD: pa.array(chunk.events, pa.large_binary())})
        if isinstance(chunk.events, list)
        else pa.table(
            [plain(column) if pa.types.is_dictionary(column.type) else column for column in chunk.events.columns],
            chunk.events.column_names,
        )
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
    return pa.concat_tables(tables, promote_options="default").combine_chunks()


def _blocks(tables: Iterable[pa.Table]) -> Iterator[tuple[pa.Table, bool]]:
    """The tables joined up to the size of memory, each with whether it is the last."""
    held: list[pa.Table] = []
    size = 0
    for table in tables:
        if size > _MEMORY_BYTES and sum(map(len, held)) > _MOST_PILES:  # fewer rows than that are not worth dealing
            yield _joined(held), False
            held, size = [], 0
        held.append(table)
        size += table.get_total_buffer_size()
    if held:
        yield _joined(held), True


def _read_back(pile: IO[bytes]) -> Iterator[pa.Table]:
    with pile:
        end = pile.tell()
        pile.seek(0)
        while pile.tell() < end:
            yield pa.ipc.open_stream(pile).read_all()


def _shuffled(tables: Iterable[pa.Table], random: np.random.Generator, count: int) -> Iterator[pa.Table]:
    with ExitStack() as stack:
        piles: list[IO[bytes]] = []
        for block, is_last in _blocks(tables):
            order = random.permutation(len(block))
            if is_last and not piles:
                yield from (
                    block.take(rows) for rows in np.array_split(order, 1 + block.nbytes // _CHUNK_BYTES) if len(rows)
                )
                return
            piles = piles or [stack.enter_context(tempfile.TemporaryFile()) for _ in range(count)]
            ends = np.cumsum(random.multinomial(len(block), np.full(count, 1 / count)))
            for pile, rows in zip(piles, np.split(order, ends[:-1]), strict=True):
                with pa.ipc.new_stream(pile, block.schema) as writer:
                    writer.write_table(block.take(rows))
            del block
        for pile in piles:
            yield from _shuffled(_read_back(pile), random, min(2 + 2 * pile.tell() // _MEMORY_BYTES, _MOST_PILES))


def shuffled(chunks: Iterable[Chunk], random: np.random.Generator) -> Iterator[Chunk]:
    return map(_as_chunk, _shuffled(map(_as_table, chunks), random, _MOST_PILES))
