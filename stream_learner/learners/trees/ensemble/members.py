"""The members of the ensemble. Each runs through all the events before the next does, which keeps it in the cache.

In a forest every tree corrects the shared margin, and splits on the targets. In boosting each corrects the sum of
those before it, and splits on what is left.
"""

import numpy as np

from stream_learner.core.draws import poisson_quantile
from stream_learner.core.hashing import uniform
from stream_learner.core.jit import Array, inline, inline_early, kernel, signed
from stream_learner.learners.common.links import apply_inverse_link, output_target
from stream_learner.learners.trees.ensemble import background, shared_linear
from stream_learner.learners.trees.ensemble.state import TreeState
from stream_learner.learners.trees.ensemble.workspace import CORRECTION, MEANS, SHARED, EventRange, TreeWorkspace
from stream_learner.learners.trees.hoeffding import learning, routing, storage
from stream_learner.learners.trees.hoeffding.inputs import TreeExample
from stream_learner.learners.trees.hoeffding.learning import LeafWorkspace
from stream_learner.learners.trees.hoeffding.routing import BLOCK_EVENTS, ROOT, Position
from stream_learner.learners.trees.hoeffding.storage import CURRENT, Forest, TreeParameters, tree_at

_QUANTILES = 256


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
def _write_errors(params: TreeParameters, margins: Array, example: TreeExample, leaf: LeafWorkspace) -> None:
    """Write the errors and the loss of the leaf that has just predicted, and the targets of its splits."""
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


@inline
def _run_tree(
    forest: Forest, params: TreeParameters, number: int, start: Position, example: TreeExample, work: TreeWorkspace
) -> float:
    """Let the tree in a slice predict an event into `work.leaf`. If it then learns the event, return its loss."""
    nodes, tree, event = forest.nodes.rows, tree_at(forest.shapes, params, number), signed(example.event)
    leaf = routing.route(nodes, tree, work.inputs, event, start)
    learning.predict(forest.models.rows, params.link, tree, leaf, example, work.leaf)
    if not example.is_learned:
        return 0.0
    if tree.outputs < example.outputs:  # at a new class, or in an empty tree
        storage.add_outputs(forest, params, tree, example.outputs, example.tick)
        routing.reset(work.routes)  # splits may have been undone
        tree = tree_at(forest.shapes, params, number)
        leaf = routing.route(nodes, tree, work.inputs, event, ROOT)
    _write_errors(params, work.margins, example, work.leaf)
    if example.weight > 0 and tree.outputs == example.outputs:
        learning.learn(forest, params, tree, leaf, example, work.leaf)
    return float(work.leaf.loss[0])


@inline_early
def _run_block(
    forest: Forest, params: TreeParameters, member: int, step_scale: float, work: TreeWorkspace, block: EventRange
) -> None:
    """Add one member's share to the margins of a block of events, each of which it then learns.

    The block is routed down the tree as it is at the start. Each event goes on from there, in case the tree has grown.
    """
    serving, routes = storage.slice_number(forest, params, block.version, member), work.routes
    tree = tree_at(forest.shapes, params, serving)
    routing.route_block(forest.nodes.rows, tree, work.inputs, block.first, block.end - block.first, routes)
    for event in range(np.uint64(block.first), np.uint64(block.end)):
        example = _example(work, event, block.version, (params.seed << 10) + member, step_scale)
        offset, background_loss = event - np.uint64(block.first), 0.0
        if example.is_learned and background.is_growing(forest.trials, member):
            background_loss = _run_tree(forest, params, storage.background_of(serving), ROOT, example, work)
        loss = _run_tree(forest, params, serving, (routes.leaves[offset], routes.splits[offset]), example, work)
        for output in range(np.uint64(example.outputs)):
            work.margins[CORRECTION, event, output] += params.share * work.leaf.corrections[output]
            work.margins[MEANS, event, output] += params.share * work.leaf.means[output]
        may_regrow = example.is_learned and params.regrows
        if may_regrow and background.update(forest, member, serving, loss, background_loss, example.tick):
            serving = storage.background_of(serving)
            routing.reset(routes)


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
