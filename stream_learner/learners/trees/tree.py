"""One Hoeffding tree (Domingos and Hulten, 2000), for classes and for regression."""

from typing import Any

from stream_learner.core.jit import Array
from stream_learner.features.encoded import Layout
from stream_learner.learners.base import Legend
from stream_learner.learners.trees import storage as at
from stream_learner.learners.trees.model import TreeModel
from stream_learner.learners.trees.rules import RuleWriter
from stream_learner.learners.trees.settings import Criterion, GrowthSettings, Recipe
from stream_learner.tasks.base import BINARY, REGRESSION


class TreeSettings(GrowthSettings):
    criterion: Criterion = None


class Tree(TreeModel):
    Settings = TreeSettings

    def __init__(self, settings: TreeSettings, layout: Layout) -> None:
        super().__init__(settings, layout, Recipe(criterion=settings.criterion))

    def describe(self, legend: Legend) -> dict[str, Any]:
        """A rule's outcome is that of the events which reached its leaf. A linear leaf refines it for each event."""
        (plot,), grove, rules = self._serving_plots(), self._model.grove, []
        nodes = grove.nodes.rows[plot.first_leaf :][: plot.leaves]
        for leaf, conditions in RuleWriter(self._layout, legend).conditions(nodes) if plot.leaves else ():
            means = grove.models.rows[plot.first_row + leaf * plot.outputs :][: plot.outputs, at.MEAN]
            events = round(self._model.growth.leaves.rows[plot.first_leaf + leaf, at.MASS])
            rules.append({"if": conditions} | self._outcome(means, legend) | {"events": events})
        return super().describe(legend) | {"rules": rules}

    def _outcome(self, means: Array, legend: Legend) -> dict[str, Any]:
        if self._plan.link == REGRESSION:
            mean, deviation = self._model.scales[at.NOW, :, -1]
            return {"then": float(mean + deviation * means[0])}
        shares = [1 - means[0], means[0]] if self._plan.link == BINARY else means
        share, name = max(zip(shares, legend.classes, strict=False))
        return {"then": name, "probability": float(share)}
