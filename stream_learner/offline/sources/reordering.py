"""Shuffling and sorting any number of events in bounded memory, through buckets on disk."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from stream_learner.core.jit import Array
from stream_learner.events.formats.arrow_columns import PROBLEM_COLUMN
from stream_learner.metrics.trace import Sample
from stream_learner.offline.sources.chunks import Chunk
from stream_learner.offline.sources.spill import SpillFile, as_chunk, as_table, metadata_of

_MEMORY_BYTES, _CHUNK_BYTES = 16 << 20, 2 << 20
_MOST_BUCKETS = 64  # and fewer rows than that are not worth scattering
_PIVOTS = 24


def _concatenate(tables: list[pa.Table]) -> pa.Table:
    """Make one table of several, whose columns may differ.

    A number column is text in a chunk where it has an odd cell, and only some chunks have a column for bad rows.
    """
    names = [name for name in tables[0].column_names if name != PROBLEM_COLUMN]
    for name in (name for name in names if len({table[name].type for table in tables}) > 1):
        tables = [t.set_column(t.column_names.index(name), name, t[name].cast(pa.large_string())) for t in tables]
    return pa.concat_tables(tables, promote_options="default").combine_chunks()


def _blocks(tables: Iterable[pa.Table], size: int, least_rows: int = 0) -> Iterator[tuple[pa.Table, bool]]:
    """Yield the tables concatenated up to a size in bytes, each with whether it is the last."""
    held: list[pa.Table] = []
    held_bytes = 0
    for table in tables:
        if held_bytes > size and sum(map(len, held)) > least_rows:
            yield _concatenate(held), False
            held, held_bytes = [], 0
        held.append(table)
        held_bytes += table.get_total_buffer_size()
    if held:
        yield _concatenate(held), True


def _in_order(block: pa.Table, order: Array) -> Iterator[pa.Table]:
    """Yield the block's rows in another order, as tables of a chunk's size."""
    return (block.take(rows) for rows in np.array_split(order, 1 + block.nbytes // _CHUNK_BYTES) if len(rows))


def _shuffled(tables: Iterable[pa.Table], random: np.random.Generator, count: int) -> Iterator[pa.Table]:
    """Shuffle the rows in memory, or if they do not fit, through `count` buckets."""
    with ExitStack() as stack:
        buckets: list[SpillFile] = []
        for block, is_last in _blocks(tables, _MEMORY_BYTES, least_rows=_MOST_BUCKETS):
            order = random.permutation(len(block))
            if is_last and not buckets:
                yield from _in_order(block, order)
                return
            buckets = buckets or [stack.enter_context(SpillFile()) for _ in range(count)]
            ends = np.cumsum(random.multinomial(len(block), np.full(count, 1 / count)))
            for bucket, rows in zip(buckets, np.split(order, ends[:-1]), strict=True):
                bucket.add(block.take(rows))
            del block  # or it would stay in memory while the buckets are shuffled
        for bucket in buckets:
            with bucket:
                yield from _shuffled(bucket.tables(), random, min(2 + 2 * bucket.size // _MEMORY_BYTES, _MOST_BUCKETS))


def shuffled(chunks: Iterable[Chunk], random: np.random.Generator) -> Iterator[Chunk]:
    """Yield the same events in a uniformly random order, in new chunks (Rao, 1961; Sandelius, 1962).

    What does not fit in memory is scattered at random over buckets, and each of those is shuffled in the same way.
    """
    return map(as_chunk, _shuffled(map(as_table, chunks), random, _MOST_BUCKETS))


def sorted_tables(spill: SpillFile, field: str) -> Iterator[pa.Table]:
    """Yield the file's rows in the order of a metadata field, by a stable sample sort.

    What does not fit in memory goes into buckets on disk: one for each pivot, and one for each range beside them.
    """
    if spill.size <= _MEMORY_BYTES:
        if spill.size:
            whole = _concatenate(list(spill.tables()))
            yield from _in_order(whole, np.argsort(metadata_of(whole)[field], kind="stable"))
        return
    sample = Sample(1)
    for table in spill.tables():
        sample.add(metadata_of(table)[field][:, None])
    keys = np.sort(sample.rows[:, 0])
    pivots = np.unique(keys[:: 1 + len(keys) // _PIVOTS])
    with ExitStack() as stack:
        buckets = [stack.enter_context(SpillFile()) for _ in range(2 * len(pivots) + 1)]
        for block, _ in _blocks(spill.tables(), _MEMORY_BYTES):
            keys = metadata_of(block)[field]
            indices = pivots.searchsorted(keys, "left") + pivots.searchsorted(keys, "right")
            for index in np.unique(indices).tolist():
                buckets[index].add(block.take(np.flatnonzero(indices == index)))
        for index, bucket in enumerate(buckets):
            with bucket:
                is_pivot = index % 2 == 1
                yield from bucket.tables() if is_pivot else sorted_tables(bucket, field)
