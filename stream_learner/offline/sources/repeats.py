"""Keeping the records that were sent again out of the metrics, when events are shuffled or split."""

from collections.abc import Iterable, Iterator

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.offline.sources.chunks import Chunk, Source, part
from stream_learner.offline.sources.facts import with_facts
from stream_learner.pipeline.config import ModelConfig


def without_repeats(config: ModelConfig, source: Source) -> Source:
    """Each record once, with its facts. A split could otherwise learn one copy and test on another."""
    return part(lambda: with_facts(config, source()), lambda chunk, _: chunk.facts["is_repeat"], keep=False)


class ShuffledRepeats:
    """After a shuffle, whichever copy of a record comes first is its original. This takes memory for each repeat."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._digests: list[Array] = []

    def source(self) -> Iterator[Chunk]:
        """The events to shuffle. A shuffle reads them all before it gives any."""
        self._digests = []
        for chunk in self._source():
            self._digests.append(chunk.facts["digest"][chunk.facts["is_repeat"]])
            yield chunk

    def marked(self, shuffled: Iterable[Chunk]) -> Iterator[Chunk]:
        repeated: Array | None = None
        for chunk in shuffled:
            if repeated is None:
                repeated = np.unique(np.concatenate([np.zeros(0, np.int64), *self._digests]))
                is_met = np.zeros(len(repeated), np.bool_)
            if len(repeated):
                places = repeated.searchsorted(chunk.facts["digest"]).clip(max=len(repeated) - 1)
                copies = np.flatnonzero(repeated[places] == chunk.facts["digest"])
                found, firsts = np.unique(places[copies], return_index=True)
                chunk.facts["is_repeat"][copies] = True
                chunk.facts["is_repeat"][copies[firsts]] = is_met[found]
                is_met[found] = True
            yield chunk
