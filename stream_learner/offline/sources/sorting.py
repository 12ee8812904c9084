"""Any number of events in the order of one of their facts, in bounded memory: a stable sample sort."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from stream_learner.metrics.trace import Sample
from stream_learner.offline.sources.spool import Spool, blocks, facts_of, in_order, joined

_MEMORY_BYTES = 16 << 20
_PIVOTS = 24


def sorted_tables(spool: Spool, fact: str) -> Iterator[pa.Table]:
    """What does not fit in memory is dealt into piles: one for each pivot, and one for each range beside them."""
    if spool.size <= _MEMORY_BYTES:
        if spool.size:
            whole = joined(list(spool.tables()))
            yield from in_order(whole, np.argsort(facts_of(whole)[fact], kind="stable"))
        return
    sample = Sample(1)
    for table in spool.tables():
        sample.add(facts_of(table)[fact][:, None])
    keys = np.sort(sample.rows[:, 0])
    pivots = np.unique(keys[:: 1 + len(keys) // _PIVOTS])
    with ExitStack() as stack:
        piles = [stack.enter_context(Spool()) for _ in range(2 * len(pivots) + 1)]
        for block, _ in blocks(spool.tables(), _MEMORY_BYTES):
            keys = facts_of(block)[fact]
            places = pivots.searchsorted(keys, "left") + pivots.searchsorted(keys, "right")
            for place in np.unique(places).tolist():
                piles[place].add(block.take(np.flatnonzero(places == place)))
        for place, pile in enumerate(piles):
            with pile:
                is_pivot = place % 2 == 1
                yield from pile.tables() if is_pivot else sorted_tables(pile, fact)
