"""Events that can be read again and again, in part or in a random order, without all being in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from stream_learner.core.jit import Array
from stream_learner.events.decoder import count_events

# What is known of each event beside its fields. Times are epoch milliseconds, and infinite where there is none.
FACTS = np.dtype(
    [
        ("position", np.int64),  # in the source
        ("digest", np.int64),  # of all its content
        ("time", np.float64),
        ("known_at", np.float64),  # from when its label could be learned
        ("is_repeat", np.bool_),  # whether it has an id, and equals a recent event
    ]
)
NO_FACTS = np.zeros(0, FACTS)


class Chunk(NamedTuple):
    events: Any  # anything that `Pipeline.learn` takes and that has a length
    labels: Sequence[Any] | None = None
    facts: Array = NO_FACTS  # for each event, or for none

    @property
    def size(self) -> int:
        return count_events(self.events)

    def take(self, rows: Array) -> "Chunk":
        events, places = self.events, rows.tolist()
        if isinstance(events, list):
            events = [events[place] for place in places]
        else:
            events = events.take(rows) if isinstance(events, pa.Table) or hasattr(events, "iloc") else events[rows]
        labels = None if self.labels is None else [self.labels[place] for place in places]
        return Chunk(events, labels, self.facts[rows] if len(self.facts) else NO_FACTS)

    def between(self, first: int, end: int) -> "Chunk":
        return Chunk(self.events[first:end], self.labels and self.labels[first:end], self.facts[first:end])


Source: TypeAlias = Callable[[], Iterable[Chunk]]
# Says of each of a chunk's events, given their positions, whether it is chosen. LEFT_OUT is neither true nor false.
Choice: TypeAlias = Callable[[Chunk, Array], Array]
LEFT_OUT = -1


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
                yield chunk if len(rows) == chunk.size else chunk.take(rows)

    return chunks


def only_chunk(source: Source) -> Chunk | None:
    """The source's events, if they come in one piece."""
    chunks = iter(source())
    first = next(chunks, Chunk([]))
    return first if next(chunks, None) is None else None
