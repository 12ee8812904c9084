"""Linear regression."""

from stream_learner.features.encoded import Layout
from stream_learner.learners.base import Learner
from stream_learner.learners.linear.least_squares import LeastSquares
from stream_learner.learners.linear.logistic import Logistic
from stream_learner.learners.linear.model import LinearSettings


class Linear(Logistic):
    """The kind `linear`: the solvers of `logistic` with the identity as their link, and an exact one."""

    tasks = frozenset({"regression"})

    @classmethod
    def build(cls, settings: LinearSettings, layout: Layout) -> Learner:
        return LeastSquares(settings, layout) if settings.solver == "exact" else super().build(settings, layout)
