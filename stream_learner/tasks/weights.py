"""How much each labelled event counts: its own weight, and the sampling of negatives."""

import math
from typing import Any

import numpy as np

from stream_learner.config.label import SamplingSettings
from stream_learner.core import limits
from stream_learner.core.hashing import uniform
from stream_learner.core.jit import Array, kernel
from stream_learner.events.batch import EventBatch
from stream_learner.events.rejections import Unreadable
from stream_learner.events.values import as_number
from stream_learner.tasks.labels import BAD, Targets

_SAMPLING_SEED = 1


def _weight(value: Any) -> float:
    """Return 1 for no weight, and NaN for one that cannot be used."""
    try:
        number = as_number(value)
    except Unreadable:
        return math.nan
    if number is None or math.isnan(number):
        return 1.0
    return number if 0 <= number <= limits.WEIGHT else math.nan


@kernel
def _sample_negatives(targets: Array, keys: Array, first_event: int, share: float, weights: Array) -> None:
    """Keep a `share` of the negatives, and weigh each for those that are dropped, so that scores stay calibrated.

    The draw comes from the event's id, or without one from its position in the stream.
    """
    for event in range(len(targets)):
        if targets[event] == 0:
            draw = int(np.int64(keys[event])) if keys[event] else first_event + event
            weights[event] *= 1 / share if uniform(_SAMPLING_SEED, draw) < share else 0.0


def weighted(targets: Targets, batch: EventBatch, settings: SamplingSettings | None, first_event: int) -> Targets:
    """Return the targets to learn: with their weights, and without the events that weigh nothing.

    An event with a bad weight is marked BAD in the given `targets`.
    """
    if settings is None or (batch.weights is None and settings.keep_negatives == 1):
        return targets
    weights = targets.weights.copy()
    if batch.weights is not None:
        weights = np.fromiter(map(_weight, batch.weights), np.float64, len(weights))
    targets.values[np.isnan(weights) & ~np.isnan(targets.values)] = BAD
    if settings.keep_negatives < 1:
        _sample_negatives(targets.values, batch.keys, first_event, settings.keep_negatives, weights)
    return Targets(np.where(weights > 0, targets.values, np.nan), targets.classes, weights)
