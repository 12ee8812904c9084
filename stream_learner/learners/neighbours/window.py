"""The latest labelled events, and an exact search for those nearest to a new one.

Events lie in a ring of blocks. A block is one row of a table, and holds its events column by column, so that a search
runs over several at a time and reads only the token columns that the new event fills. Numbers are held in their own
units and measured in the current scale, so a changing scale moves nothing.
"""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.core.state import Table
from stream_learner.core.vectors import fill
from stream_learner.features.scaling import FARTHEST, Scaled, clamp
from stream_learner.learners.common.distances import COSINE, TANIMOTO, cost, norm_term, shared_term
from stream_learner.learners.common.folding import Folded

_BLOCK = 128
_TARGET, _WEIGHT, _TOKEN_NORM, _FIRST_NUMBER = range(4)


class Window(NamedTuple):
    numbers: Table  # its clock counts the events that have entered
    tokens: Table

    @classmethod
    def empty(cls, size: int, numbers: int, token_columns: int) -> Self:
        blocks = -(-size // _BLOCK) + 1  # one to spare, so that a block can be cleared whole
        return cls(
            Table.zeros(blocks, (_FIRST_NUMBER + numbers) * _BLOCK, np.float64),
            Table.zeros(blocks, token_columns * _BLOCK, np.float32),
        )


class Search(NamedTuple):
    """Room for one search, and the neighbours that it found, nearest first."""

    costs: Array
    targets: Array
    weights: Array
    point: Array  # the new event's numbers
    inverse_units: Array  # 0 for a number that is left out
    apart: Array  # for each event of a block: the norm of its difference from the new one
    norms: Array

    @classmethod
    def empty(cls, neighbours: int, numbers: int) -> Self:
        return cls(*np.empty((3, neighbours)), *np.empty((2, numbers)), *np.empty((2, _BLOCK)))


@inline
def _cell(column: int, at: int) -> np.uint64:
    return np.uint64(column * _BLOCK + at)


@inline
def add(
    window: Window, numbers: Scaled, event: int, folded: Folded, filled: int, metric: int, target: float, weight: float
) -> None:
    """A missing number is held as the mean."""
    clock = window.numbers.clock[0] + 1
    block, at = (clock - 1) // _BLOCK % len(window.numbers.rows), (clock - 1) % _BLOCK
    row, tokens, norm = window.numbers.rows[block], window.tokens.rows[block], 0.0
    window.numbers.clock[0] = window.tokens.clock[0] = window.numbers.stamps[block] = window.tokens.stamps[block] = (
        clock
    )
    if at == 0:
        fill(tokens, 0.0)
    for column in folded.columns[:filled]:
        tokens[_cell(column, at)] = folded.values[column]
        norm += norm_term(metric, np.float64(np.float32(folded.values[column])))
    row[_cell(_TARGET, at)], row[_cell(_WEIGHT, at)], row[_cell(_TOKEN_NORM, at)] = target, weight, norm
    for field in range(numbers.raw.shape[1]):
        value = numbers.raw[event, field]
        row[_cell(_FIRST_NUMBER + field, at)] = numbers.means[event, field] if np.isnan(value) else value


@inline
def _aim(search: Search, numbers: Scaled, event: int, metric: int) -> float:
    """Take the new event's numbers, less those that are missing or have no scale yet, and return their norm."""
    norm = 0.0
    for field in range(len(search.point)):
        value, deviation, unit = (
            numbers.raw[event, field],
            numbers.deviations[event, field],
            numbers.units[event, field],
        )
        search.inverse_units[field] = 0.0
        if deviation > 0 and unit > 0 and not np.isnan(value):
            search.point[field] = clamp(value, numbers.means[event, field], deviation, FARTHEST)
            search.inverse_units[field] = 1 / unit
            norm += norm_term(metric, (search.point[field] - numbers.origins[event, field]) / unit)
    return norm


@inline
def _add_gaps(totals: Array, row: Array, place: Array, inverse_units: Array, metric: int) -> None:
    for field in range(len(place)):
        value, inverse = place[field], inverse_units[field]
        if inverse > 0:
            for at in range(_BLOCK):
                totals[at] += norm_term(metric, (row[_cell(_FIRST_NUMBER + field, at)] - value) * inverse)


@inline
def _compare_tokens(apart: Array, row: Array, tokens: Array, folded: Folded, filled: int, metric: int) -> float:
    """Start `apart` with the tokens' part, and return the norm of the new event's tokens."""
    norm = 0.0
    fill(apart, 0.0)
    for column in folded.columns[:filled]:
        value = np.float64(np.float32(folded.values[column]))
        norm += norm_term(metric, value)
        for at in range(_BLOCK):
            apart[at] += shared_term(metric, value, np.float64(tokens[_cell(column, at)]))
    for at in range(_BLOCK):
        apart[at] = norm + row[_cell(_TOKEN_NORM, at)] - 2 * apart[at]
    return norm


@inline
def _keep_nearest(search: Search, row: Array, first: int, end: int, found: int) -> int:
    costs, targets, weights = search.costs, search.targets, search.weights
    farthest = costs[-1]
    for back in range(end - first):
        at = end - 1 - back
        apart = search.apart[np.uint64(at)]
        if apart < farthest:
            found = min(found + 1, len(costs))
            place = found - 1
            while place > 0 and costs[place - 1] > apart:
                costs[place], targets[place], weights[place] = costs[place - 1], targets[place - 1], weights[place - 1]
                place -= 1
            costs[place], targets[place], weights[place] = apart, row[_cell(_TARGET, at)], row[_cell(_WEIGHT, at)]
            farthest = costs[-1]
    return found


@inline
def nearest(
    window: Window, size: int, numbers: Scaled, event: int, folded: Folded, filled: int, metric: int, search: Search
) -> int:
    """Search the last `size` events, and return how many neighbours there are. A tie goes to the later event."""
    number_norm, found, end = _aim(search, numbers, event, metric), 0, window.numbers.clock[0]
    oldest = max(end - size, 0)
    fill(search.costs, np.inf)
    while end > oldest:
        start = (end - 1) // _BLOCK * _BLOCK
        block = start // _BLOCK % len(window.numbers.rows)
        row, apart, norms = window.numbers.rows[block], search.apart, search.norms
        norm = number_norm + _compare_tokens(apart, row, window.tokens.rows[block], folded, filled, metric)
        _add_gaps(apart, row, search.point, search.inverse_units, metric)
        if metric in (COSINE, TANIMOTO):
            for at in range(_BLOCK):
                norms[at] = row[_cell(_TOKEN_NORM, at)]
            _add_gaps(norms, row, numbers.origins[event], search.inverse_units, metric)
            for at in range(_BLOCK):
                apart[at] = cost(metric, (norm + norms[at] - apart[at]) / 2, norm, norms[at])
        found, end = _keep_nearest(search, row, max(oldest - start, 0), end - start, found), start
    return found
