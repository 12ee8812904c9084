"""The adaptive random forest (Gomes et al., 2017): trees weigh events at random, and leaves watch a few fields."""

from stream_learner.features.encoded import Layout
from stream_learner.learners.trees.model import TreeModel
from stream_learner.learners.trees.settings import Criterion, EnsembleSettings, Recipe


class ForestSettings(EnsembleSettings):
    criterion: Criterion = None


class Forest(TreeModel):
    Settings = ForestSettings

    def __init__(self, settings: ForestSettings, layout: Layout) -> None:
        super().__init__(settings, layout, Recipe(settings.trees, settings.resampling, settings.criterion))
