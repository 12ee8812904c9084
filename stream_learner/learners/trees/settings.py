"""The settings of the three kinds, and the kernels' parameters that follow from them."""

import math
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from stream_learner.config.base import LearnerSettings
from stream_learner.core.errors import ConfigError
from stream_learner.features.encoded import Layout
from stream_learner.learners.common.supervised import check_size
from stream_learner.learners.trees.ensemble.state import LeafAxes
from stream_learner.learners.trees.hoeffding.storage import TreeParameters
from stream_learner.tasks.base import REGRESSION

_EventCount: TypeAlias = Annotated[int, Field(ge=1, le=1_000_000)]
_Chance: TypeAlias = Annotated[float, Field(gt=0, le=1)]
_Mebibytes: TypeAlias = Annotated[float, Field(gt=0, le=8192)]
_Criterion: TypeAlias = Literal["gini", "entropy", "variance"] | None

_CLASSES_A_LEAF = 6  # the budget is divided for this many; with more, a tree has fewer leaves
_LEAF_RATES = (0.6, 0.6, 0.2)  # by link


class GrowthSettings(LearnerSettings):
    """How each tree grows. docs/trees.md explains every setting."""

    leaf: Literal["linear", "constant"] = "linear"
    max_depth: int = Field(default=30, ge=0, le=200)
    min_leaf: _EventCount = 2
    min_gain: float = Field(default=0.0, ge=0, le=1)
    grace: _EventCount = 50
    delta: _Chance = 0.05
    max_fields: int | None = Field(default=None, ge=1, le=4096)
    regrow: bool = True
    memory_mb: _Mebibytes = 32
    seed: int = Field(default=0, ge=0, lt=2**32)


class TreeSettings(GrowthSettings):
    """The settings of `tree`."""

    criterion: _Criterion = None


class TreeEnsembleSettings(GrowthSettings):
    """The settings that `forest` and `gbt` share. Each of many trees can afford to split on less evidence."""

    trees: int = Field(default=10, ge=1, le=1000)
    resampling: float = Field(default=6.0, ge=0, le=100)
    grace: _EventCount = 20
    delta: _Chance = 0.5
    memory_mb: _Mebibytes = 64


class ForestSettings(TreeEnsembleSettings):
    """The settings of `forest`."""

    criterion: _Criterion = None


class GbtSettings(TreeEnsembleSettings):
    """The settings of `gbt`."""

    rate: float = Field(default=0.15, gt=0, le=1)


def _slice_size(settings: GrowthSettings, members: int, outputs: int, axes: LeafAxes) -> tuple[int, int]:
    """Return how many leaves and rows each tree may have, by `memory_mb` and `max_depth`."""
    rows_a_leaf = min(outputs, _CLASSES_A_LEAF)
    affordable = max(int(settings.memory_mb * 2**20 / members / axes.member_bytes(1, rows_a_leaf)), 1)
    leaves = min(affordable, 2**settings.max_depth)
    rows = min(max(affordable * rows_a_leaf, outputs), leaves * outputs)
    check_size(members * axes.member_bytes(leaves, rows), settings.kind, "trees, max_fields or label.max_classes")
    return leaves, rows


def make_parameters(settings: GrowthSettings, layout: Layout) -> TreeParameters:
    """Work out the kernels' parameters, or raise `ConfigError` if the settings do not suit the layout."""
    link, fields, criterion = layout.link, len(layout.field_names), getattr(settings, "criterion", None)
    if criterion and (criterion == "variance") != (link == REGRESSION):
        suitable = "variance" if link == REGRESSION else "gini or entropy"
        raise ConfigError(f"criterion: {criterion} does not suit {layout.task}; use {suitable}")
    members, usual_candidates = 1, 64
    if isinstance(settings, TreeEnsembleSettings):
        members, usual_candidates = settings.trees, math.ceil(1.5 * math.sqrt(fields)) + 1
    candidates = min(settings.max_fields or usual_candidates, fields)
    is_linear, is_boosted = settings.leaf == "linear", isinstance(settings, GbtSettings)
    leaves, rows = _slice_size(settings, members, layout.outputs, LeafAxes.of(layout, candidates, is_linear))
    return TreeParameters(
        link=link,
        members=members,
        slice_leaves=leaves,
        slice_rows=rows,
        fields=fields,
        candidates=candidates,
        is_entropy=criterion == "entropy",
        is_linear=is_linear,
        is_boosted=is_boosted,
        has_margins=is_linear or is_boosted,
        regrows=settings.regrow,
        max_depth=settings.max_depth,
        leaf_rate=_LEAF_RATES[link] * (2 / 3 if is_boosted else 1.0),
        grace=float(settings.grace),
        min_leaf=float(settings.min_leaf),
        min_gain=float(settings.min_gain),
        root_evidence=math.log(candidates) - math.log(settings.delta),
        share=float(getattr(settings, "rate", 1 / members)),
        seed=settings.seed,
    )
