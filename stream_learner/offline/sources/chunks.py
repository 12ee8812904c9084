"""A source is a function that yields the same events, in chunks, each time that it is called."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from stream_learner.core.jit import Array
from stream_learner.events.decoder import count_events

# What is known of each event beside its fields. Times are epoch milliseconds, and infinite where there is none.
METADATA = np.dtype(
    [
        ("position", np.int64),  # in the source
        ("digest", np.int64),  # of all its content
        ("time", np.float64),
        ("known_at", np.float64),  # from when its label could be learned
        ("is_repeat", np.bool_),  # whether it has an id, and equals a recent event
    ]
)
NO_METADATA = np.zeros(0, METADATA)


class Chunk(NamedTuple):
    """Some consecutive events of a source, with any labels that are given apart from them."""

    events: Any  # anything that `Pipeline.learn` takes and that has a length
    labels: Sequence[Any] | None = None
    metadata: Array = NO_METADATA  # for each event, or for none

    @property
    def size(self) -> int:
        return count_events(self.events)

    def take(self, rows: Array) -> "Chunk":
        """Return the events at these indices."""
        events, indices = self.events, rows.tolist()
        if isinstance(events, list):
            events = [events[row] for row in indices]
        else:
            events = events.take(rows) if isinstance(events, pa.Table) or hasattr(events, "iloc") else events[rows]
        labels = None if self.labels is None else [self.labels[row] for row in indices]
        return Chunk(events, labels, self.metadata[rows] if len(self.metadata) else NO_METADATA)

    def between(self, first: int, end: int) -> "Chunk":
        """Return the events from index `first` up to `end`."""
        return Chunk(self.events[first:end], self.labels and self.labels[first:end], self.metadata[first:end])


Source: TypeAlias = Callable[[], Iterable[Chunk]]
# Given a chunk and the positions of its events, says of each whether it is held out: True, False or LEFT_OUT of both.
Split: TypeAlias = Callable[[Chunk, Array], Array]
LEFT_OUT = -1


def in_memory(events: Any, labels: Any = None) -> Source:
    """Make a source of anything that `Pipeline.learn` takes."""
    events = events.tocsr() if hasattr(events, "tocsr") else events  # other sparse formats cannot give rows
    chunk = Chunk(events, None if labels is None else np.asarray(labels, object).tolist())
    return lambda: [chunk]


def subset(source: Source, split: Split, keep: bool) -> Source:
    """Return one side of a split: the events of which it says `keep`."""

    def chunks() -> Iterator[Chunk]:
        first = 0
        for chunk in source():
            rows = np.flatnonzero(split(chunk, first + np.arange(chunk.size)) == keep)
            first += chunk.size
            if len(rows):
                yield chunk if len(rows) == chunk.size else chunk.take(rows)

    return chunks


def only_chunk(source: Source) -> Chunk | None:
    """Return the source's events, if they come in one piece."""
    chunks = iter(source())
    first = next(chunks, Chunk([]))
    return first if next(chunks, None) is None else None
