"""Logistic regression: binary, or softmax for more classes."""

from stream_learner.features.encoded import Layout
from stream_learner.learners.base import Learner
from stream_learner.learners.linear.adaptive import Adaptive
from stream_learner.learners.linear.model import LinearSettings
from stream_learner.learners.linear.sgd import Sgd


class Logistic(Adaptive):
    """The kind `logistic`, whose settings choose its solver."""

    tasks = frozenset({"binary", "multiclass"})

    @classmethod
    def build(cls, settings: LinearSettings, layout: Layout) -> Learner:
        return (Sgd if settings.solver == "sgd" else cls)(settings, layout)
