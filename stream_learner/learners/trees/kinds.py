"""The learners `tree`, `forest` and `gbt`. They differ only in their settings, and in what they describe."""

from typing import Any, Self

from stream_learner.core.jit import Array
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.learners.base import DescribeContext, Horizon
from stream_learner.learners.common.horizons import HORIZONS
from stream_learner.learners.common.links import SUPERVISED_TASKS
from stream_learner.learners.common.supervised import HorizonLearner
from stream_learner.learners.common.target_scaling import TargetScaler
from stream_learner.learners.inheritance import LayoutChange
from stream_learner.learners.trees import inheritance
from stream_learner.learners.trees.ensemble import engine, importance, members
from stream_learner.learners.trees.ensemble.state import TARGET, declare_state
from stream_learner.learners.trees.ensemble.workspace import TreeBatch, TreeWorkspace
from stream_learner.learners.trees.hoeffding import columns, storage
from stream_learner.learners.trees.rules import RuleWriter
from stream_learner.learners.trees.settings import ForestSettings, GbtSettings, TreeSettings, make_parameters
from stream_learner.tasks.base import BINARY, MULTICLASS, REGRESSION
from stream_learner.tasks.labels import Targets


class TreeLearner(HorizonLearner):
    """A learner made of one or more Hoeffding trees."""

    tasks = SUPERVISED_TASKS

    def __init__(self, settings: TreeSettings | ForestSettings | GbtSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        self._params, self._scaler = make_parameters(settings, layout), TargetScaler(layout.link)
        self._poisson_weights = members.poisson_weights(getattr(settings, "resampling", 0.0))
        self.state.include(self._scaler.state)
        self._arrays = declare_state(self.state, self._params, layout)

    @property
    def _outputs(self) -> int:
        return max(self.class_count, 1) if self._params.link == MULTICLASS else 1

    def _answer(self, events: Encoded, targets: Targets, horizon: Horizon) -> Array:
        numbers, scaled, out = events.numbers, self._scaler.scale(targets), self.blank_answers(targets)
        batch = TreeBatch(numbers.raw, numbers.means, numbers.deviations, events.hashed.starts, scaled)
        work = TreeWorkspace.of(events, self._outputs, self._poisson_weights)
        engine.run(self._arrays, self._params, batch, HORIZONS[horizon], work, out)
        return out

    def inherit(self, old: Self, change: LayoutChange) -> bool:
        if not inheritance.is_possible(self._params, old._params, old._arrays.forest, change):
            return False
        self.state.carry_over(inheritance.usable_state(old.state, self._params, old._params, change))
        inheritance.adjust(self._arrays, change)
        return True

    def _serving_trees(self) -> list[storage.TreeSlice]:
        """Return the tree of each member. It calls the helpers' plain functions, which spares compiling them."""
        forest, params = self._arrays.forest, self._params
        slice_number, tree_at = storage.slice_number.py_func, storage.tree_at.py_func  # type: ignore[attr-defined]
        numbers = (slice_number(forest, params, storage.CURRENT, member) for member in range(params.members))
        return [tree_at(forest.shapes, params, number) for number in numbers]

    def describe(self, context: DescribeContext) -> dict[str, Any]:
        forest, params, trees = self._arrays.forest, self._params, self._serving_trees()
        depths = forest.leaves.rows[:, columns.DEPTH]
        return {
            "events_learned": int(self._arrays.clock[0]),
            "trees": params.members,
            "leaves": sum(int(tree.leaves) for tree in trees),
            "room_for_leaves": params.members * min(params.slice_leaves, params.slice_rows // self._outputs),
            "depth": max(int(depths[tree.first_leaf :][: tree.leaves].max(initial=0)) for tree in trees),
            "regrown": int(forest.regrown.sum()),
            "importance": importance.shares(self._arrays.importance, self.layout.field_names),
        }


class HoeffdingTree(TreeLearner):
    """One Hoeffding tree (Domingos and Hulten, 2000), for classes and for regression."""

    Settings = TreeSettings

    def describe(self, context: DescribeContext) -> dict[str, Any]:
        """Add a rule for each leaf, with the outcome of the events that reached it. A linear leaf refines that."""
        (tree,), forest, rules = self._serving_trees(), self._arrays.forest, []
        nodes = forest.nodes.rows[tree.first_leaf :][: tree.leaves]
        for leaf, conditions in RuleWriter(self.layout, context).conditions(nodes):
            means = forest.models.rows[tree.first_row + leaf * tree.outputs :][: tree.outputs, columns.MEAN]
            events = round(forest.leaves.rows[tree.first_leaf + leaf, columns.MEAN_WEIGHT])
            rules.append({"if": conditions} | self._outcome(means, context.class_names) | {"events": events})
        return super().describe(context) | {"rules": rules}

    def _outcome(self, means: Array, classes: list[str]) -> dict[str, Any]:
        if self._params.link == REGRESSION:
            mean, deviation = self._arrays.scales[storage.CURRENT, :, TARGET]
            return {"then": float(mean + deviation * means[0])}
        shares = [1 - means[0], means[0]] if self._params.link == BINARY else means
        share, name = max(zip(shares, classes, strict=False))
        return {"then": name, "probability": float(share)}


class AdaptiveRandomForest(TreeLearner):
    """The adaptive random forest (Gomes et al., 2017): trees weigh events at random, and leaves draw a few fields."""

    Settings = ForestSettings


class GradientBoostedTrees(TreeLearner):
    """Stochastic gradient boosting (Friedman, 2002), with every stage learning from the stream at once."""

    Settings = GbtSettings
