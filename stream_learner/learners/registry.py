"""The kinds of learner, by name. A kind's module is imported only when a configuration names it."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from stream_learner.config.base import LearnerSettings
from stream_learner.core.errors import suggestion
from stream_learner.learners.base import Learner

ENTRY_POINTS = "stream_learner.kinds"  # the group in which other packages list theirs

# Each kind's module within `stream_learner.learners`, and its class.
KINDS = {
    "logistic": "linear.logistic:Logistic",
    "linear": "linear.regression:Linear",
    "naive_bayes": "bayes.naive_bayes:NaiveBayes",
    "kmeans": "clusters.kmeans:KMeans",
    "tree": "trees.kinds:HoeffdingTree",
    "forest": "trees.kinds:AdaptiveRandomForest",
    "gbt": "trees.kinds:GradientBoostedTrees",
    "mlp": "neural.mlp:Mlp",
    "svm": "svm.svm:Svm",
    "knn": "neighbours.knn:Knn",
    "bagging": "ensembles.bagging:Bagging",
    "boosting": "ensembles.boosting:Boosting",
}


@cache
def learner_class(kind: str) -> type[Learner]:
    """Import a kind: a built-in one, or else one that an installed package provides."""
    if kind in KINDS:
        return resolve_name(f"stream_learner.learners.{KINDS[kind]}")
    provided = entry_points(group=ENTRY_POINTS)
    if kind not in provided.names:
        kinds = [*KINDS, *sorted(provided.names)]
        raise ValueError(f"unknown kind {kind!r}{suggestion(kind, kinds)}; the kinds are {', '.join(kinds)}")
    return provided[kind].load()


def _learner_settings(value: Any) -> Any:
    if not isinstance(value, Mapping) or not isinstance(value.get("kind"), str):
        raise ValueError("expected a mapping with a kind, such as {kind: logistic}")
    return learner_class(value["kind"]).Settings.model_validate(value)


# The type of a field that holds the settings of any kind.
AnyLearnerSettings = Annotated[SerializeAsAny[LearnerSettings], BeforeValidator(_learner_settings)]
