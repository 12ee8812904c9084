"""Regrowth after drift, after the adaptive random forest (Gomes et al., 2017).

ADWIN watches each serving tree's loss. When that rises, a successor starts to grow beside the tree. It takes over
only once it does clearly better, so a false alarm costs time and no quality.
"""

import math

from stream_learner.core.jit import Array, inline
from stream_learner.learners.trees.storage import LEAVES, Grove, Growth, serving
from stream_learner.metrics import adwin

_TRIAL, _LEAD, _SPREAD = range(3)  # the events for which a successor has run, or 0; how it compares
CONTEST_WIDTH = 3
_FALSE_ALARMS = 0.01  # ADWIN's delta
_CLEAR_LEAD = 1.5  # standard errors
# In events. A successor that is behind makes way for a new alarm after a fair trial, and is given up after the longest.
_SHORTEST_TRIAL, _FAIR_TRIAL, _LONGEST_TRIAL = 100, 500, 5000


@inline
def has_successor(contest: Array) -> bool:
    return bool(contest[_TRIAL] > 0)


@inline
def judge(grove: Grove, growth: Growth, member: int, loss: float, rival_loss: float, tick: int) -> bool:
    """Take note of one event's squared errors, and say whether the successor has taken over."""
    contest, window = growth.contests[member], growth.windows[member]
    has_risen = adwin.update(window, loss / (1 + loss), _FALSE_ALARMS, 0.0) > 0
    if has_successor(contest):
        lead, keep = loss / (1 + loss) - rival_loss / (1 + rival_loss), 1 - 1 / (100 + contest[_TRIAL] / 4)
        contest[_TRIAL] += 1
        contest[_LEAD] = keep * contest[_LEAD] + lead
        contest[_SPREAD] = keep * keep * contest[_SPREAD] + lead * lead
        if contest[_TRIAL] > _SHORTEST_TRIAL and contest[_LEAD] > _CLEAR_LEAD * math.sqrt(contest[_SPREAD]):
            grove.regrown[member] += 1
            grove.serves_since[member], contest[_TRIAL] = tick, 0.0
            adwin.clear(window)
            return True
        if contest[_LEAD] <= 0 and contest[_TRIAL] > (_FAIR_TRIAL if has_risen else _LONGEST_TRIAL):
            contest[_TRIAL] = 0.0
    if has_risen and not has_successor(contest):
        contest[_TRIAL], contest[_LEAD], contest[_SPREAD] = 1.0, 0.0, 0.0
        grove.shapes[serving(grove, member) ^ 1, LEAVES] = 0
    return False
