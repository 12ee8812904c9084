"""A leaf's sufficient statistics: for each candidate field, a histogram of the weight and the targets in each bin.

A bin's key is a number or a token's slot. The first distinct values become the keys, so bins follow the leaf's own data
at any scale. A number counts for its nearest key, and a token only for itself. Light bins are freed for other keys.
"""

from typing import NamedTuple

import numpy as np

from stream_learner.core.hashing import uniform
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.simd import fill
from stream_learner.learners.trees.hoeffding import columns, keys
from stream_learner.learners.trees.hoeffding.columns import BIN_WEIGHTS, BINS, KEYS, USED
from stream_learner.learners.trees.hoeffding.inputs import TreeInputs
from stream_learner.learners.trees.hoeffding.storage import Leaf, TreeParameters, checked_index

_LIGHT = 0.25  # of an even share of the leaf's weight


class SplitTargets(NamedTuple):
    """What an event adds to a bin: its weight, and a target for each output, which is 0 outside `first` to `end`."""

    values: Array
    first: int
    end: int
    weight: float


@inline
def start_of(candidate: int) -> int:
    """Return the column of `stats` at which a candidate field's histogram starts."""
    return columns.HISTOGRAMS + candidate * columns.HISTOGRAM_WIDTH


@inline
def sum_column(candidate: int, bin_: int) -> np.uint64:
    """Return a bin's column of `sums`."""
    return np.uint64(columns.BY_BIN + candidate * (BINS + 1) + bin_)


@kernel
def restart(leaf: Leaf, params: TreeParameters, kept: int, seed: int) -> None:
    """Empty the histograms, and draw new candidate fields by selection sampling. The field `kept`, if any, is one."""
    fill(leaf.stats[columns.EVENTS :], 0.0)
    for output in range(len(leaf.sums)):
        fill(leaf.sums[output], 0.0)
    leaf.stats[columns.NEXT_ATTEMPT], drawn = params.grace, 0
    for field in range(params.fields):
        reserved = int(field < kept < params.fields)
        remaining, wanted = params.fields - field - reserved, params.candidates - drawn - reserved
        if field == kept or uniform(seed, field) * remaining < wanted:
            leaf.stats[start_of(drawn) + columns.CANDIDATE] = field
            drawn += 1


@inline
def _find_bin(stats: Array, candidate: int, value: float) -> tuple[int, float]:
    """Return a value's bin, and its distance from that bin's key. A new value takes a free bin, if there is one."""
    start = start_of(candidate)
    used = checked_index(stats[np.uint64(start + USED)], BINS + 1)
    bin_, distance = keys.nearest(stats, start + KEYS, used, value)
    if (used < BINS) & (distance > 0):
        stats[start + KEYS + used], stats[start + USED] = value, used + 1
        return used, 0.0
    return bin_, distance


@inline
def _add_to_bin(leaf: Leaf, candidate: int, bin_: int, targets: SplitTargets) -> None:
    leaf.stats[np.uint64(start_of(candidate) + BIN_WEIGHTS + bin_)] += targets.weight
    first, column = np.uint64(targets.first), sum_column(candidate, bin_)
    leaf.sums[first, column] += targets.weight * targets.values[first]  # usually the only one, so no loop is entered
    for output in range(np.uint64(targets.first + 1), np.uint64(targets.end)):
        leaf.sums[output, column] += targets.weight * targets.values[output]


@inline
def _observe_tokens(leaf: Leaf, candidate: int, inputs: TreeInputs, span: Array, targets: SplitTargets) -> None:
    counted = 0  # a bit for each bin, since two of an event's tokens can share a slot
    if span[1] - span[0] > 1:
        leaf.stats[start_of(candidate) + columns.IS_SET] = 1.0
    for token in range(span[0], span[1]):
        if inputs.values[token] > 0:
            bin_, distance = _find_bin(leaf.stats, candidate, float(inputs.slots[token]))
            if distance == 0 and not counted >> bin_ & 1:
                counted |= 1 << bin_
                _add_to_bin(leaf, candidate, bin_, targets)


@inline
def observe(leaf: Leaf, params: TreeParameters, inputs: TreeInputs, event: int, targets: SplitTargets) -> None:
    """Add an event to the leaf's totals, and to the histogram of each candidate field."""
    raw, stats, weight = inputs.raw[event], leaf.stats, targets.weight
    stats[columns.EVENTS] += 1
    stats[columns.WEIGHT] += weight
    stats[columns.WEIGHT_SQUARES] += weight * weight
    for output in range(np.uint64(targets.first), np.uint64(targets.end)):
        leaf.sums[output, columns.TOTAL] += weight * targets.values[output]
        leaf.sums[output, columns.SQUARES] += weight * targets.values[output] ** 2
    for candidate in range(params.candidates):
        field = checked_index(stats[np.uint64(start_of(candidate) + columns.CANDIDATE)], params.fields)
        if field < len(raw):
            value = raw[np.uint64(field)]
            _add_to_bin(leaf, candidate, BINS if np.isnan(value) else _find_bin(stats, candidate, value)[0], targets)
        else:
            _observe_tokens(leaf, candidate, inputs, inputs.spans[event, field - len(raw)], targets)


@inline
def _nearest_other(histogram: Array, bin_: int, used: int) -> int:
    nearest, least = bin_, np.inf
    for other in range(used):
        distance = abs(histogram[KEYS + other] - histogram[KEYS + bin_])
        if other != bin_ and distance < least:
            nearest, least = other, distance
    return nearest


@inline
def _empty_bin(leaf: Leaf, candidate: int, bin_: int, heir: int, is_inherited: bool) -> None:
    """Empty a bin, either into the bin `heir` or by dropping what it holds."""
    weights = leaf.stats[start_of(candidate) + BIN_WEIGHTS :]
    weights[heir] += is_inherited * weights[bin_]
    weights[bin_] = 0.0
    for sums in leaf.sums:
        sums[sum_column(candidate, heir)] += is_inherited * sums[sum_column(candidate, bin_)]
        sums[sum_column(candidate, bin_)] = 0.0


@kernel
def free_light_bins(leaf: Leaf, params: TreeParameters, numbers: int) -> None:
    """In each full histogram, free the light bins, up to half of all. A number's nearest bin inherits its events."""
    for candidate in range(params.candidates):
        histogram = leaf.stats[start_of(candidate) :]
        used, is_number = checked_index(histogram[USED], BINS + 1), histogram[columns.CANDIDATE] < numbers
        if used < BINS:
            continue
        for bin_ in range(BINS - 1, -1, -1):
            if used > BINS // 2 and histogram[BIN_WEIGHTS + bin_] < _LIGHT * leaf.stats[columns.WEIGHT] / BINS:
                _empty_bin(leaf, candidate, bin_, _nearest_other(histogram, bin_, used), is_number)
                used -= 1
                _empty_bin(leaf, candidate, used, bin_, True)  # the last bin fills the gap
                histogram[KEYS + bin_], histogram[USED] = histogram[KEYS + used], used
