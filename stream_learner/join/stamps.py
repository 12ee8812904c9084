"""What the join needs of a record: a key for its id, its time, and for a label its value."""

import math
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from stream_learner import limits
from stream_learner.events.batch import Unreadable
from stream_learner.events.cells import EMPTY_OBJECT, unpack
from stream_learner.events.decoder import CellReader
from stream_learner.events.ids import id_keys
from stream_learner.events.values import as_number
from stream_learner.jit import Array

_SECONDS_BELOW = 1e11  # the year 5138 in seconds, and 1973 in milliseconds


class Stamps(NamedTuple):
    keys: Array  # 0 where the record has no usable id, or cannot be read
    times: Array  # epoch milliseconds; NaN where there is none
    labels: list[Any]


def _epoch(value: Any) -> float:
    """Seconds or milliseconds as given, and ISO 8601 in the unit that `milliseconds` will take it for."""
    if isinstance(value, str) and "-" in value[1:]:
        try:
            value = datetime.fromisoformat(value.strip())
        except ValueError:
            return math.nan
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    try:
        number = None if isinstance(value, bool) else as_number(value)
    except Unreadable:
        return math.nan
    return math.nan if number is None else number


def milliseconds(values: list[Any], may_be_seconds: bool = True) -> Array:
    """Epoch seconds, epoch milliseconds or ISO 8601, which is UTC unless it says otherwise.

    >>> milliseconds([1700000000, 1700000000000, "2023-11-14T23:13:20+01:00", "soon"]).tolist()
    [1700000000000.0, 1700000000000.0, 1700000000000.0, nan]
    """
    times = np.array(values if set(map(type, values)) <= {int, float} else list(map(_epoch, values)), np.float64)
    times[np.isinf(times)] = np.nan
    return np.where(may_be_seconds & (np.abs(times) < _SECONDS_BELOW), times.clip(-1e20, 1e20) * 1000, times).round()


class Stamper:
    def __init__(
        self, id_field: str, time_field: str | None, label_field: str | None = None, may_be_seconds: bool = True
    ) -> None:
        self._cells = CellReader([id_field, time_field or id_field, label_field or id_field])
        self.has_time, self._has_label, self._may_be_seconds = bool(time_field), bool(label_field), may_be_seconds

    def stamp(self, records: Any, times: Any = 0) -> Stamps:
        """`times` stands in where no field holds the time."""
        keys, given, labels = [np.zeros(0, np.uint64)], [], []
        for cells, rejections in self._cells.read(records):
            keys.append(id_keys(cells.gather(cells.starts[:, 0], limits.ECHO_BYTES)))
            keys[-1][list(rejections)] = 0
            if self.has_time:
                given += unpack(cells.gather(cells.starts[:, 1], limits.ECHO_BYTES))
            if self._has_label:
                labels += unpack(cells.gather(cells.starts[:, 2], limits.ECHO_BYTES, stand_in=EMPTY_OBJECT))
        found = milliseconds(given, self._may_be_seconds) if self.has_time else np.zeros(len(records)) + times
        return Stamps(np.concatenate(keys), found, labels)
