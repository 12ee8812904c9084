"""Events as typed columns, and the events that could not be read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from stream_learner.jit import Array

Reason = Literal["not_json", "not_object", "not_utf8", "too_deep", "too_large", "bad_value", "bad_row", "tombstone"]
REASONS: tuple[Reason, ...] = get_args(Reason)


class Rejection(NamedTuple):
    """Why one event was refused. It never holds the event's values, so it is safe to log."""

    reason: Reason
    detail: str
    field: str | None = None

    def __str__(self) -> str:
        return f"field {self.field!r}: {self.detail}" if self.field else self.detail


class Unreadable(Exception):
    """Raised where a record or a value is refused."""

    def __init__(self, reason: Reason, detail: str) -> None:
        self.rejection = Rejection(reason, detail)


SPAN_BITS = 24


class Tokens(NamedTuple):
    """The distinct categories or words of each field of each event, one run after another."""

    starts: Array  # field f of event e is starts[e * fields + f] up to the next start
    hashes: Array
    counts: Array  # how often a word occurs; 1 for a category; a sparse entry's value; 0 for no value
    spans: Array  # where its text is in the batch's data, as start << SPAN_BITS | length; negative for MessagePack


@dataclass(slots=True)
class Given:
    """Labels as they came; None where missing. A few classes are read once each, not once for each event."""

    values: list[Any]  # in the order of their first events
    places: Array | None = None  # of each event's value; None where each event has its own

    def __len__(self) -> int:
        return len(self.values if self.places is None else self.places)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values) if self.places is None else map(self.values.__getitem__, self.places.tolist())


class EventBatch(NamedTuple):
    """The accepted events of a batch."""

    numbers: Array  # [events, number fields]; NaN where missing
    tokens: Tokens
    data: Array
    labels: Given
    weights: list[Any] | None  # as they came, if a field holds them


@dataclass
class Receipt:
    """The rest of what is known of a batch, which outlives its columns."""

    rejections: dict[int, Rejection]  # by position in the input
    missing: Array  # count for each number, category and text field
    cut: Array  # likewise, of lists and texts that were longer than the limit
    packed_ids: Array  # decoded only if records are asked for
