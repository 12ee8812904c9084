"""Any number of events in a uniformly random order, in bounded memory (Rao, 1961; Sandelius, 1962).

What does not fit in memory is dealt at random into files, and each of those is shuffled in the same way.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from stream_learner.offline.sources.chunks import Chunk
from stream_learner.offline.sources.spool import Spool, as_chunk, as_table, blocks, in_order

_MEMORY_BYTES = 16 << 20
_MOST_PILES = 64  # and fewer rows than that are not worth dealing


def _shuffled(tables: Iterable[pa.Table], random: np.random.Generator, count: int) -> Iterator[pa.Table]:
    with ExitStack() as stack:
        piles: list[Spool] = []
        for block, is_last in blocks(tables, _MEMORY_BYTES, least_rows=_MOST_PILES):
            order = random.permutation(len(block))
            if is_last and not piles:
                yield from in_order(block, order)
                return
            piles = piles or [stack.enter_context(Spool()) for _ in range(count)]
            ends = np.cumsum(random.multinomial(len(block), np.full(count, 1 / count)))
            for pile, rows in zip(piles, np.split(order, ends[:-1]), strict=True):
                pile.add(block.take(rows))
            del block
        for pile in piles:
            with pile:
                yield from _shuffled(pile.tables(), random, min(2 + 2 * pile.size // _MEMORY_BYTES, _MOST_PILES))


def shuffled(chunks: Iterable[Chunk], random: np.random.Generator) -> Iterator[Chunk]:
    return map(as_chunk, _shuffled(map(as_table, chunks), random, _MOST_PILES))
