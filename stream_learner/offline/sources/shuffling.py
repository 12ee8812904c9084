"""Any number of events in a uniformly random order, in bounded memory (Rao, 1961; Sandelius, 1962).

What does not fit in memory is scattered at random over buckets on disk, and each of those is shuffled in the same way.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from stream_learner.offline.sources.chunks import Chunk
from stream_learner.offline.sources.spill import SpillFile, as_chunk, as_table, blocks, in_order

_MEMORY_BYTES = 16 << 20
_MOST_BUCKETS = 64  # and fewer rows than that are not worth scattering


def _shuffled(tables: Iterable[pa.Table], random: np.random.Generator, count: int) -> Iterator[pa.Table]:
    """Shuffle the rows in memory, or if they do not fit, through `count` buckets."""
    with ExitStack() as stack:
        buckets: list[SpillFile] = []
        for block, is_last in blocks(tables, _MEMORY_BYTES, least_rows=_MOST_BUCKETS):
            order = random.permutation(len(block))
            if is_last and not buckets:
                yield from in_order(block, order)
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
    """Yield the same events in a random order, in new chunks."""
    return map(as_chunk, _shuffled(map(as_table, chunks), random, _MOST_BUCKETS))
