"""scikit-learn estimators over a `Pipeline`. They need scikit-learn, which this package does not install."""

from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_is_fitted, column_or_1d

from stream_learner.core.errors import DataError
from stream_learner.core.jit import Array
from stream_learner.fitting import Schedule, fit, in_memory
from stream_learner.offline.fitting.passes import learn_each
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.pipeline.predictions import Predictions
from stream_learner.tasks.registry import TASKS

_TARGET = "\N{BULLSEYE}"  # a label field that no table has


def _events(X: Any) -> Any:
    """Turn rows of numbers into an array. Tables, sparse matrices and dicts stay as they are."""
    return np.asarray(X) if isinstance(X, list | tuple) and X and not isinstance(X[0], dict) else X


def _guess_features(X: Any) -> dict[str, list[str]]:
    if scipy.sparse.issparse(X):
        return {"sparse": ["x"]}
    if hasattr(X, "iloc"):
        kinds = {str(name): "number" if dtype.kind in "iuf" else "category" for name, dtype in X.dtypes.items()}
        return {kind: [name for name in kinds if kinds[name] == kind] for kind in ("number", "category")}
    if isinstance(X, np.ndarray) and X.ndim == 2:
        return {"number": [f"x{index}" for index in range(X.shape[1])]}
    raise DataError("give `features` for anything but a 2-D array, a sparse matrix or a pandas table")


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """What the two estimators share. `model` and `features` are as in a configuration.

    `fit` shuffles by default, since tables are often sorted by their label.
    """

    def __init__(
        self,
        model: dict[str, Any] | None = None,
        features: dict[str, Any] | None = None,
        passes: int = 1,
        shuffle: bool = True,
        random_state: int = 0,
    ) -> None:
        self.model, self.features = model, features
        self.passes, self.shuffle, self.random_state = passes, shuffle, random_state

    def _start(self, X: Any, label: dict[str, Any]) -> None:
        features = dict(self.features or {})
        if features.keys().isdisjoint(("number", "category", "text", "sparse")):
            features |= _guess_features(_events(X))
        models = {"main": {"kind": TASKS[label["task"]].default_kind} | (self.model or {})}
        config = {"name": "estimator", "features": features, "label": {"field": _TARGET} | label, "models": models}
        self.pipeline_ = Pipeline.from_config(config)

    def _learn(self, X: Any, labels: Array, is_partial: bool) -> Self:
        schedule = Schedule() if is_partial else Schedule(self.passes, self.shuffle, self.random_state)
        source = in_memory(_events(X), labels)
        fit(self.pipeline_, source, schedule, lambda chunks: map(_checked, learn_each(self.pipeline_, chunks)))
        return self

    def _rows(self, X: Any) -> Array:
        check_is_fitted(self)
        return _checked(self.pipeline_.predict(_events(X))).outputs["main"].rows

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _checked(predictions: Predictions) -> Predictions:
    """Raise `DataError` if any row was rejected, since scikit-learn expects all to count."""
    for rejection in predictions.rejections.values():
        raise DataError(f"{len(predictions.rejections):,} rows cannot be read: {rejection}")
    return predictions


class StreamClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A scikit-learn classifier over any kind of model, by default `logistic`. `pipeline_` is the fitted pipeline."""

    def fit(self, X: Any, y: Any) -> Self:
        self._start_with(X, y)
        return self._learn(X, self._indices(y), is_partial=False)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn more events, once and in order. The first call needs `classes`, unless `y` has them all."""
        if not hasattr(self, "pipeline_"):
            self._start_with(X, y if classes is None else classes)
        return self._learn(X, self._indices(y), is_partial=True)

    def _start_with(self, X: Any, labels: Any) -> None:
        self.classes_ = unique_labels(labels)
        count = len(self.classes_)
        task = "binary" if count == 2 else "multiclass"
        self._start(X, {"task": task, "classes": list(range(count)), "max_classes": count})

    def _indices(self, y: Any) -> Array:
        if len(unknown := np.setdiff1d(y := column_or_1d(y), self.classes_)):
            raise DataError(f"{unknown.tolist()} are not among the classes of the first call")
        return np.searchsorted(self.classes_, y)

    def predict_proba(self, X: Any) -> Array:
        return self._rows(X)

    def predict(self, X: Any) -> Array:
        choices = self._rows(X).argmax(axis=1)
        return self.classes_[choices]


class StreamRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A scikit-learn regressor over any kind of model, by default `linear`. `pipeline_` is the fitted pipeline."""

    def fit(self, X: Any, y: Any) -> Self:
        self._start(X, {"task": "regression"})
        return self._learn(X, column_or_1d(y, dtype=float), is_partial=False)

    def partial_fit(self, X: Any, y: Any) -> Self:
        if not hasattr(self, "pipeline_"):
            self._start(X, {"task": "regression"})
        return self._learn(X, column_or_1d(y, dtype=float), is_partial=True)

    def predict(self, X: Any) -> Array:
        return self._rows(X)[:, 0]
