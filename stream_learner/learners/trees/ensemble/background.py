"""Background trees, which replace trees after drift, as in the adaptive random forest (Gomes et al., 2017).

ADWIN follows each serving tree's loss. When that rises, a background tree starts to grow beside it. That one takes
over only once it does clearly better, so a false alarm costs time and no quality.
"""

import math

from stream_learner.core.jit import Array, inline
from stream_learner.core.simd import fill
from stream_learner.learners.trees.hoeffding.columns import LEAVES
from stream_learner.learners.trees.hoeffding.storage import Forest, background_of
from stream_learner.metrics import adwin

# A row of `trials`: the background tree's age in events, or 0; its fading lead in loss, and the variance of that.
_AGE, _LEAD, _VARIANCE, TRIAL_WIDTH = range(4)
_FALSE_ALARMS = 0.01  # ADWIN's delta
_CLEAR_LEAD = 1.5  # standard errors
# In events. A background tree that is behind makes way for a new alarm after a fair trial, and ends after the longest.
_SHORTEST_TRIAL, _FAIR_TRIAL, _LONGEST_TRIAL = 100, 500, 5000


@inline
def is_growing(trials: Array, member: int) -> bool:
    """Say whether a member has a background tree."""
    return bool(trials[member, _AGE] > 0)


@inline
def update(forest: Forest, member: int, serving: int, loss: float, background_loss: float, tick: int) -> bool:
    """Add both trees' squared errors on an event, and say whether the background tree has taken over."""
    trial, window, bounded = forest.trials[member], forest.windows[member], loss / (1 + loss)
    has_risen = adwin.update(window, bounded, _FALSE_ALARMS, 0.0) > 0
    if is_growing(forest.trials, member):
        lead, decay = bounded - background_loss / (1 + background_loss), 1 - 1 / (100 + trial[_AGE] / 4)
        trial[_AGE] += 1
        trial[_LEAD] = decay * trial[_LEAD] + lead
        trial[_VARIANCE] = decay * decay * trial[_VARIANCE] + lead * lead
        if trial[_AGE] > _SHORTEST_TRIAL and trial[_LEAD] > _CLEAR_LEAD * math.sqrt(trial[_VARIANCE]):
            forest.regrown[member] += 1  # which swaps the member's two growing slices
            forest.serves_since[member], trial[_AGE] = tick, 0.0
            fill(window, 0.0)
            return True
        if trial[_LEAD] <= 0 and trial[_AGE] > (_FAIR_TRIAL if has_risen else _LONGEST_TRIAL):
            trial[_AGE] = 0.0
    if has_risen and not is_growing(forest.trials, member):
        trial[_AGE], trial[_LEAD], trial[_VARIANCE] = 1.0, 0.0, 0.0
        forest.shapes[background_of(serving), LEAVES] = 0
    return False
