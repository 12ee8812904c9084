"""Linear regression."""

from stream_learner.features.encoder import Layout
from stream_learner.learners.base import Learner
from stream_learner.learners.least_squares import LeastSquares
from stream_learner.learners.linear_model import LinearSettings
from stream_learner.learners.logistic import Logistic


class Linear(Logistic):
    tasks = frozenset({"regression"})

    @classmethod
    def build(cls, settings: LinearSettings, layout: Layout) -> Learner:
        return LeastSquares(settings, layout) if settings.solver == "exact" else super().build(settings, layout)
