"""Any number of events in the order of one field of their metadata, in bounded memory: a stable sample sort."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from stream_learner.metrics.trace import Sample
from stream_learner.offline.sources.spill import SpillFile, blocks, concatenate, in_order, metadata_of

_MEMORY_BYTES = 16 << 20
_PIVOTS = 24


def sorted_tables(spill: SpillFile, field: str) -> Iterator[pa.Table]:
    """Yield the file's rows in the order of a metadata field.

    What does not fit in memory goes into buckets on disk: one for each pivot, and one for each range beside them.
    """
    if spill.size <= _MEMORY_BYTES:
        if spill.size:
            whole = concatenate(list(spill.tables()))
            yield from in_order(whole, np.argsort(metadata_of(whole)[field], kind="stable"))
        return
    sample = Sample(1)
    for table in spill.tables():
        sample.add(metadata_of(table)[field][:, None])
    keys = np.sort(sample.rows[:, 0])
    pivots = np.unique(keys[:: 1 + len(keys) // _PIVOTS])
    with ExitStack() as stack:
        buckets = [stack.enter_context(SpillFile()) for _ in range(2 * len(pivots) + 1)]
        for block, _ in blocks(spill.tables(), _MEMORY_BYTES):
            keys = metadata_of(block)[field]
            indices = pivots.searchsorted(keys, "left") + pivots.searchsorted(keys, "right")
            for index in np.unique(indices).tolist():
                buckets[index].add(block.take(np.flatnonzero(indices == index)))
        for index, bucket in enumerate(buckets):
            with bucket:
                is_pivot = index % 2 == 1
                yield from bucket.tables() if is_pivot else sorted_tables(bucket, field)
