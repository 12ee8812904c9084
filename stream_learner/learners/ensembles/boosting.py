"""Online boosting (Oza and Russell, 2001), for any number of classes as in SAMME (Zhu et al., 2009).

An event passes from member to member. Its emphasis rises where one gets it wrong and falls where one gets it right,
so that the next member sees a stream on which the last is no better than chance. Unlike in the paper, the emphasis
is a weight instead of a Poisson mean, and a miss is the probability given to wrong classes. Both take out noise.

Members that err less have more say in a mean of their log probabilities, which Platt scaling then calibrates.
"""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from stream_learner.core.jit import Array, kernel
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.learners.base import Horizon, Learner, Legend
from stream_learner.learners.common.calibration import Calibration
from stream_learner.learners.ensembles.ensemble import Ensemble, EnsembleSettings
from stream_learner.learners.inheritance import Overlap
from stream_learner.tasks.labels import Targets

_WRONG, _RIGHT = range(2)
_KEEP = 0.999
_LEAST_EMPHASIS, _MOST_EMPHASIS = 0.01, 5.0  # or later members would learn little but wrong labels
_LEAST_SAY, _LEAST_CHANCE = 1e-3, 0.01


@kernel
def _pass_on(record: Array, answers: Array, targets: Targets, emphasis: Array, votes: Array, says: Array) -> None:
    """Add one member's votes, keep its `record` of recent events, and set each event's emphasis for the next member."""
    for event in range(len(answers)):
        classes, target = targets.classes[event], targets.values[event]
        rivals = max(classes - 1, 1)
        say = max(math.log(rivals * (record[_RIGHT] + 0.5) / (record[_WRONG] + 0.5 * rivals)), _LEAST_SAY)
        says[event] += say
        for index in range(classes):
            votes[event, index] += say * math.log(answers[event, index] + _LEAST_CHANCE)
        if np.isfinite(target):
            hit, weight = answers[event, int(target)], emphasis[event] * targets.weights[event]
            record[_WRONG] = _KEEP * record[_WRONG] + weight * (1 - hit)
            record[_RIGHT] = _KEEP * record[_RIGHT] + weight * hit
            wrong, right = record[_WRONG] + 0.5 * rivals, record[_RIGHT] + 0.5
            if wrong < rivals * right:  # better than chance
                change = (wrong + right) / (rivals + 1) * ((1 - hit) * rivals / wrong + hit / right)
                emphasis[event] = min(max(emphasis[event] * change, _LEAST_EMPHASIS), _MOST_EMPHASIS)


class Boosting(Ensemble):
    Settings = EnsembleSettings
    tasks = frozenset({"binary", "multiclass"})

    def __init__(self, settings: EnsembleSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        self._records, self._calibration = np.zeros((settings.members, 2)), Calibration(layout.classes)
        self._own |= self._calibration.state | {"records": self._records}

    def learn(self, events: Encoded, targets: Targets) -> Array:
        def answers(member: Learner, emphasis: Array) -> Array:
            return member.learn(events, targets._replace(weights=targets.weights * emphasis))

        self._count(targets)
        return self._vote(answers, targets)

    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        targets = Targets.none(events.size, self._classes)
        return self._vote(lambda member, _: member.predict(events, horizon), targets)

    def _vote(self, answers: Callable[[Learner, Array], Array], targets: Targets) -> Array:
        size = len(targets.values)
        emphasis, says, votes = np.ones(size), np.zeros(size), self._blank_answers(targets)
        for member, record in zip(self._members, self._records, strict=True):
            _pass_on(record, answers(member, emphasis), targets, emphasis, votes, says)
        return self._calibration.probabilities(votes / says[:, None], targets)

    def inherit(self, old: Self, overlap: Overlap) -> bool:
        if not super().inherit(old, overlap):
            return False
        self._calibration.inherit(old._calibration, overlap)
        return True

    def describe(self, legend: Legend) -> dict[str, Any]:
        errors = [wrong / (wrong + right) if wrong + right else None for wrong, right in self._records.tolist()]
        calibration = self._calibration.describe(legend.classes)
        return super().describe(legend) | {"weighted_errors": errors, "calibration": calibration}
