"""Online boosting (Oza and Russell, 2001), for any number of classes as in SAMME (Zhu et al., 2009).

An event passes from member to member. Its boosting weight rises where one gets it wrong and falls where one gets it
right, so that the next member sees a stream on which the last is no better than chance. Unlike in the paper, that is
a weight instead of a Poisson mean, and an error is the probability given to wrong classes. Both take out noise.

The answer is a mean of the members' log probabilities, in which those that err less weigh more. Platt scaling then
calibrates it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from stream_learner.core.jit import Array, kernel
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.learners.base import DescribeContext, Horizon, Learner
from stream_learner.learners.common.platt import PlattScaling
from stream_learner.learners.ensembles.ensemble import Ensemble, EnsembleSettings
from stream_learner.learners.inheritance import LayoutChange
from stream_learner.tasks.labels import Targets

_WRONG, _RIGHT = range(2)
_DECAY = 0.999
_LEAST_BOOST, _MOST_BOOST = 0.01, 5.0  # or later members would learn little but wrong labels
_LEAST_VOTE_WEIGHT, _LEAST_PROBABILITY = 1e-3, 0.01


class _Tally(NamedTuple):
    """What the members so far have left for each event of a batch."""

    boosts: Array  # the boosting weight for the next member
    votes: Array  # [events, classes], weighted log probabilities
    vote_weights: Array  # the sum of the weights in `votes`


@kernel
def _add_member(tally: _Tally, record: Array, answers: Array, targets: Targets) -> None:
    """Add one member's votes, update its `record` of recent errors, and boost each event for the next member."""
    for event in range(len(answers)):
        classes, target = targets.classes[event], targets.values[event]
        rivals = max(classes - 1, 1)
        alpha = max(math.log(rivals * (record[_RIGHT] + 0.5) / (record[_WRONG] + 0.5 * rivals)), _LEAST_VOTE_WEIGHT)
        tally.vote_weights[event] += alpha
        for label in range(classes):
            tally.votes[event, label] += alpha * math.log(answers[event, label] + _LEAST_PROBABILITY)
        if np.isfinite(target):
            hit, weight = answers[event, int(target)], tally.boosts[event] * targets.weights[event]
            record[_WRONG] = _DECAY * record[_WRONG] + weight * (1 - hit)
            record[_RIGHT] = _DECAY * record[_RIGHT] + weight * hit
            wrong, right = record[_WRONG] + 0.5 * rivals, record[_RIGHT] + 0.5
            if wrong < rivals * right:  # better than chance
                factor = (wrong + right) / (rivals + 1) * ((1 - hit) * rivals / wrong + hit / right)
                tally.boosts[event] = min(max(tally.boosts[event] * factor, _LEAST_BOOST), _MOST_BOOST)


class Boosting(Ensemble):
    """An ensemble of classifiers in which each member weighs most the events that those before it got wrong."""

    Settings = EnsembleSettings
    tasks = frozenset({"binary", "multiclass"})

    def __init__(self, settings: EnsembleSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        self._calibration = PlattScaling(layout.classes)
        self._own_state.include(self._calibration.state)
        self._records = self._own_state.zeros("records", settings.members, 2)
        self._gather_state()

    def learn(self, events: Encoded, targets: Targets) -> Array:
        def answers(member: Learner, boosts: Array) -> Array:
            return member.learn(events, targets._replace(weights=targets.weights * boosts))

        self._count(targets)
        return self._vote(answers, targets)

    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        targets = Targets.none(events.size, self.class_count)
        return self._vote(lambda member, _: member.predict(events, horizon), targets)

    def _vote(self, answers: Callable[[Learner, Array], Array], targets: Targets) -> Array:
        """Get each member's `answers` in turn, given the events' boosting weights, and combine them."""
        size = len(targets.values)
        tally = _Tally(boosts=np.ones(size), votes=self.blank_answers(targets), vote_weights=np.zeros(size))
        for member, record in zip(self.members, self._records, strict=True):
            _add_member(tally, record, answers(member, tally.boosts), targets)
        return self._calibration.probabilities(tally.votes / tally.vote_weights[:, None], targets)

    def inherit(self, old: Self, change: LayoutChange) -> bool:
        is_inherited = super().inherit(old, change)
        self._calibration.mark_unseen(change.added_classes)
        return is_inherited

    def describe(self, context: DescribeContext) -> dict[str, Any]:
        errors = [wrong / (wrong + right) if wrong + right else None for wrong, right in self._records.tolist()]
        calibration = self._calibration.describe(context.class_names)
        return super().describe(context) | {"weighted_errors": errors, "calibration": calibration}
