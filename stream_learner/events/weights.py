"""How much each labelled event counts: its own weight, and the sampling of negatives."""

import math
from typing import Any

import numpy as np

from stream_learner import limits
from stream_learner.events.batch import Unreadable
from stream_learner.events.values import as_number
from stream_learner.features.hashing import uniform
from stream_learner.jit import Array, kernel

_SAMPLING_SEED = 1


def _weight(value: Any) -> float:
    try:
        number = as_number(value)
    except Unreadable:
        return math.nan
    return 1.0 if number is None or number != number else number


def read_weights(values: list[Any]) -> Array:
    """1 where there is none, and NaN for one that cannot be used."""
    weights = np.fromiter(map(_weight, values), np.float64, len(values))
    return np.where((weights >= 0) & (weights <= limits.WEIGHT), weights, np.nan)


@kernel
def sample_negatives(labels: Array, keys: Array, first_event: int, share: float, weights: Array) -> None:
    """A negative that is kept stands for those that are not, so scores stay calibrated.

    The draw comes from the event's id, or without one from its place in the stream.
    """
    for event in range(len(labels)):
        if labels[event] == 0:
            draw = int(np.int64(keys[event])) if keys[event] else first_event + event
            weights[event] *= 1 / share if uniform(_SAMPLING_SEED, draw) < share else 0.0
