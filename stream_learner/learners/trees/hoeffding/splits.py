"""The search for a leaf's best split, and the test of whether to take it.

As in the Hoeffding Anytime Tree (Manapragada, Webb and Salehi, 2018), a leaf splits as soon as that is surely better
than not splitting. Hoeffding's bound is applied to the difference between the two sides' means, with the leaf's
variance in place of the worst case. For n events and one output, that asks for

    n * (the fall in variance or Gini impurity) / (2 * the leaf's own)  >  ln(candidate fields / delta) + depth / 5

With entropy, the left side is n times the information gain. With more than two classes, it is corrected
for their degrees of freedom. Gains and impurities in this file are all multiplied by the leaf's weight.
"""

import sys
from typing import NamedTuple

import numpy as np

from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.simd import fill
from stream_learner.learners.trees.hoeffding import columns, keys
from stream_learner.learners.trees.hoeffding.columns import BIN_WEIGHTS, BINS, KEYS, TOTAL, WEIGHT
from stream_learner.learners.trees.hoeffding.histograms import start_of, sum_column
from stream_learner.learners.trees.hoeffding.storage import Leaf, TreeParameters, checked_index
from stream_learner.tasks.base import BINARY

BEYOND_ALL = sys.float_info.max  # the threshold of a split that takes missing numbers only
_NATS_A_LEVEL, _NATS_A_TOKEN = 0.2, 1.5  # deep leaves and sets of tokens are many, so some would win by chance


class SplitSearch(NamedTuple):
    """The workspace of a search. A side holds each output's sum of targets and last the weight that a split takes."""

    side: Array
    best_side: Array
    best_node: Array  # the best split so far, as a row of `nodes`
    order: Array  # of a histogram's bins


@inline
def _log_likelihood(total: float, weight: float) -> float:
    """Return one class's part of the negated entropy."""
    return float(total * np.log(total / weight)) if total > 1e-9 * weight else 0.0


@inline
def _gain(leaf: Leaf, params: TreeParameters, side: Array) -> float:
    """Return the fall in impurity if this side is split off."""
    sums, whole, taken, gain = leaf.sums, leaf.stats[WEIGHT], side[len(leaf.sums)], 0.0
    rest = whole - taken
    if min(taken, rest) < 1e-9 * whole:
        return 0.0
    if not params.is_entropy:
        for output in range(np.uint64(len(sums))):
            gain += (side[output] * whole - sums[output, TOTAL] * taken) ** 2
        return float(gain / (taken * rest * whole))
    for output in range(len(sums) + (params.link == BINARY)):
        if output < len(sums):
            total, part = sums[output, TOTAL], side[output]
        else:  # the negative class
            total, part = whole - sums[0, TOTAL], taken - side[0]
        gain += _log_likelihood(part, taken) + _log_likelihood(total - part, rest) - _log_likelihood(total, whole)
    return gain


@inline
def _meets_min_leaf(leaf: Leaf, params: TreeParameters, side: Array) -> bool:
    whole, taken = leaf.stats[WEIGHT], side[len(leaf.sums)]
    return bool(min(taken, whole - taken) * leaf.stats[columns.EVENTS] >= (params.min_leaf - 1e-6) * whole)


@inline
def _impurity(leaf: Leaf, params: TreeParameters) -> tuple[float, float]:
    """Return the leaf's impurity, and its degrees of freedom beyond the first."""
    whole, impurity, squares, present = leaf.stats[WEIGHT], 0.0, 1e-300, 0
    for sums in leaf.sums:
        total = sums[TOTAL]
        own = -_log_likelihood(total, whole) if params.is_entropy else sums[columns.SQUARES] - total * total / whole
        impurity, squares, present = impurity + own, squares + own * own, present + (total > 0)
    if params.is_entropy and params.link == BINARY:
        impurity -= _log_likelihood(whole - leaf.sums[0, TOTAL], whole)
    return impurity, max((present if params.is_entropy else impurity**2 / squares) - 2, 0.0)


@inline
def _add_bin(side: Array, leaf: Leaf, candidate: int, bin_: int, sign: float) -> None:
    """Add a bin's events to a side, or with a sign of -1 take them out."""
    side[len(leaf.sums)] += sign * leaf.stats[np.uint64(start_of(candidate) + BIN_WEIGHTS + bin_)]
    for output in range(np.uint64(len(leaf.sums))):
        side[output] += sign * leaf.sums[output, sum_column(candidate, bin_)]


