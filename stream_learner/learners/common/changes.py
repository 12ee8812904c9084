"""The change detector of the `far` horizon, which compares the loss of an old snapshot with that of the current model.

`far` is fitted on what an old snapshot says about later events, so on a drifting stream it learns to doubt the model.
One lasting change must not make it do the same. So at regular reviews, Page's (1954) CUSUM test watches the gap between
the loss of `far` and that of the current model. A gap well above the usual one is a change of concept, and `far` then
starts over, as on a new stream. Its memory is finite, so a change that the test misses fades too.
"""

import math

import numpy as np

from stream_learner.core.jit import Array, inline, kernel
from stream_learner.learners.base import NEAR_EVENTS
from stream_learner.tasks.base import BINARY, REGRESSION

REVIEW_EVENTS = NEAR_EVENTS  # from one review to the next
_FIRST_SNAPSHOT = 8  # events
_LONGEST_LIFE, _LONGEST_MEMORY = 50_000, 200_000  # in events: of a snapshot, and of the fit
_LEAST_CHANCE = 1e-4  # so that one event cannot raise an alarm
_TIMES_USUAL, _SHARE_OF_LOSS = 3.0, 0.005  # the gap that is no sign of a change
_ALARM_NATS, _ALARM_REVIEWS = 10.0, 4.0  # the excess that is one: so much, plus the usual gap of so many reviews
_STEADY_EVENTS, _STEADY_REVIEWS, _STEADY_GAP = 15_000, 10, 0.015  # the gap is in nats an event
_FIRST_REVIEWS, _USUAL_REVIEWS = 2, 100  # the first only measure the usual gap, which is the mean of the last
_WEIGHTS_DECAY = 0.95  # at each review

# A detector is stored as an array of floats, which each function views as this record.
_DETECTOR = np.dtype(
    [
        ("far_loss", "f8"),  # these four are sums over the events audited since the last review
        ("far_weight", "f8"),
        ("fresh_loss", "f8"),
        ("fresh_weight", "f8"),
        ("loss_by_weight", "f8"),  # the ratio of these two turns weight into an effective number of events, as Kish's
        ("loss_by_squared_weight", "f8"),
        ("reviews", "f8"),
        ("usual_gap", "f8"),
        ("changed_at", "f8"),  # the tick of the last change, or 0
        ("excess", "f8"),  # the CUSUM statistic
    ]
)


def new_detector() -> Array:
    return np.zeros(_DETECTOR.itemsize // 8)


@inline
def loss(link: int, responses: Array, target: float, variance: float) -> float:
    """Return an event's loss in nats. For regression it is that of a Student's t with this variance."""
    if link == REGRESSION:
        return -math.log(max(variance / (variance + (responses[0] - target) ** 2), _LEAST_CHANCE))
    chance = abs(1 - target - responses[0]) if link == BINARY else responses[int(target)]
    return -math.log(max(chance, _LEAST_CHANCE))


@inline
def in_far_units(variance: float, deviation: float, far_deviation: float) -> float:
    """Convert a variance of the standardised target to the scale that the target had at the `far` snapshot."""
    return variance * min(max(deviation / far_deviation, 1e-9), 1e9) ** 2 if far_deviation > 0 else variance


@inline
def add_far_loss(stored: Array, loss: float, weight: float) -> None:
    """Add the loss of the `far` snapshot on an audited event."""
    detector = stored.view(_DETECTOR)[0]
    detector.far_loss += weight * loss
    detector.far_weight += weight
    detector.loss_by_weight += weight * loss
    detector.loss_by_squared_weight += weight * weight * loss


@inline
def add_fresh_loss(stored: Array, loss: float, weight: float) -> None:
    """Add the loss of the current model on an audited event."""
    detector = stored.view(_DETECTOR)[0]
    detector.fresh_loss += weight * loss
    detector.fresh_weight += weight


@inline
def review(stored: Array, tick: int) -> bool:
    """Say whether the concept has changed, by the losses added since the last review."""
    detector = stored.view(_DETECTOR)[0]
    far, weight, fresh, fresh_weight = (
        detector.far_loss,
        detector.far_weight,
        detector.fresh_loss,
        detector.fresh_weight,
    )
    detector.far_loss = detector.far_weight = detector.fresh_loss = detector.fresh_weight = 0.0
    if not min(weight, fresh_weight, detector.loss_by_squared_weight) > 0:
        return False
    events, usual = weight * detector.loss_by_weight / detector.loss_by_squared_weight, max(detector.usual_gap, 0.0)
    detector.loss_by_weight *= _WEIGHTS_DECAY
    detector.loss_by_squared_weight *= _WEIGHTS_DECAY
    gap, allowed = far / weight - fresh / fresh_weight, _TIMES_USUAL * usual + _SHARE_OF_LOSS * fresh / fresh_weight
    detector.reviews += 1
    if detector.reviews > _FIRST_REVIEWS:
        detector.excess = max(detector.excess + events * (gap - allowed), 0.0)
    detector.usual_gap += (gap - detector.usual_gap) / min(detector.reviews, _USUAL_REVIEWS)
    if not detector.excess > _ALARM_NATS + _ALARM_REVIEWS * events * usual:
        return False
    detector.excess, detector.changed_at = 0.0, tick
    return True


@kernel
def is_steady(stored: Array, tick: int) -> bool:
    """Say whether the concept has held for long, and old snapshots have done about as well as the current model."""
    detector = stored.view(_DETECTOR)[0]
    has_held = tick - detector.changed_at >= _STEADY_EVENTS and detector.reviews >= _STEADY_REVIEWS
    return bool(has_held and detector.usual_gap < _STEADY_GAP)


@inline
def snapshot_is_due(stored: Array, tick: int, taken_at: int) -> bool:
    """Say whether the `far` snapshot is too old, or the stream since the last change has grown by half since it."""
    changed_at = stored.view(_DETECTOR)[0].changed_at
    life = min(np.floor((taken_at - changed_at) / 2), _LONGEST_LIFE)
    return bool(tick >= _FIRST_SNAPSHOT and tick >= taken_at + max(life, REVIEW_EVENTS if changed_at else 1))


@inline
def kept_share(stored: Array, tick: int) -> float:
    """Return the share of its evidence that the `far` calibration keeps at a review.

    It is less soon after a change, while the model still adapts, unless the stream drifts anyway and doubt is due.
    """
    detector = stored.view(_DETECTOR)[0]
    age = tick - detector.changed_at if detector.changed_at else _LONGEST_MEMORY
    drift = max(detector.usual_gap, 0.0) / _STEADY_GAP
    memory = min(max(age * (1 + drift), 2 * REVIEW_EVENTS), _LONGEST_MEMORY)
    return float(1 - REVIEW_EVENTS / memory)
