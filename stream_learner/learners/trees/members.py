"""Runs a batch through each tree in turn, which keeps that tree in the cache.

In a forest every tree corrects the shared margin, and splits on the targets. In boosting each corrects the sum of
those before it, and splits on what is left.
"""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.hashing import uniform
from stream_learner.core.jit import Array, inline
from stream_learner.core.state import Table
from stream_learner.learners.common.links import aim, respond
from stream_learner.learners.trees import growing, histograms, leaves, regrowth
from stream_learner.learners.trees import storage as at
from stream_learner.learners.trees.inputs import Aims, Inputs
from stream_learner.learners.trees.shared import NEGLIGIBLE_ERROR
from stream_learner.learners.trees.splits import Search
from stream_learner.learners.trees.storage import NOW, Grove, Growth, Pass, Plan, Plot
from stream_learner.learners.trees.vectors import padded
from stream_learner.learners.trees.walking import PARTY, Trail, walk, walk_together
from stream_learner.tasks.base import BINARY, MULTICLASS

SHARED, CORRECTION, MEANS = range(3)  # the planes of `opinions`, each [events, outputs]
OPINIONS = 3
_QUANTILES = 256


class Room(NamedTuple):
    corrections: Array  # [outputs], of one tree for one event
    means: Array
    errors: Array
    targets: Array
    direction: Array  # [numbers]
    pace: Array  # as in `Calibration`
    search: Search
    trail: Trail
    draws: Array  # from `resampling_weights`

    @classmethod
    def of(cls, outputs: int, numbers: int, draws: Array) -> Self:
        corrections, means, errors, targets = np.zeros((4, outputs))
        return cls(
            corrections,
            means,
            errors,
            targets,
            np.empty(padded(numbers), np.float32),
            np.empty(1),
            Search.room(outputs),
            Trail.room(),
            draws,
        )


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
    loss: float
    tick: int
    shared: Array


@inline
def _stamp(by_leaf: Table, place: np.uint64, by_output: Table, row: int, outputs: int, tick: int) -> None:
    by_leaf.stamps[place] = tick
    for changed in range(np.uint64(row), np.uint64(row + outputs)):
        by_output.stamps[changed] = tick


@inline
def _fit_leaf(leaf: Array, spreads: Array, models: Array, plan: Plan, z: Array, turn: _Turn, room: Room) -> None:
    leaf[at.AGE] += 1
    if not plan.is_boosted:
        leaves.average(leaf, models, room.targets, turn.weight)
    if (plan.is_linear or plan.is_boosted) and turn.loss > NEGLIGIBLE_ERROR**2:
        direction = leaves.aim_step(leaf[at.AGE], spreads, z, room.direction)
        for output in range(np.uint64(len(models))):
            if abs(room.errors[output]) >= NEGLIGIBLE_ERROR:
                error = turn.weight * room.errors[output]
                leaves.descend(
                    models[output], plan.step, room.pace[0], error, turn.shared[output], room.direction, direction
                )


@inline
def _learn(
    grove: Grove, growth: Growth, plan: Plan, plot: Plot, index: int, inputs: Inputs, turn: _Turn, room: Room
) -> None:
    place, row = np.uint64(plot.first_leaf + index), plot.first_row + index * plot.outputs
    leaf, models = growth.leaves.rows[place], grove.models.rows[row : row + plot.outputs]
    _stamp(growth.leaves, place, grove.models, row, plot.outputs, turn.tick)
    growth.spreads.stamps[place] = turn.tick
    _fit_leaf(leaf, growth.spreads.rows[place], models, plan, inputs.z[turn.event], turn, room)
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
        growing.review(grove, growth, plan, plot, index, inputs.raw.shape[1], room.search, turn.tick)


@inline
def _meet(
    grove: Grove,
    growth: Growth,
    plan: Plan,
    member: int,
    inputs: Inputs,
    aims: Aims,
    party: Pass,
    opinions: Array,
    room: Room,
) -> None:
    """One member and a few events. They first walk the tree as it is, and each goes on from there if it has grown."""
    walked = at.serving(grove, member) if party.version == NOW else at.copied(plan, party.version, member)
    nodes, trail, number = grove.nodes.rows, room.trail, walked
    walk_together(nodes, at.plot_of(grove, plan, walked), inputs, party.first, party.end - party.first, trail)
    for event in range(np.uint64(party.first), np.uint64(party.end)):
        target, weight, tick, outputs = aims.targets[event], aims.weights[event], aims.ticks[event], aims.outputs[event]
        shared, is_learned = opinions[SHARED, event], party.version == NOW and not np.isnan(target)
        if is_learned and len(room.draws) > 1:
            weight *= room.draws[np.uint64(uniform((plan.seed << 10) + member, tick) * len(room.draws))]
        loss = rival_loss = 0.0
        for is_successor in range(int(is_learned and regrowth.has_successor(growth.contests[member])), -1, -1):
            plot, place = at.plot_of(grove, plan, number ^ is_successor), event - np.uint64(party.first)
            leaf, split = (trail.leaves[place], trail.splits[place]) if plot.number == walked else (0, 0)
            leaf = walk(nodes, plot, inputs, int(np.int64(event)), leaf, split)
            _ask(grove.models.rows, plan, plot, leaf, outputs, shared, inputs.z[event], room)
            if not is_learned:
                continue
            if plot.outputs < outputs:
                at.widen(grove, growth, plan, plot, outputs, tick)
                plot, walked = at.plot_of(grove, plan, plot.number), -1
                leaf = walk(nodes, plot, inputs, int(np.int64(event)), leaf * 0, split * 0)
            rival_loss, loss = loss, _measure(plan, opinions, event, outputs, target, room)
            if weight > 0 and plot.outputs == outputs:
                turn = _Turn(event, target, weight, loss, tick, shared)
                _learn(grove, growth, plan, plot, leaf, inputs, turn, room)
        for output in range(np.uint64(outputs)):
            opinions[CORRECTION, event, output] += plan.share * room.corrections[output]
            opinions[MEANS, event, output] += plan.share * room.means[output]
        if is_learned and plan.regrows and regrowth.judge(grove, growth, member, loss, rival_loss, tick):
            number, walked = at.serving(grove, member), -1


@inline
def run(
    grove: Grove, growth: Growth, plan: Plan, inputs: Inputs, aims: Aims, over: Pass, opinions: Array, room: Room
) -> None:
    """Add each serving tree's share to `opinions`. The current version then learns the event."""
    for member in range(plan.members):
        for first in range(over.first, over.end, PARTY):
            party = Pass(over.version, first, min(first + PARTY, over.end))
            _meet(grove, growth, plan, member, inputs, aims, party, opinions, room)
