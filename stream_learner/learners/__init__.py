"""The registry of learners. A kind's module is imported only when a configuration names it."""

from importlib import import_module

from stream_learner.errors import suggestion
from stream_learner.learners.base import Horizon, Learner, LearnerSettings

__all__ = ["KINDS", "Horizon", "Learner", "LearnerSettings", "learner_class"]

KINDS = {
    "logistic": "Logistic",
    "linear": "Linear",
    "naive_bayes": "NaiveBayes",
    "kmeans": "KMeans",
    "tree": "Tree",
    "forest": "Forest",
    "gbt": "Gbt",
    "mlp": "Mlp",
    "svm": "Svm",
    "knn": "Knn",
    "bagging": "Bagging",
    "boosting": "Boosting",
}


def learner_class(kind: str) -> type[Learner]:
    if kind not in KINDS:
        raise ValueError(f"unknown kind {kind!r}{suggestion(kind, KINDS)}; the kinds are {', '.join(KINDS)}")
    return getattr(import_module(f"{__name__}.{kind}"), KINDS[kind])
