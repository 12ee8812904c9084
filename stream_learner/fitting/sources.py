"""Events that can be read again and again, in part or in a random order, without all being in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from stream_learner.events.decoder import count_events
from stream_learner.jit import Array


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
