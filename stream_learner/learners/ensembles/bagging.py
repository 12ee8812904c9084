"""Online bagging (Oza and Russell, 2001): each member learns each event a Poisson number of times.

The answer is the mean of the members' answers. The paper's mean count is 1, which keeps a third of the stream from
each member. A higher one learns sooner (Bifet, Holmes and Pfahringer, 2010).
"""

import numpy as np
from pydantic import Field

from stream_learner.core.draws import poisson_quantile
from stream_learner.core.hashing import uniform
from stream_learner.core.jit import Array, kernel
from stream_learner.features.encoded import Encoded
from stream_learner.learners.base import Horizon
from stream_learner.learners.ensembles.ensemble import Ensemble, EnsembleSettings
from stream_learner.tasks.labels import Targets


class BaggingSettings(EnsembleSettings):
    """The settings of `kind: bagging`. `resampling` is the mean of the Poisson counts."""

    resampling: float = Field(default=4.0, gt=0, le=20)


@kernel
def _resample(targets: Targets, mean: float, seed: int, learned: int, values: Array, weights: Array) -> None:
    """Write one member's targets, with each weight multiplied by a Poisson count.

    Every member gets the stream's first event, so that none answers from nothing while the others know something.
    """
    for event in range(len(values)):
        values[event], weights[event] = np.nan, 0.0
        if np.isfinite(targets.values[event]):
            count = poisson_quantile(mean, uniform(seed, learned)) if learned else 1
            learned += 1
            if count:
                values[event], weights[event] = targets.values[event], count * targets.weights[event]


class Bagging(Ensemble):
    """An ensemble whose members learn different resamplings of the stream, and whose answer is their mean."""

    Settings = BaggingSettings
    tasks = frozenset({"binary", "multiclass", "regression"})
    settings: BaggingSettings

    def learn(self, events: Encoded, targets: Targets) -> Array:
        total = sum(member.learn(events, self._resampled(targets, index)) for index, member in enumerate(self.members))
        self._count(targets)
        return np.divide(total, len(self.members))

    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        return np.divide(sum(member.predict(events, horizon) for member in self.members), len(self.members))

    def _resampled(self, targets: Targets, member: int) -> Targets:
        values, weights = np.empty((2, len(targets.values)))
        seed = self.settings.seed + (member << 32)
        _resample(targets, self.settings.resampling, seed, int(self._learned[0]), values, weights)
        return Targets(values, targets.classes, weights)
