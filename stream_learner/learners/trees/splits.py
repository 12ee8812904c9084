"""The search for a leaf's best split, and the test of whether to take it.

As in the Hoeffding Anytime Tree (Manapragada, Webb and Salehi, 2018), a leaf splits as soon as that is surely better
than not splitting. Hoeffding's bound is applied to the difference between the two sides' means, with the leaf's
variance in place of the worst case. For n events and one output, that asks for

    n * (the fall in variance or Gini impurity) / (2 * the leaf's own)  >  ln(watched fields / delta) + depth / 5

With entropy, the left side is n times the information gain. With more than two classes, it is corrected
for their degrees of freedom.
"""

import sys
from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.jit import Array, inline, kernel
from stream_learner.learners.trees import keys
from stream_learner.learners.trees import storage as at
from stream_learner.learners.trees.histograms import block_at, column_of
from stream_learner.learners.trees.storage import BINS, MOST_TOKENS, Plan, below
from stream_learner.tasks.base import BINARY

BEYOND_ALL = sys.float_info.max  # the threshold of a split that takes missing numbers only
_DOUBT_A_LEVEL, _DOUBT_A_TOKEN = 0.2, 1.5  # nats: deep leaves and sets of tokens are many, and each has its luck


class Search(NamedTuple):
    """Room to work. A side is each output's sum of targets, and last the weight, of the events that a split takes."""

    side: Array
    best_side: Array
    node: Array  # the best split so far, as a row of `nodes`
    order: Array

    @classmethod
    def room(cls, outputs: int) -> Self:
        return cls(np.empty(outputs + 1), np.empty(outputs + 1), np.empty(at.NODE_WIDTH), np.empty(BINS, np.int64))


@inline
def _purity(total: float, weight: float, is_entropy: bool) -> float:
    if is_entropy:
        return float(total * np.log(total / weight)) if total > 1e-9 * weight else 0.0
    return total * total / weight


@inline
def _gain(tally: Array, sums: Array, side: Array, plan: Plan) -> float:
    """The fall in impurity, times the leaf's weight."""
    whole, taken, gain = tally[at.WEIGHT], side[len(sums)], 0.0
    if min(taken, whole - taken) < 1e-9 * whole:
        return 0.0
    if not plan.is_entropy:
        for output in range(np.uint64(len(sums))):
            gain += (side[output] * whole - sums[output, at.TOTAL] * taken) ** 2
        return float(gain / (taken * (whole - taken) * whole))
    for output in range(len(sums) + (plan.link == BINARY)):
        if output < len(sums):
            total, part = sums[output, at.TOTAL], side[output]
        else:  # the negative class
            total, part = whole - sums[0, at.TOTAL], taken - side[0]
        gain += _purity(part, taken, True) + _purity(total - part, whole - taken, True) - _purity(total, whole, True)
    return gain


@inline
def _is_allowed(tally: Array, taken: float, plan: Plan) -> bool:
    return bool(min(taken, tally[at.WEIGHT] - taken) * tally[at.EVENTS] >= (plan.min_leaf - 1e-6) * tally[at.WEIGHT])


@inline
def _impurity(tally: Array, sums: Array, plan: Plan) -> tuple[float, float]:
    """Times the leaf's weight; and its degrees of freedom beyond the first."""
    whole, impurity, squares, present = tally[at.WEIGHT], 0.0, 1e-300, 0
    for output in range(len(sums)):
        own = (0.0 if plan.is_entropy else sums[output, at.SQUARES]) - _purity(
            sums[output, at.TOTAL], whole, plan.is_entropy
        )
        impurity, squares, present = impurity + own, squares + own * own, present + (sums[output, at.TOTAL] > 0)
    if plan.is_entropy and plan.link == BINARY:
        impurity -= _purity(whole - sums[0, at.TOTAL], whole, True)
    return impurity, max((present if plan.is_entropy else impurity**2 / squares) - 2, 0.0)


@inline
def _shift(side: Array, block: Array, sums: Array, watch: int, place: int, sign: float) -> None:
    side[len(sums)] += sign * block[np.uint64(at.MASSES + place)]
    for output in range(np.uint64(len(sums))):
        side[output] += sign * sums[output, column_of(watch, place)]


