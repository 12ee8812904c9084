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
    resampling: float = Field(default=4.0, gt=0, le=20)


@kernel
def _resample(targets: Targets, mean: float, seed: int, learned: int, values: Array, weights: Array) -> None:
    """Every member gets the stream's first event, so that none answers from nothing while others know something."""
    for event in range(len(values)):
        values[event], weights[event] = np.nan, 0.0
        if np.isfinite(targets.values[event]):
            count = poisson_quantile(mean, uniform(seed, learned)) if learned else 1
            learned += 1
            if count:
                values[event], weights[event] = targets.values[event], count * targets.weights[event]


class Bagging(Ensemble):
    Settings = BaggingSettings
    tasks = frozenset({"binary", "multiclass", "regression"})
    _settings: BaggingSettings

    def learn(self, events: Encoded, targets: Targets) -> Array:
        total = sum(member.learn(events, self._sample(targets, index)) for index, member in enumerate(self._members))
        self._count(targets)
        return np.divide(total, len(self._members))

    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        return np.divide(sum(member.predict(events, horizon) for member in self._members), len(self._members))

    def _sample(self, targets: Targets, member: int) -> Targets:
        values, weights = np.empty((2, len(targets.values)))
        seed = self._settings.seed + (member << 32)
        _resample(targets, self._settings.resampling, seed, int(self._learned[0]), values, weights)
        return Targets(values, targets.classes, weights)
