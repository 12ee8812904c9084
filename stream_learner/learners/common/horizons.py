"""Calibration by horizon, which the default linear model, the trees and `CalibratedClassifier` share.

A calibration is right only for a model as fresh as the one that it was fitted on, and a served model is older than
the trainer's. So a learner keeps one calibration for each horizon, and applies it to the current model:

- `next` is fitted on the current model's answers.
- `near` is fitted on those of a snapshot that is at most `NEAR_EVENTS` old.
- `far` is fitted on those of an older snapshot, which is renewed when `changes` says so.

To *audit* an event is to let the snapshots answer it too, and to fit their calibrations on those answers.
The default model audits a random sample of events. The others audit the stretches that `is_audited` chooses.
"""

from typing import get_args

from stream_learner.core.jit import Array, inline, kernel, non_literal
from stream_learner.learners.base import Horizon
from stream_learner.learners.common import changes, stacking

HORIZONS: dict[Horizon, int] = {name: index for index, name in enumerate(get_args(Horizon))}  # as kernels take them
NEXT, NEAR, FAR = map(non_literal, HORIZONS.values())
# The floor of a stacker's weights. After the concept flips, an old snapshot is reliably wrong, and a negative weight
# that made use of that would invert the current model. At zero, a stacker would not even rank events.
LEAST_WEIGHT = 0.005


@kernel
def is_audited(tick: int, all_until: int, stretch: int) -> bool:
    """Say whether the event after `tick` others is audited: all at first, then one stretch in four, to save time."""
    return tick < all_until or tick // stretch % 4 == 0


@inline
def review(detector: Array, stackers: Array, tick: int, far_taken_at: int) -> bool:
    """Hold the review if one falls on this tick, and say whether a new `far` snapshot is due.

    A review fades the `far` stacker's evidence. After a change of concept, that stacker starts again from `near`.
    """
    has_changed = False
    if tick % changes.REVIEW_EVENTS == 0:
        has_changed = changes.review(detector, tick)
        if has_changed:
            stacking.copy(stackers[NEAR], stackers[FAR])
        stacking.fade(stackers[FAR], changes.kept_share(detector, tick))
    return has_changed or changes.snapshot_is_due(detector, tick, far_taken_at)
