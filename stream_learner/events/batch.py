"""A batch of decoded events: what every format is turned into, and what the rest of the pipeline reads."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.events.cells import unpack
from stream_learner.events.ids import id_keys
from stream_learner.events.rejections import Rejection
from stream_learner.events.times import milliseconds

SPAN_BITS = 24


class Tokens(NamedTuple):
    """The distinct categories, words or sparse entries of each token field of each event, one after another."""

    starts: Array  # field f of event e is from starts[e * fields + f] up to the next start
    hashes: Array
    counts: Array  # how often a word occurs; 1 for a category; a sparse entry's value; 0 for no value
    spans: Array  # where its text is in `Columns.data`, as start << SPAN_BITS | length; negative if it is no string


class Columns(NamedTuple):
    """The values of the feature fields."""

    numbers: Array  # [events, number fields]; NaN where missing
    tokens: Tokens
    data: Array  # the bytes that they were read from
    missing: Array  # for each field, how many events lacked it
    cut: Array  # for each field, how many lists and texts were longer than the limit

    @classmethod
    def empty(cls, data: Array, events: int, number_fields: int, token_fields: int, capacity: int) -> Self:
        """Allocate columns with space for `capacity` tokens."""
        tokens = Tokens(
            starts=np.zeros(events * token_fields + 1, np.int64),
            hashes=np.empty(capacity, np.uint64),
            counts=np.empty(capacity, np.float32),
            spans=np.empty(capacity, np.int64),
        )
        missing, cut = np.zeros((2, number_fields + token_fields), np.int64)
        return cls(np.empty((events, number_fields)), tokens, data, missing, cut)


NO_COLUMNS = Columns.empty(np.zeros(0, np.uint8), 0, 0, 0, 0)


@dataclass(slots=True)
class RawLabels:
    """Labels as they came, with None where one is missing. A few classes are held once each, not once an event."""

    values: list[Any]  # in the order of their first events
    indices: Array | None = None  # of each event's value; None where each event has its own

    def __len__(self) -> int:
        return len(self.values if self.indices is None else self.indices)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values) if self.indices is None else map(self.values.__getitem__, self.indices.tolist())


@dataclass(slots=True)
class EventBatch:
    """Some decoded events. Everything but `rejections` has an entry for each accepted event only.

    Ids and times stay packed until they are asked for, because learning needs neither.
    """

    columns: Columns
    labels: RawLabels
    weights: list[Any] | None  # as they came, if a field holds them
    packed_ids: Array
    packed_times: Array | None  # None if no field holds them
    rejections: dict[int, Rejection]  # by position in the input

    def __len__(self) -> int:
        """Count the input events, rejected ones included."""
        return len(self.labels) + len(self.rejections)

    @property
    def accepted(self) -> Array:
        """The positions in the input of the events that were not rejected."""
        return np.delete(np.arange(len(self)), list(self.rejections))

    @property
    def ids(self) -> list[Any]:
        """Each event's id as it came, or None."""
        return unpack(self.packed_ids)

    @property
    def keys(self) -> Array:
        """A 64-bit hash of each event's id, or 0 where that is unusable."""
        return id_keys(self.packed_ids)

    def times(self, may_be_seconds: bool = True) -> Array:
        """Return each event's time in epoch milliseconds, or NaN where it has none."""
        if self.packed_times is None:
            return np.full(len(self.labels), np.nan)
        return milliseconds(unpack(self.packed_times), may_be_seconds)

    def without_columns(self) -> "EventBatch":
        """Return what is worth keeping once the events have been predicted. The columns outweigh all the rest."""
        return EventBatch(NO_COLUMNS, self.labels, None, self.packed_ids, self.packed_times, self.rejections)
