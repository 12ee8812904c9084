"""Change detection for the `far` horizon, which says when its snapshot is renewed and how long its fit remembers.

`far` is fitted on what an old snapshot says about later events, so on a drifting stream it learns to doubt the model.
One lasting change must not teach it the same. So at regular reviews, Page's (1954) CUSUM test watches the gap between
the loss of `far` and that of the current model. A gap well above the usual one is a change of concept, and `far` then
starts over, as on a new stream. Its memory is finite, so a change that the test misses fades too.
"""

import math

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.learners.base import NEAR_EVENTS
from stream_learner.learners.common import stacking as blend
from stream_learner.tasks.base import BINARY, REGRESSION

REVIEW_EVENTS = NEAR_EVENTS  # from one review to the next
_LONGEST_LIFE, _LONGEST_MEMORY = 50_000, 200_000  # in events: of a snapshot, and of the fit
_LEAST_CHANCE = 1e-4  # so that one event cannot raise an alarm
_TIMES_USUAL, _SHARE_OF_LOSS = 3.0, 0.005  # the gap that is no sign of a change
_ALARM_NATS, _ALARM_REVIEWS = 10.0, 4.0  # the excess that is one: so much, plus the usual gap of so many reviews
_STEADY_EVENTS, _STEADY_REVIEWS, _STEADY_GAP = 15_000, 10, 0.015  # the gap is in nats an event
_FIRST_REVIEWS, _USUAL_REVIEWS = 2, 100  # the first only measure the usual gap, which is the mean of the last

# The first four are sums over the events audited since the last review. The next two fade instead: the far loss
# times the weight, and times its square. Their ratio turns weights into an effective number of events, as in Kish's.
_FAR_LOSS, _FAR_WEIGHT, _FRESH_LOSS, _FRESH_WEIGHT, _BY_WEIGHT, _BY_SQUARE = range(6)
_REVIEWS, _USUAL_GAP, _CHANGED_AT, _EXCESS, _SIZE = range(6, 11)
_KEEP_WEIGHTS = 0.95


def new_detector() -> Array:
    return np.zeros(_SIZE)


def is_steady(detector: Array, tick: int) -> bool:
    """Whether the concept has held for long, and old snapshots have done about as well as the current model."""
    has_held = tick - detector[_CHANGED_AT] >= _STEADY_EVENTS and detector[_REVIEWS] >= _STEADY_REVIEWS
    return bool(has_held and detector[_USUAL_GAP] < _STEADY_GAP)


@inline
def loss(link: int, responses: Array, target: float, variance: float) -> float:
    """In nats. For regression it is that of a Student's t, whose `variance` is that of recent errors."""
    if link == REGRESSION:
        return -math.log(max(variance / (variance + (responses[0] - target) ** 2), _LEAST_CHANCE))
    chance = abs(1 - target - responses[0]) if link == BINARY else responses[int(target)]
    return -math.log(max(chance, _LEAST_CHANCE))


@inline
def in_far_units(variance: float, deviation: float, far_deviation: float) -> float:
    """A variance of the standardised target, as it is when the target is standardised as at the snapshot."""
    return variance * min(max(deviation / far_deviation, 1e-9), 1e9) ** 2 if far_deviation > 0 else variance


@inline
def note_far(detector: Array, loss: float, weight: float) -> None:
    detector[_FAR_LOSS] += weight * loss
    detector[_FAR_WEIGHT] += weight
    detector[_BY_WEIGHT] += weight * loss
    detector[_BY_SQUARE] += weight * weight * loss


@inline
def note_fresh(detector: Array, loss: float, weight: float) -> None:
    """Note the current model's loss on an event that `note_far` gets too."""
    detector[_FRESH_LOSS] += weight * loss
    detector[_FRESH_WEIGHT] += weight


@inline
def review(detector: Array, tick: int) -> bool:
    """Say whether the concept has changed, by the events noted since the last review."""
    far, weight = detector[_FAR_LOSS], detector[_FAR_WEIGHT]
    fresh, fresh_weight = detector[_FRESH_LOSS], detector[_FRESH_WEIGHT]
    detector[_FAR_LOSS] = detector[_FAR_WEIGHT] = detector[_FRESH_LOSS] = detector[_FRESH_WEIGHT] = 0.0
    if not min(weight, fresh_weight, detector[_BY_SQUARE]) > 0:
        return False
    events, usual = weight * detector[_BY_WEIGHT] / detector[_BY_SQUARE], max(detector[_USUAL_GAP], 0.0)
    detector[_BY_WEIGHT] *= _KEEP_WEIGHTS
    detector[_BY_SQUARE] *= _KEEP_WEIGHTS
    gap, allowed = far / weight - fresh / fresh_weight, _TIMES_USUAL * usual + _SHARE_OF_LOSS * fresh / fresh_weight
    detector[_REVIEWS] += 1
    if detector[_REVIEWS] > _FIRST_REVIEWS:
        detector[_EXCESS] = max(detector[_EXCESS] + events * (gap - allowed), 0.0)
    detector[_USUAL_GAP] += (gap - detector[_USUAL_GAP]) / min(detector[_REVIEWS], _USUAL_REVIEWS)
    if not detector[_EXCESS] > _ALARM_NATS + _ALARM_REVIEWS * events * usual:
        return False
    detector[_EXCESS], detector[_CHANGED_AT] = 0.0, tick
    return True


@inline
def snapshot_is_due(detector: Array, tick: int, taken_at: int) -> bool:
    """Whether the stream since the last change has grown by half since the snapshot, or that is too old."""
    life = min((taken_at - detector[_CHANGED_AT]) // 2, _LONGEST_LIFE)
    return bool(tick >= taken_at + max(life, REVIEW_EVENTS if detector[_CHANGED_AT] else 1))


@inline
def kept_share(detector: Array, tick: int) -> float:
    """What a review leaves of the fit's evidence.

    It is less soon after a change, while the model still adapts, unless the stream drifts anyway and doubt is due.
    """
    age = tick - detector[_CHANGED_AT] if detector[_CHANGED_AT] else _LONGEST_MEMORY
    drift = max(detector[_USUAL_GAP], 0.0) / _STEADY_GAP
    memory = min(max(age * (1 + drift), 2 * REVIEW_EVENTS), _LONGEST_MEMORY)
    return float(1 - REVIEW_EVENTS / memory)


@inline
def review_blend(detector: Array, tick: int, far: Array, near: Array) -> bool:
    """Say whether the concept has changed. If so, the far blend starts again from the near one."""
    has_changed = review(detector, tick)
    if has_changed:
        blend.copy(near, far)
    blend.fade(far, kept_share(detector, tick))
    return has_changed
