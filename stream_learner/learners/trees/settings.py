"""The settings that the three kinds have in common, and the sizes that follow from them."""

import math
from typing import Annotated, Literal, NamedTuple, Self, TypeAlias

from pydantic import Field

from stream_learner.config.base import LearnerSettings
from stream_learner.core.errors import ConfigError
from stream_learner.features.encoded import Layout
from stream_learner.learners.common.supervised import check_size
from stream_learner.learners.trees import storage as at
from stream_learner.learners.trees.storage import GROWING_PLOTS, PLOTS, Plan
from stream_learner.learners.trees.vectors import padded
from stream_learner.tasks.base import REGRESSION

Events: TypeAlias = Annotated[int, Field(ge=1, le=1_000_000)]
Chance: TypeAlias = Annotated[float, Field(gt=0, le=1)]
Mebibytes: TypeAlias = Annotated[float, Field(gt=0, le=8192)]
Criterion: TypeAlias = Literal["gini", "entropy", "variance"] | None

_CLASSES_A_LEAF = 6  # the budget is divided for this many; with more, a tree has fewer leaves
_STEPS = (0.6, 0.6, 0.2)  # by link


class GrowthSettings(LearnerSettings):
    leaf: Literal["linear", "constant"] = "linear"
    max_depth: int = Field(default=30, ge=0, le=200)
    min_leaf: Events = 2
    min_gain: float = Field(default=0.0, ge=0, le=1)
    grace: Events = 50
    delta: Chance = 0.05
    max_fields: int | None = Field(default=None, ge=1, le=4096)
    regrow: bool = True
    memory_mb: Mebibytes = 32
    seed: int = Field(default=0, ge=0, lt=2**32)


class EnsembleSettings(GrowthSettings):
    """Many trees can each afford a bolder split."""

    trees: int = Field(default=10, ge=1, le=1000)
    resampling: float = Field(default=6.0, ge=0, le=100)
    grace: Events = 20
    delta: Chance = 0.5
    memory_mb: Mebibytes = 64


class Recipe(NamedTuple):
    """How a kind uses the trees."""

    members: int = 1
    resampling: float = 0.0
    criterion: Criterion = None
    rate: float | None = None  # for boosting


class Widths(NamedTuple):
    """Of the tables' rows."""

    spreads: int
    tallies: int
    models: int
    sums: int

    @classmethod
    def of(cls, watched: int, slopes: int) -> Self:
        tallies, sums = at.BLOCKS + watched * at.BLOCK_WIDTH, at.BY_BIN + watched * (at.BINS + 1)
        return cls(2 * padded(slopes), tallies, at.SLOPES + padded(slopes), sums)

    def bytes(self, leaves: int, rows: int) -> int:
        """Of one member, with the stamps."""
        of_leaf = GROWING_PLOTS * (8 * (at.LEAF_WIDTH + self.tallies + 3) + 4 * self.spreads) + PLOTS * 8 * (
            at.NODE_WIDTH + 1
        )
        return leaves * of_leaf + rows * (GROWING_PLOTS * 8 * (self.sums + 1) + PLOTS * (4 * self.models + 8))


def make_plan(settings: GrowthSettings, layout: Layout, recipe: Recipe) -> tuple[Plan, Widths]:
    link, fields = layout.link, len(layout.numbers) + len(layout.namespaces)
    if recipe.criterion and (recipe.criterion == "variance") != (link == REGRESSION):
        suitable = "variance" if link == REGRESSION else "gini or entropy"
        raise ConfigError(f"criterion: {recipe.criterion} does not suit {layout.task}; use {suitable}")
    usual = math.ceil(1.5 * math.sqrt(fields)) + 1 if isinstance(settings, EnsembleSettings) else 64
    watched, is_linear = min(settings.max_fields or usual, fields), settings.leaf == "linear"
    widths = Widths.of(watched, len(layout.numbers) * is_linear)
    outputs = layout.outputs
    rows_a_leaf = min(outputs, _CLASSES_A_LEAF)
    leaves = max(int(settings.memory_mb * 2**20 / recipe.members / widths.bytes(1, rows_a_leaf)), 1)
    rows = max(leaves * rows_a_leaf, outputs)
    leaves = min(leaves, 2**settings.max_depth)
    rows = min(rows, leaves * outputs)
    check_size(recipe.members * widths.bytes(leaves, rows), settings.kind, "trees, max_fields or label.max_classes")
    plan = Plan(
        link=link,
        members=recipe.members,
        plot_leaves=leaves,
        plot_rows=rows,
        watched=watched,
        fields=fields,
        is_entropy=recipe.criterion == "entropy",
        is_linear=is_linear,
        is_boosted=recipe.rate is not None,
        regrows=settings.regrow,
        max_depth=settings.max_depth,
        step=_STEPS[link] * (2 / 3 if recipe.rate else 1.0),
        grace=float(settings.grace),
        min_leaf=float(settings.min_leaf),
        min_gain=float(settings.min_gain),
        doubt=math.log(watched) - math.log(settings.delta),
        share=float(recipe.rate or 1 / recipe.members),
        seed=settings.seed,
    )
    return plan, widths
