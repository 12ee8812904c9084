"""The members of the ensemble. Each runs through all the events before the next does, which keeps it in the cache.

In a forest every tree corrects the shared margin, and splits on the targets. In boosting each corrects the sum of
those before it, and splits on what is left.
"""

import numpy as np

from stream_learner.core.draws import poisson_quantile
from stream_learner.core.hashing import uniform
from stream_learner.core.jit import Array, inline, kernel, signed
from stream_learner.learners.common.links import apply_inverse_link, output_target
from stream_learner.learners.trees.ensemble import background, shared_linear
from stream_learner.learners.trees.ensemble.state import TreeState
from stream_learner.learners.trees.ensemble.workspace import CORRECTION, MEANS, SHARED, EventRange, TreeWorkspace
from stream_learner.learners.trees.hoeffding import learning, storage
from stream_learner.learners.trees.hoeffding.inputs import TreeExample
from stream_learner.learners.trees.hoeffding.routing import BLOCK_EVENTS, ROOT, route, route_block
from stream_learner.learners.trees.hoeffding.storage import CURRENT, Forest, TreeParameters, tree_at

_QUANTILES = 256
_NO_SLICE = -1


def poisson_weights(mean: float) -> Array:
    """Return Poisson counts at evenly spaced quantiles, over their mean. With a mean of 0, the only weight is 1."""
    if not mean:
        return np.ones(1)
    return np.array([poisson_quantile(mean, (index + 0.5) / _QUANTILES) for index in range(_QUANTILES)]) / mean


@inline
def _example(work: TreeWorkspace, event: int, version: int, seed: int, step_scale: float) -> TreeExample:
    """Gather what a member needs of an event, and draw the weight that it gives it."""
    targets, draws = work.targets, work.poisson_weights
    target, weight, tick = targets.values[event], targets.weights[event], targets.ticks[event]
    is_learned = version == CURRENT and not np.isnan(target)
    if is_learned and len(draws) > 1:
        weight *= draws[np.uint64(uniform(seed, tick) * len(draws))]
    outputs, shared = targets.outputs[event], work.margins[SHARED, event]
    return TreeExample(work.inputs, event, is_learned, target, weight, outputs, tick, shared, step_scale)


@inline
def _measure_errors(
    params: TreeParameters, margins: Array, example: TreeExample, leaf: learning.LeafWorkspace
) -> float:
    """Write the errors of the leaf that has just predicted and the targets of its splits, and return its loss."""
    errors, event, loss = leaf.errors, example.event, 0.0
    for output in range(np.uint64(example.outputs)):
        given = margins[SHARED, event, output] + params.is_boosted * margins[CORRECTION, event, output]
        errors[output] = given + leaf.corrections[output] if params.has_margins else leaf.means[output]
    if params.has_margins:
        apply_inverse_link(params.link, errors, example.outputs)
    for output in range(np.uint64(example.outputs)):
        target = output_target(params.link, example.target, output)
        errors[output] = target - errors[output]
        leaf.targets[output] = errors[output] if params.is_boosted else target
        loss += errors[output] ** 2
    leaf.loss[0] = loss
    return loss


@inline
def _run_block(
    forest: Forest, params: TreeParameters, member: int, step_scale: float, work: TreeWorkspace, block: EventRange
) -> None:
    """Add one member's share to the margins of a block of events, each of which it then learns.

    The block is routed down the tree as it is at the start. Each event goes on from there, in case the tree has grown.
    """
    nodes, inputs, margins, routes, scratch = forest.nodes.rows, work.inputs, work.margins, work.routes, work.leaf
    serving = routed = storage.slice_number(forest, params, block.version, member)
    route_block(nodes, tree_at(forest.shapes, params, routed), inputs, block.first, block.end - block.first, routes)
    for event in range(np.uint64(block.first), np.uint64(block.end)):
        example = _example(work, event, block.version, (params.seed << 10) + member, step_scale)
        offset, loss, background_loss = event - np.uint64(block.first), 0.0, 0.0
        # The serving tree comes last, so its prediction stays. A loop, because two calls would be compiled twice.
        trees = 2 if example.is_learned and background.is_growing(forest.trials, member) else 1
        for index in range(trees):
            tree = tree_at(forest.shapes, params, serving if index == trees - 1 else storage.background_of(serving))
            leaf, split = (routes.leaves[offset], routes.splits[offset]) if tree.number == routed else (ROOT, ROOT)
            leaf = route(nodes, tree, inputs, signed(event), leaf, split)
            learning.predict(forest.models.rows, params.link, tree, leaf, example, scratch)
            if not example.is_learned:
                break
            if tree.outputs < example.outputs:  # a new class or an empty tree. Undone splits spoil the block's routes
                storage.add_outputs(forest, params, tree, example.outputs, example.tick)
                tree, routed = tree_at(forest.shapes, params, tree.number), _NO_SLICE
                leaf = route(nodes, tree, inputs, signed(event), ROOT, ROOT)
            background_loss, loss = loss, _measure_errors(params, margins, example, scratch)
            if example.weight > 0 and tree.outputs == example.outputs:
                learning.learn(forest, params, tree, leaf, example, scratch)
        for output in range(np.uint64(example.outputs)):
            margins[CORRECTION, event, output] += params.share * scratch.corrections[output]
            margins[MEANS, event, output] += params.share * scratch.means[output]
        may_regrow = example.is_learned and params.regrows
        if may_regrow and background.update(forest, member, serving, loss, background_loss, example.tick):
            serving, routed = storage.background_of(serving), _NO_SLICE


@kernel
def compute_margins(state: TreeState, params: TreeParameters, work: TreeWorkspace, events: EventRange) -> None:
    """Write the events' margins by one version of the model. The current version also learns the events."""
    margins, outputs, step_scale = work.margins, work.targets.outputs, state.stackers.step_scale[0]
    for plane in range(len(margins)):
        for event in range(events.first, events.end):
            for output in range(outputs[event]):
                margins[plane, event, output] = 0.0
    if params.is_linear:
        shared_linear.run(state.linear, params.link, step_scale, work, events)
    for member in range(params.members):
        for first in range(events.first, events.end, BLOCK_EVENTS):
            block = EventRange(events.version, first, min(first + BLOCK_EVENTS, events.end))
            _run_block(state.forest, params, member, step_scale, work, block)
