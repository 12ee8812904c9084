"""Stochastic gradient boosting (Friedman, 2002), with every stage learning from the stream at once."""

from pydantic import Field

from stream_learner.features.encoded import Layout
from stream_learner.learners.trees.model import TreeModel
from stream_learner.learners.trees.settings import EnsembleSettings, Recipe


class GbtSettings(EnsembleSettings):
    rate: float = Field(default=0.15, gt=0, le=1)


class Gbt(TreeModel):
    Settings = GbtSettings

    def __init__(self, settings: GbtSettings, layout: Layout) -> None:
        super().__init__(settings, layout, Recipe(settings.trees, settings.resampling, rate=settings.rate))
