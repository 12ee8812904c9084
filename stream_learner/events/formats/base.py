"""The contracts of a format, which encodes one record as bytes, and of a container, which holds many events."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

from stream_learner.config.features import Features
from stream_learner.events.cells import Cells

CELLS_PER_BATCH = 1 << 20  # every event has a cell for every key, however few of them it holds
_LEAST_ROWS_PER_BATCH, _MOST_ROWS_PER_BATCH = 128, 32_768  # a table costs several calls for each column of each batch


def rows_per_batch(columns: int) -> int:
    """Say how many rows of a table to hold at once."""
    return min(max(CELLS_PER_BATCH // max(columns, 1), _LEAST_ROWS_PER_BATCH), _MOST_ROWS_PER_BATCH)


class Format(ABC):
    """One way to encode an event as bytes. Each record is judged alone, so one topic may hold several formats."""

    @abstractmethod
    def accepts(self, record: bytes) -> bool:
        """Say whether the record looks like one of this format, as by its first bytes."""

    @abstractmethod
    def parse(self, record: bytes) -> Mapping[str, Any]:
        """Return the event as a dict of JSON values, or raise `Unreadable`. A number may be left as text."""


class Container(ABC):
    """One form in which many events come at once. It only finds raw values; what they mean is the same in all."""

    def __init__(self, keys: list[str], features: Features) -> None:
        """`keys` are the top-level keys to read. A container whose values have no names needs `features` too."""
        self.keys, self.features = keys, features

    @abstractmethod
    def accepts(self, events: Any) -> bool:
        """Say whether this reads what was given to `learn` or `predict`. It must not consume an iterator."""

    @abstractmethod
    def read(self, events: Any) -> Iterator[Cells]:
        """Yield the events in order, in as many parts as bound the memory, with a column for each of `keys`.

        An absent key is None. An event that cannot be read keeps its row, and gets a rejection.
        """
