"""Choosing a model's settings: from a grid, or along a regularisation path."""

from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np

from stream_learner.config.base import LearnerSettings
from stream_learner.config.loading import validate
from stream_learner.core.errors import ConfigError
from stream_learner.metrics.scorecard import Scorecard
from stream_learner.offline.fitting.passes import Schedule, fit
from stream_learner.offline.fitting.validation import pipelines
from stream_learner.offline.sources.chunks import Source
from stream_learner.pipeline.config import ModelConfig

_PATH_STEPS, _PATH_DECADES, _LEAST_ALPHA = 32, 4, 0.01
_MOST_CANDIDATES = 1000


class Trial(NamedTuple):
    """One candidate's changes to the settings, and how well it did in validation."""

    changes: dict[str, Any]
    loss: float  # the mean over the splits
    standard_error: float
    coefficients: dict[str, float] | None = None  # on a path: those that are not zero, fitted on all events

    @property
    def row(self) -> dict[str, Any]:
        """The trial as a line of the command's output."""
        features = {} if self.coefficients is None else {"features": len(self.coefficients)}
        return self.changes | {"loss": self.loss, "standard_error": self.standard_error} | features


def with_changes(config: ModelConfig, changes: dict[str, Any]) -> ModelConfig:
    """Return the configuration with other settings for its first model."""
    content = config.model_part()
    name, settings = next(iter(config.models.items()))
    given = settings.model_dump(exclude_unset=True)
    for key, value in changes.items():
        *wrappers, setting = key.split(".")  # of.k is a setting of the members
        inner, model = given, cast(Any, settings)
        for wrapper in wrappers:
            if not isinstance(model := getattr(model, wrapper, None), LearnerSettings):
                raise ConfigError(f"the grid: {key}: {wrapper} is not a model inside the first one")
            inner = inner.setdefault(wrapper, model.model_dump(exclude_unset=True))
        inner[setting] = value
    content["models"][name] = given
    return validate(ModelConfig, content, "the grid")


def grid(values: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """List every combination of some settings' values."""
    if np.prod([len(choices) for choices in values.values()], dtype=float) > _MOST_CANDIDATES:
        raise ConfigError(f"a grid may have up to {_MOST_CANDIDATES:,} combinations")
    return [dict(zip(values, combination, strict=True)) for combination in product(*values.values())]


def path(config: ModelConfig) -> list[dict[str, Any]]:
    """List falling penalties, from one that leaves no standardised column any weight."""
    alpha = getattr(next(iter(config.models.values())), "alpha", None)
    if alpha is None:
        raise ConfigError("a regularisation path needs a first model of kind logistic or linear")
    penalties = np.logspace(0, -_PATH_DECADES, _PATH_STEPS) / max(alpha, _LEAST_ALPHA)
    return [{"solver": "sgd", "lambda": float(f"{penalty:.3g}")} for penalty in penalties]


def candidates(config: ModelConfig, all_changes: list[dict[str, Any]]) -> dict[str, LearnerSettings]:
    """Return the first model's settings under each set of changes, named by its number."""
    first_model = next(iter(config.models))
    return {str(at): with_changes(config, changes).models[first_model] for at, changes in enumerate(all_changes)}


def trials(all_changes: list[dict[str, Any]], scorecards: dict[str, list[Scorecard]]) -> list[Trial]:
    """Sum up each candidate's scorecards, which are in the order of `all_changes`."""
    found = []
    for changes, cards in zip(all_changes, scorecards.values(), strict=True):
        losses = np.array([card.loss for card in cards])
        error = losses.std(ddof=1) / np.sqrt(len(losses)) if len(losses) > 1 else 0
        found.append(Trial(changes, float(losses.mean()), float(error)))
    return found


def with_coefficients(found: list[Trial], config: ModelConfig, source: Source, schedule: Schedule) -> list[Trial]:
    """Fit each trial's settings on all events, and add the coefficients."""
    described = []
    for pipeline in pipelines(config, candidates(config, [trial.changes for trial in found])):
        fit(pipeline, source, schedule)
        described += [model["scaled_coefficients"] for model in pipeline.describe()["models"].values()]
    return [trial._replace(coefficients=not_zero(scaled)) for trial, scaled in zip(found, described, strict=True)]


def not_zero(coefficients: dict[str, Any]) -> dict[str, float]:
    """Return the coefficients other than 0, largest first. With several classes, a feature has its largest one."""
    by_class = [value for value in coefficients.values() if isinstance(value, dict)] or [coefficients]
    pairs = [pair for values in by_class for pair in values.items() if pair[1]]
    largest = dict(sorted(pairs, key=lambda pair: abs(pair[1])))  # a feature's last value is the one that stays
    return dict(sorted(largest.items(), key=lambda pair: -abs(pair[1])))


def choose(found: list[Trial], most_features: int | None) -> Trial:
    """Choose the trial with the lowest loss, or on a path the strongest penalty within one standard error of that.

    With `most_features`, choose the weakest penalty that leaves no more than so many.
    """
    best = min(found, key=lambda trial: trial.loss)
    if best.coefficients is None:
        return best
    if most_features is None:
        return next(trial for trial in found if trial.loss <= best.loss + best.standard_error)
    sparse_enough = [trial for trial in found if len(trial.coefficients or ()) <= most_features]
    if not sparse_enough:
        raise ConfigError(f"no penalty leaves as few as {most_features} features; only an alpha above 0 drops any")
    return sparse_enough[-1]
