"""How a leaf becomes two."""

import math

from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.state import Table
from stream_learner.learners.trees import storage as at
from stream_learner.learners.trees.histograms import restart, thin
from stream_learner.learners.trees.splits import Search, finds_split
from stream_learner.learners.trees.storage import Grove, Growth, Plan, Plot, below
from stream_learner.learners.trees.walking import next_split
from stream_learner.tasks.base import REGRESSION

_FIRST_PATIENCE = 12  # grace periods
_LONGEST_PATIENCE = 1 << 20  # events
_LONGEST_NEWTON_STEP = 2.0
_KEPT_ERRORS = 0.25  # a child takes longer steps than its parent did


@inline
def can_split(leaf: Array, plan: Plan, plot: Plot) -> bool:
    has_room = plot.leaves < plan.plot_leaves and (plot.leaves + 1) * plot.outputs <= plan.plot_rows
    return bool(has_room and leaf[at.DEPTH] < plan.max_depth)


@inline
def _start_child(
    leaf: Array, tally: Array, models: Array, sums: Array, plan: Plan, side: Array, is_taken: bool
) -> None:
    """Turn a copy of the parent into a child. It starts from its side of the histogram, plus one average event."""
    whole, one = tally[at.WEIGHT], tally[at.WEIGHT] / tally[at.EVENTS]
    weight = side[len(sums)] if is_taken else whole - side[len(sums)]
    for output in range(len(sums)):
        total = side[output] if is_taken else sums[output, at.TOTAL] - side[output]
        if plan.is_boosted:  # a Newton step: under a sound model, the squared residuals add up to the Hessian
            curvature = weight if plan.link == REGRESSION else sums[output, at.SQUARES] * weight / whole
            step = (total - sums[output, at.TOTAL] * weight / whole) / (curvature + 2 * one)
            models[output, at.BIAS] += min(max(step, -_LONGEST_NEWTON_STEP), _LONGEST_NEWTON_STEP)
        else:
            models[output, at.MEAN] = (total + one * models[output, at.MEAN]) / (weight + one)
        models[output, at.ERRORS] *= _KEPT_ERRORS * weight / whole
    leaf[at.DEPTH] += 1
    leaf[at.AGE], leaf[at.MASS], tally[at.PATIENCE] = 0.0, weight + one, 0.0


@inline
def _attach(nodes: Table, plot: Plot, leaf: int, node: Array, tick: int) -> None:
    last = leaf
    while next_split(nodes.rows, plot, leaf, last):
        last = next_split(nodes.rows, plot, leaf, last)
    nodes.rows[plot.first_leaf + last, at.FIRST if last == leaf else at.NEXT] = plot.leaves
    nodes.stamps[plot.first_leaf + last] = nodes.stamps[plot.first_leaf + plot.leaves] = tick
    for column in range(at.NODE_WIDTH):
        nodes.rows[plot.first_leaf + plot.leaves, column] = node[column]


@inline
def _split(
    grove: Grove, growth: Growth, plan: Plan, plot: Plot, index: int, search: Search, tick: int, seed: int
) -> None:
    outputs = plot.outputs
    _attach(grove.nodes, plot, index, search.node, tick)
    at.copy(growth.leaves, plot.first_leaf + index, plot.first_leaf + plot.leaves, tick)
    at.copy(growth.spreads, plot.first_leaf + index, plot.first_leaf + plot.leaves, tick)
    at.copy(growth.tallies, plot.first_leaf + index, plot.first_leaf + plot.leaves, tick)
    for output in range(outputs):
        old, new = plot.first_row + index * outputs + output, plot.first_row + plot.leaves * outputs + output
        at.copy(grove.models, old, new, tick)
        at.copy(growth.sums, old, new, tick)
    grove.shapes[plot.number, at.LEAVES] += 1
    for is_taken in range(2):
        child = plot.leaves if is_taken else index
        row, leaf = plot.first_row + child * outputs, growth.leaves.rows[plot.first_leaf + child]
        tally, sums = growth.tallies.rows[plot.first_leaf + child], growth.sums.rows[row : row + outputs]
        _start_child(leaf, tally, grove.models.rows[row : row + outputs], sums, plan, search.best_side, is_taken > 0)
        restart(tally, sums, plan, below(search.node[at.FIELD], plan.fields), seed + is_taken)


@kernel
def review(
    grove: Grove, growth: Growth, plan: Plan, plot: Plot, index: int, numbers: int, search: Search, tick: int
) -> None:
    """Split a leaf, or look again later. One that finds nothing for long starts over, with twice the patience."""
    row, tally = plot.first_row + index * plot.outputs, growth.tallies.rows[plot.first_leaf + index]
    sums, seed = growth.sums.rows[row : row + plot.outputs], (plan.seed << 32) ^ (tick << 12) ^ (plot.number << 1)
    if finds_split(tally, sums, plan, growth.leaves.rows[plot.first_leaf + index, at.DEPTH], numbers, search):
        _split(grove, growth, plan, plot, index, search, tick, seed)
    elif not 0 < tally[at.EVENTS] < max(tally[at.PATIENCE], _FIRST_PATIENCE * plan.grace):
        tally[at.PATIENCE] = min(2 * tally[at.EVENTS], _LONGEST_PATIENCE)
        restart(tally, sums, plan, plan.fields, seed)
    else:
        tally[at.REVIEW_AT] = tally[at.EVENTS] + max(plan.grace, math.floor(tally[at.EVENTS] / 4))
        thin(tally, sums, plan, numbers)