@inline
def _empty(array: Array) -> None:
    for index in range(len(array)):
        array[index] = 0.0


@inline
def _take_lead(search: Search, block: Array) -> None:
    _empty(search.node)
    search.node[at.FIELD] = block[at.WATCHED]
    for place in range(MOST_TOKENS):
        search.node[at.TOKENS + place] = -1.0
    for index in range(len(search.side)):
        search.best_side[index] = search.side[index]


@inline
def _rank_keys(block: Array, used: int, order: Array) -> None:
    """Highest first."""
    for key in range(BINS):
        order[key] = 0
    for key in range(used):
        order[keys.count_above(block, at.KEYS, used, block[at.KEYS + key])] = key


@inline
def _try_thresholds(tally: Array, sums: Array, plan: Plan, watch: int, search: Search, best: float) -> float:
    """Midway between each two keys, with missing numbers on either side. Returns the best gain so far."""
    block, side, order, node = tally[block_at(watch) :], search.side, search.order, search.node
    used, saw_missing = below(block[at.USED], BINS + 1), block[at.MASSES + BINS] > 0
    _rank_keys(block, used, order)
    for takes_missing in range(1 + saw_missing):
        _empty(side)
        for place in range(-takes_missing, used - 1):
            _shift(side, block, sums, watch, BINS if place < 0 else order[place], 1.0)
            gain = _gain(tally, sums, side, plan)
            if gain > best and _is_allowed(tally, side[len(sums)], plan):
                _take_lead(search, block)
                best, node[at.THRESHOLD], node[at.SAW_MISSING] = gain, BEYOND_ALL, saw_missing
                if place >= 0:
                    node[at.THRESHOLD] = block[at.KEYS + order[place]] / 2 + block[at.KEYS + order[place + 1]] / 2
                node[at.TAKES_MISSING] = takes_missing if saw_missing else 2 * side[len(sums)] > tally[at.WEIGHT]
    return best


@inline
def _try_tokens(tally: Array, sums: Array, plan: Plan, watch: int, search: Search, best: float, toll: float) -> float:
    """Gather tokens for as long as each adds more than `toll`. Words can come together, so their sums do not add."""
    block, side, order = tally[block_at(watch) :], search.side, search.order
    used, reached = below(block[at.USED], BINS + 1), 0.0
    _empty(side)
    for key in range(used):
        order[key] = key
    for count in range(1 if block[at.IS_SET] else MOST_TOKENS):
        chosen = -1
        for place in range(count, used):
            _shift(side, block, sums, watch, order[place], 1.0)
            gain = _gain(tally, sums, side, plan) - count * toll
            if gain > reached and (not block[at.IS_SET] or _is_allowed(tally, side[len(sums)], plan)):
                chosen, reached = place, gain
            _shift(side, block, sums, watch, order[place], -1.0)
        if chosen < 0:
            break
        order[count], order[chosen] = order[chosen], order[count]
        _shift(side, block, sums, watch, order[count], 1.0)
        if reached > best and _is_allowed(tally, side[len(sums)], plan):
            _take_lead(search, block)
            best = reached
            for place in range(count + 1):
                search.node[at.TOKENS + place] = block[at.KEYS + order[place]]
    return best


@kernel
def finds_split(tally: Array, sums: Array, plan: Plan, depth: float, numbers: int, search: Search) -> bool:
    """If so, it is in `search`."""
    whole, (impurity, freedom) = tally[at.WEIGHT], _impurity(tally, sums, plan)
    if not impurity > 1e-9 * whole:
        return False
    events = whole * whole / tally[at.WEIGHT_SQUARES]  # Kish's effective number
    nat = (whole if plan.is_entropy else 2 * impurity / (1 + freedom)) / events  # the gain that is worth one
    doubt = plan.doubt + _DOUBT_A_LEVEL * depth + freedom / 2
    best = needed = max(nat * doubt, plan.min_gain * impurity, 1e-9 * impurity)
    for watch in range(plan.watched):
        if tally[block_at(watch) + at.WATCHED] < numbers:
            best = _try_thresholds(tally, sums, plan, watch, search, best)
        else:
            best = _try_tokens(tally, sums, plan, watch, search, best, nat * _DOUBT_A_TOKEN)
    return bool(best > needed)