@inline
def _keep_as_best(search: SplitSearch, histogram: Array) -> None:
    """Make the present side the best, with a node that has its field, and as yet no threshold or tokens."""
    fill(search.best_node, 0.0)
    fill(search.best_node[columns.TOKENS :], -1.0)
    search.best_node[columns.FIELD] = histogram[columns.CANDIDATE]
    for index in range(len(search.side)):
        search.best_side[index] = search.side[index]


@inline
def _try_thresholds(leaf: Leaf, params: TreeParameters, candidate: int, search: SplitSearch, best: float) -> float:
    """Try a threshold midway between each two keys, with missing numbers on either side. Return the best gain yet."""
    histogram, side, order, node = leaf.stats[start_of(candidate) :], search.side, search.order, search.best_node
    used, saw_missing = checked_index(histogram[columns.USED], BINS + 1), histogram[BIN_WEIGHTS + BINS] > 0
    fill(order, 0.0)
    for bin_ in range(used):  # sorts the bins, highest key first
        order[keys.count_above(histogram, KEYS, used, histogram[KEYS + bin_])] = bin_
    for takes_missing in range(1 + saw_missing):
        fill(side, 0.0)
        for rank in range(-takes_missing, used - 1):  # the bin of missing numbers has the rank -1
            _add_bin(side, leaf, candidate, BINS if rank < 0 else order[rank], 1.0)
            gain = _gain(leaf, params, side)
            if gain > best and _meets_min_leaf(leaf, params, side):
                _keep_as_best(search, histogram)
                best, node[columns.THRESHOLD], node[columns.SAW_MISSING] = gain, BEYOND_ALL, saw_missing
                if rank >= 0:
                    node[columns.THRESHOLD] = histogram[KEYS + order[rank]] / 2 + histogram[KEYS + order[rank + 1]] / 2
                is_larger_side = 2 * side[len(leaf.sums)] > leaf.stats[WEIGHT]
                node[columns.TAKES_MISSING] = takes_missing if saw_missing else is_larger_side
    return best


@inline
def _try_tokens(
    leaf: Leaf, params: TreeParameters, candidate: int, search: SplitSearch, best: float, penalty: float
) -> float:
    """Gather tokens greedily, for as long as each adds more than `penalty`. Return the best gain yet.

    Where an event can have several tokens, the bins overlap and their sums do not add, so a split takes only one.
    """
    histogram, side, order = leaf.stats[start_of(candidate) :], search.side, search.order
    used, is_set, reached = checked_index(histogram[columns.USED], BINS + 1), histogram[columns.IS_SET], 0.0
    fill(side, 0.0)
    for bin_ in range(used):
        order[bin_] = bin_
    for count in range(1 if is_set else columns.MOST_TOKENS):  # the side holds the first `count` bins of `order`
        chosen = -1
        for rank in range(count, used):
            _add_bin(side, leaf, candidate, order[rank], 1.0)
            gain = _gain(leaf, params, side) - count * penalty
            if gain > reached and (not is_set or _meets_min_leaf(leaf, params, side)):
                chosen, reached = rank, gain
            _add_bin(side, leaf, candidate, order[rank], -1.0)
        if chosen < 0:
            break
        order[count], order[chosen] = order[chosen], order[count]
        _add_bin(side, leaf, candidate, order[count], 1.0)
        if reached > best and _meets_min_leaf(leaf, params, side):
            _keep_as_best(search, histogram)
            best = reached
            for rank in range(count + 1):
                search.best_node[columns.TOKENS + rank] = histogram[KEYS + order[rank]]
    return best


@kernel
def find_split(leaf: Leaf, params: TreeParameters, numbers: int, search: SplitSearch) -> bool:
    """Say whether some split passes the test. If so, the best one is left in `search`."""
    whole, (impurity, freedom) = leaf.stats[WEIGHT], _impurity(leaf, params)
    if not impurity > 1e-9 * whole:
        return False
    events = whole * whole / leaf.stats[columns.WEIGHT_SQUARES]  # Kish's effective number
    gain_a_nat = (whole if params.is_entropy else 2 * impurity / (1 + freedom)) / events
    evidence = params.root_evidence + _NATS_A_LEVEL * leaf.counts[columns.DEPTH] + freedom / 2
    best = needed = max(gain_a_nat * evidence, params.min_gain * impurity, 1e-9 * impurity)
    for candidate in range(params.candidates):
        if leaf.stats[start_of(candidate) + columns.CANDIDATE] < numbers:
            best = _try_thresholds(leaf, params, candidate, search, best)
        else:
            best = _try_tokens(leaf, params, candidate, search, best, gain_a_nat * _NATS_A_TOKEN)
    return bool(best > needed)
