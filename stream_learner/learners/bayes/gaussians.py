"""Naive Bayes over numbers: a normal distribution for each field and class.

A missing number is no evidence. So that no outlier spoils the moments, a far-out number waits in a short queue. It is
counted once the field's scale has come to include it, or once many others like it push it out of the queue.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.core.merge import Merge
from stream_learner.core.simd import fill
from stream_learner.features.scaling import REACH, Scaled, clamp, compress
from stream_learner.learners.bayes.likelihoods import Likelihoods, multiply

QUEUE_LENGTH = 16
WEIGHT, MEAN, SQUARES = range(3)
_VALUE, _LABEL, _EVENT_WEIGHT = range(3)
_VARIANCE_FLOOR = 1e-3  # of the field's variance, for a class in which it is constant
_FARTHEST_COUNTED = 5 * REACH  # deviations


class Gaussians(NamedTuple):
    """The moments of every number field in every class, and the far-out numbers that wait to be counted."""

    moments: Array  # [fields, (weight, mean, sum of squared deviations), classes]
    waiting: Array  # [fields, QUEUE_LENGTH, (value, label, weight)]
    waiting_count: Array
    had_scale: Array  # whether the field had a deviation at its last value
    restarts: Array  # how often the field's moments have started over


@inline
def add_evidence(gaussians: Gaussians, numbers: Scaled, event: int, field: int, likelihoods: Likelihoods) -> None:
    """Multiply each class's likelihood by the density of one of the event's numbers."""
    mean, deviation = numbers.means[event, field], numbers.deviations[event, field]
    if np.isnan(numbers.raw[event, field]) or not deviation > 0:
        return
    value, moments = compress(numbers.raw[event, field], mean, deviation, REACH), gaussians.moments[field]
    for label in range(len(likelihoods.logs)):
        weight = moments[WEIGHT, label]
        centre = moments[MEAN, label] if weight > 0 else mean
        # In units of the field's deviation. A class with one value has no spread of its own yet.
        variance = moments[SQUARES, label] / (weight * deviation * deviation) if weight > 1 else 1.0
        precision = 1 / min(max(variance, _VARIANCE_FLOOR), 1e100)
        likelihoods.logs[label] -= 0.5 * precision * min(((value - centre) / deviation) ** 2, 1e100)
        multiply(likelihoods, label, math.sqrt(precision))


@inline
def _add(moments: Array, value: float, label: int, weight: float) -> None:
    """Take one step of Welford's algorithm."""
    step = value - moments[MEAN, label]
    moments[WEIGHT, label] += weight
    moments[MEAN, label] += weight * step / moments[WEIGHT, label]
    moments[SQUARES, label] += weight * step * (value - moments[MEAN, label])


@inline
def _enqueue(queue: Array, length: int, value: float, label: float, weight: float) -> int:
    queue[length, _VALUE], queue[length, _LABEL], queue[length, _EVENT_WEIGHT] = value, label, weight
    return length + 1


@inline
def _release(gaussians: Gaussians, field: int, mean: float, deviation: float, needs_space: bool) -> int:
    """Count the waiting numbers that are now in reach, and the oldest if it must go. Return how many still wait."""
    moments, queue = gaussians.moments[field], gaussians.waiting[field]
    length, kept, reach = min(gaussians.waiting_count[field], QUEUE_LENGTH), 0, REACH * deviation
    for index in range(length):
        value, label, weight = queue[index, _VALUE], queue[index, _LABEL], queue[index, _EVENT_WEIGHT]
        is_evicted = needs_space and index == 0 and length == QUEUE_LENGTH
        if not (is_evicted or abs(value - mean) <= reach):
            kept = _enqueue(queue, kept, value, label, weight)
        elif 0 <= label < moments.shape[1] and (reach > 0 or not is_evicted):
            value = clamp(compress(value, mean, deviation, REACH), mean, deviation, _FARTHEST_COUNTED)
            _add(moments, value, int(label), weight)
    return kept


@inline
def update(gaussians: Gaussians, numbers: Scaled, event: int, label: int, weight: float) -> None:
    """Add each of an event's numbers to its class's moments, or to the queue if it is far out."""
    for field in range(len(gaussians.moments)):
        value, moments = numbers.raw[event, field], gaussians.moments[field]
        if np.isnan(value):
            continue
        mean, deviation = numbers.means[event, field], numbers.deviations[event, field]
        if gaussians.had_scale[field] and deviation == 0:  # its scale changed for good, so the encoder started over
            for row in moments:
                fill(row, 0.0)
            gaussians.restarts[field] += 1
        gaussians.had_scale[field] = deviation > 0
        is_in_reach = abs(value - mean) <= REACH * deviation
        waiting = _release(gaussians, field, mean, deviation, not is_in_reach)
        if is_in_reach:
            _add(moments, value, label, weight)
        else:
            waiting = _enqueue(gaussians.waiting[field], waiting, value, label, weight)
        gaussians.waiting_count[field] = waiting


def merge_moments(merge: Merge, decay: float) -> None:
    """Pool the moments as `decay * stored + own - decay * base`, leaving out any from before the last restart."""
    (stored, own, base), restarts = merge.arrays("moments"), merge.arrays("restarts")
    latest = np.maximum(restarts.stored, restarts.own)
    # Sums about one origin add up.
    origin = np.where((restarts.own == latest)[:, None] & (own[:, WEIGHT] > 0), own[:, MEAN], stored[:, MEAN])
    weight, shift, squares = np.zeros((3, *origin.shape))
    for side, restarted, factor in zip((stored, own, base), restarts, (decay, 1, -decay), strict=True):
        factors, step = factor * (restarted == latest)[:, None], side[:, MEAN] - origin
        weight += factors * side[:, WEIGHT]
        shift += factors * side[:, WEIGHT] * step
        squares += factors * (side[:, SQUARES] + side[:, WEIGHT] * step * step)
    step = np.divide(shift, weight, out=np.zeros_like(shift), where=weight > 0)
    stored[...] = np.stack([np.maximum(weight, 0), origin + step, np.maximum(squares - shift * step, 0)], axis=1)
    restarts.stored[...] = latest
