"""Runs a batch through each tree in turn, which keeps that tree in the cache.

In a forest every tree corrects the shared margin, and splits on the targets. In boosting each corrects the sum of
those before it, and splits on what is left.
"""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.features.hashing import uniform
from stream_learner.jit import Array, inline, kernel
from stream_learner.learners.links import BINARY, MULTICLASS, aim, respond
from stream_learner.learners.trees import growing, histograms, leaves, regrowth
from stream_learner.learners.trees import storage as at
from stream_learner.learners.trees.inputs import Aims, Inputs
from stream_learner.learners.trees.splits import Search
from stream_learner.learners.trees.storage import Grove, Growth, Plan, Plot
from stream_learner.state import Table

SHARED, CORRECTION, MEANS = range(3)  # the planes of `opinions`, each [events, outputs]
OPINIONS = 3
_QUANTILES = 256


class Room(NamedTuple):
    corrections: Array  # [outputs], of one tree for one event
    means: Array
    errors: Array
    targets: Array
    direction: Array  # [the numbers that leaves weigh]
    search: Search
    draws: Array  # from `resampling_weights`

    @classmethod
    def of(cls, outputs: int, slopes: int, draws: Array) -> Self:
        corrections, means, errors, targets = np.zeros((4, outputs))
        return cls(corrections, means, errors, targets, np.empty(slopes, np.float32), Search.room(outputs), draws)


def resampling_weights(mean: float) -> Array:
    """Poisson counts at evenly spaced quantiles, over their mean, to draw from. With a mean of 0, there is only 1."""
    if not mean:
        return np.ones(1)
    chances = np.exp(-mean) * np.cumprod(np.r_[1, mean / np.arange(1, 10 * mean + 20)])
    return np.asarray(np.searchsorted(np.cumsum(chances), (np.arange(_QUANTILES) + 0.5) / _QUANTILES) / mean)


@inline
def _ask(models: Array, plan: Plan, plot: Plot, index: int, outputs: int, shared: Array, z: Array, room: Room) -> None:
    for output in range(np.uint64(outputs)):
        correction, mean = 0.0, 0.5 * (plan.link == BINARY)
        if output < plot.outputs:
            model = models[np.uint64(plot.first_row + index * plot.outputs) + output]
            correction, mean = leaves.correction(model, shared[output], z), model[at.MEAN]
        room.corrections[output], room.means[output] = correction, mean


@inline
def _measure(plan: Plan, opinions: Array, event: int, outputs: int, target: float, room: Room) -> float:
    """Fill in the leaf's errors and the targets of its splits, and return the sum of the errors' squares."""
    errors, loss, has_margins = room.errors, 0.0, plan.is_linear or plan.is_boosted
    for output in range(np.uint64(outputs)):
        given = opinions[SHARED, event, output] + plan.is_boosted * opinions[CORRECTION, event, output]
        errors[output] = given + room.corrections[output] if has_margins else room.means[output]
    if has_margins:
        respond(plan.link, errors, outputs)
    for output in range(np.uint64(outputs)):
        errors[output] = aim(plan.link, target, output) - errors[output]
        room.targets[output] = errors[output] if plan.is_boosted else aim(plan.link, target, output)
        loss += errors[output] ** 2
    return loss


class _Turn(NamedTuple):
    """An event, as one tree learns it."""

    event: int
    target: float
    weight: float
    tick: int
    shared: Array


@inline
def _stamp(by_leaf: Table, place: np.uint64, by_output: Table, row: int, outputs: int, tick: int) -> None:
    by_leaf.stamps[place] = tick
    for changed in range(np.uint64(row), np.uint64(row + outputs)):
        by_output.stamps[changed] = tick


@inline
def _learn(
    grove: Grove, growth: Growth, plan: Plan, plot: Plot, index: int, inputs: Inputs, turn: _Turn, room: Room
) -> None:
    place, row = np.uint64(plot.first_leaf + index), plot.first_row + index * plot.outputs
    leaf, models, z = growth.leaves.rows[place], grove.models.rows[row : row + plot.outputs], inputs.z[turn.event]
    _stamp(growth.leaves, place, grove.models, row, plot.outputs, turn.tick)
    leaf[at.AGE] += 1
    if not plan.is_boosted:
        leaves.average(leaf, models, room.targets, turn.weight)
    if plan.is_linear or plan.is_boosted:
        leaves.descend(leaf, models, plan, z, turn.shared, room.errors, turn.weight, room.direction)
    if not growing.can_split(leaf, plan, plot):
        return
    tally, sums = growth.tallies.rows[place], growth.sums.rows[row : row + plot.outputs]
    _stamp(growth.tallies, place, growth.sums, row, plot.outputs, turn.tick)
    if tally[at.REVIEW_AT] > 0:  # a new root has yet to choose its fields
        is_one_hot = plan.link == MULTICLASS and not plan.is_boosted
        first, end = (int(turn.target), int(turn.target) + 1) if is_one_hot else (0, plot.outputs)
        histograms.observe(
            tally, sums, plan, inputs, turn.event, histograms.Note(room.targets, first, end, turn.weight)
        )
    if tally[at.EVENTS] >= tally[at.REVIEW_AT]:
        growing.review(grove, growth, plan, plot, index, len(z), room.search, turn.tick)


@kernel
def run(
    grove: Grove, growth: Growth, plan: Plan, inputs: Inputs, aims: Aims, learns: bool, opinions: Array, room: Room
) -> None:
    """Add each serving tree's share to `opinions`, and then learn the event if `learns`."""
    for member in range(len(grove.serving)):
        for event in range(len(aims.targets)):
            target, weight, tick = aims.targets[event], aims.weights[event], aims.ticks[event]
            outputs, shared, is_learned = aims.outputs[event], opinions[SHARED, event], learns and np.isfinite(target)
            weight *= room.draws[np.uint64(uniform((plan.seed << 10) + member, tick) * len(room.draws))]
            loss = rival_loss = 0.0
            for is_successor in range(int(is_learned and regrowth.has_successor(growth.contests[member])), -1, -1):
                plot = at.plot_of(grove, plan, 2 * member + ((grove.serving[member] ^ is_successor) & 1))
                index = at.find_leaf(grove.nodes.rows, plot, inputs, event)
                _ask(grove.models.rows, plan, plot, index, outputs, shared, inputs.z[event], room)
                if not is_learned:
                    continue
                if plot.outputs < outputs:
                    at.widen(grove, growth, plan, plot, outputs, tick)
                    plot = at.plot_of(grove, plan, plot.number)
                    index = at.find_leaf(grove.nodes.rows, plot, inputs, event)
                rival_loss, loss = loss, _measure(plan, opinions, event, outputs, target, room)
                if weight > 0 and plot.outputs == outputs:
                    _learn(grove, growth, plan, plot, index, inputs, _Turn(event, target, weight, tick, shared), room)
            for output in range(np.uint64(outputs)):
                opinions[CORRECTION, event, output] += plan.share * room.corrections[output]
                opinions[MEANS, event, output] += plan.share * room.means[output]
            if is_learned and plan.regrows:
                regrowth.judge(grove, growth, member, loss, rival_loss)
