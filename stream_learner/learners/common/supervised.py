"""The base classes of learners that learn from labels, and the check of a model's size."""

from abc import abstractmethod

import numpy as np

from stream_learner.core import limits
from stream_learner.core.errors import ConfigError
from stream_learner.core.jit import Array
from stream_learner.features.encoded import Encoded
from stream_learner.learners.base import Horizon, Learner
from stream_learner.tasks.labels import Targets


def check_size(size: int, kind: str, settings: str) -> None:
    """Refuse a model of too many bytes before they are allocated. `settings` names those that would shrink it."""
    if size > limits.MODEL_BYTES:
        raise ConfigError(
            f"the {kind} could grow to {size / 2**30:,.1f} GiB, past the limit of {limits.MODEL_BYTES >> 30}; "
            f"lower {settings}"
        )


class Supervised(Learner):
    """A learner of labels. It predicts by calling `learn` without targets, which must then change nothing."""

    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        return self.learn(events, Targets.none(events.size, self.class_count))

    def blank_answers(self, targets: Targets) -> Array:
        """Return zeros in the shape of what `learn` returns."""
        return np.zeros((len(targets.values), max(self.class_count, 1)))


class HorizonLearner(Supervised):
    """A supervised learner whose answers depend on the horizon. It learns at the horizon `next`."""

    def learn(self, events: Encoded, targets: Targets) -> Array:
        return self._answer(events, targets, "next")

    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        return self._answer(events, Targets.none(events.size, self.class_count), horizon)

    @abstractmethod
    def _answer(self, events: Encoded, targets: Targets, horizon: Horizon) -> Array:
        """Answer each event, and then learn it if it has a target."""
