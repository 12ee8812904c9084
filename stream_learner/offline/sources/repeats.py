"""Keeping the records that were sent again out of the metrics, when events are shuffled or split."""

from collections.abc import Iterable, Iterator

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.offline.sources.chunks import Chunk, Source, subset
from stream_learner.offline.sources.metadata import with_metadata
from stream_learner.pipeline.config import ModelConfig


def without_repeats(config: ModelConfig, source: Source) -> Source:
    """Return a source with each record once. A split could otherwise learn one copy and test on another."""
    return subset(lambda: with_metadata(config, source()), lambda chunk, _: chunk.metadata["is_repeat"], keep=False)


class ShuffledRepeats:
    """Marks repeats anew after a shuffle, where whichever copy of a record comes first is its original.

    Shuffle `source`, and pass the result through `marked`. This takes memory for each repeat.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._digests: list[Array] = []

    def source(self) -> Iterator[Chunk]:
        """Yield the events to shuffle, and remember the repeats. A shuffle reads them all before it yields any."""
        self._digests = []
        for chunk in self._source():
            self._digests.append(chunk.metadata["digest"][chunk.metadata["is_repeat"]])
            yield chunk

    def marked(self, shuffled: Iterable[Chunk]) -> Iterator[Chunk]:
        """Set `is_repeat` on every copy of a repeated record but the first."""
        repeated: Array | None = None
        for chunk in shuffled:
            if repeated is None:
                repeated = np.unique(np.concatenate([np.zeros(0, np.int64), *self._digests]))
                is_met = np.zeros(len(repeated), np.bool_)
            if len(repeated):
                nearest = repeated.searchsorted(chunk.metadata["digest"]).clip(max=len(repeated) - 1)
                copies = np.flatnonzero(repeated[nearest] == chunk.metadata["digest"])
                found, firsts = np.unique(nearest[copies], return_index=True)
                chunk.metadata["is_repeat"][copies] = True
                chunk.metadata["is_repeat"][copies[firsts]] = is_met[found]
                is_met[found] = True
            yield chunk
