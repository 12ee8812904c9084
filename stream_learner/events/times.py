"""Reading the times of events and labels."""

import math
from datetime import UTC, datetime
from typing import Any

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.events.rejections import Unreadable
from stream_learner.events.values import as_number

_SECONDS_BELOW = 1e11  # the year 5138 in seconds, and 1973 in milliseconds


def _epoch(value: Any) -> float:
    """Return a number as it is, ISO 8601 text as epoch seconds, and NaN for anything else."""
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
    """Turn epoch seconds, epoch milliseconds or ISO 8601 (UTC unless it names a zone) into epoch milliseconds.

    >>> milliseconds([1700000000, 1700000000000, "2023-11-14T23:13:20+01:00", "soon"]).tolist()
    [1700000000000.0, 1700000000000.0, 1700000000000.0, nan]
    """
    times = np.array(values if set(map(type, values)) <= {int, float} else list(map(_epoch, values)), np.float64)
    times[np.isinf(times)] = np.nan
    return np.where(may_be_seconds & (np.abs(times) < _SECONDS_BELOW), times.clip(-1e20, 1e20) * 1000, times).round()
