"""What a leaf does with an event that has reached it: it predicts, updates its model, and may split."""

from typing import NamedTuple

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.core.state import Table
from stream_learner.learners.trees.hoeffding import columns, growing, histograms, leaves
from stream_learner.learners.trees.hoeffding.inputs import TreeExample
from stream_learner.learners.trees.hoeffding.splits import SplitSearch
from stream_learner.learners.trees.hoeffding.storage import Forest, TreeParameters, TreeSlice, leaf_at
from stream_learner.tasks.base import BINARY, MULTICLASS


class LeafWorkspace(NamedTuple):
    """What one leaf computes for one event. The first four have a value for each output."""

    corrections: Array  # `predict` writes these two
    means: Array
    errors: Array  # `learn` reads these two: what the correction should make up for, and what splits should separate
    targets: Array
    loss: Array  # one number: the sum of the errors' squares
    direction: Array  # [numbers, padded]
    search: SplitSearch


@inline
def predict(models: Array, link: int, tree: TreeSlice, index: int, example: TreeExample, work: LeafWorkspace) -> None:
    """Write a leaf's corrections and mean targets. They are neutral for an output that the tree has not met."""
    z = example.inputs.z[example.event]
    for output in range(np.uint64(example.outputs)):
        correction, mean = 0.0, 0.5 * (link == BINARY)
        if output < tree.outputs:
            model = models[np.uint64(tree.first_row + index * tree.outputs) + output]
            correction, mean = leaves.correction(model, example.shared[output], z), model[columns.MEAN]
        work.corrections[output], work.means[output] = correction, mean


@inline
def _stamp(by_leaf: Table, by_output: Table, tree: TreeSlice, index: int, tick: int) -> None:
    """Mark a leaf's rows in two tables as changed."""
    by_leaf.stamps[np.uint64(tree.first_leaf + index)] = tick
    first = tree.first_row + index * tree.outputs
    for row in range(np.uint64(first), np.uint64(first + tree.outputs)):
        by_output.stamps[row] = tick


@inline
def learn(
    forest: Forest, params: TreeParameters, tree: TreeSlice, index: int, example: TreeExample, work: LeafWorkspace
) -> None:
    """Let a leaf learn an event: update its model and its histograms, and attempt a split if due."""
    leaf, tick = leaf_at(forest, tree, index), example.tick
    _stamp(forest.leaves, forest.models, tree, index, tick)
    forest.spreads.stamps[np.uint64(tree.first_leaf + index)] = tick
    leaf.counts[columns.AGE] += 1
    if not params.is_boosted:
        leaves.update_means(leaf, work.targets, example.weight)
    if params.has_margins and work.loss[0] > leaves.NEGLIGIBLE_ERROR**2:
        leaves.update_correction(leaf, params.leaf_rate, example, work.errors, work.direction)
    if not growing.can_split(leaf, params, tree):
        return
    _stamp(forest.stats, forest.sums, tree, index, tick)
    if leaf.stats[columns.NEXT_ATTEMPT] > 0:  # a new root has no candidate fields until its first attempt
        is_one_hot = params.link == MULTICLASS and not params.is_boosted
        first, end = (int(example.target), int(example.target) + 1) if is_one_hot else (0, tree.outputs)
        targets = histograms.SplitTargets(work.targets, first, end, example.weight)
        histograms.observe(leaf, params, example.inputs, example.event, targets)
    if leaf.stats[columns.EVENTS] >= leaf.stats[columns.NEXT_ATTEMPT]:
        growing.attempt_split(forest, params, tree, index, example.inputs.raw.shape[1], work.search, tick)
