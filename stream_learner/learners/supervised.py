"""What the networks, machines, neighbours and ensembles share."""

import numpy as np

from stream_learner import limits
from stream_learner.errors import ConfigError
from stream_learner.events.labels import Targets
from stream_learner.features.encoder import Encoded
from stream_learner.jit import Array
from stream_learner.learners.base import Horizon, Learner


def check_size(size: int, kind: str, settings: str) -> None:
    """Refuse a model before its memory is asked for."""
    if size > limits.MODEL_BYTES:
        raise ConfigError(
            f"the {kind} could grow to {size / 2**30:,.1f} GiB, past the limit of {limits.MODEL_BYTES >> 30}; "
            f"lower {settings}"
        )


class Supervised(Learner):
    """Unless it tells horizons apart, it predicts by learning events that have no targets."""

    _classes = 0

    def reserve_classes(self, count: int) -> None:
        self._classes = count

    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        return self.learn(events, Targets.none(len(events.numbers.z), self._classes))

    def _blank_answers(self, targets: Targets) -> Array:
        return np.zeros((len(targets.values), max(self._classes, 1)))
