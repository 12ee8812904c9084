"""The latest labelled events, and an exact search for those nearest to a new one.

Events lie in a ring of blocks. A block is one row of a table, and holds its events column by column, so that a search
runs over several at a time and reads only the token columns that the new event fills. Numbers are held in their own
units and measured in the current scale, so a changing scale moves nothing.
"""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.core.simd import fill
from stream_learner.core.state import DeclaredState, Table
from stream_learner.features.scaling import FARTHEST, Scaled, clamp
from stream_learner.learners.common.distances import COSINE, TANIMOTO, cost, norm_term, shared_term
from stream_learner.learners.common.folding import Folded

_BLOCK = 128  # events
_TARGET, _WEIGHT, _TOKEN_NORM, _FIRST_NUMBER = range(4)  # the columns of a block of `numbers`


class EventWindow(NamedTuple):
    """The last `size` labelled events, and the metric by which they are compared."""

    numbers: Table  # its clock counts the events that have entered
    tokens: Table
    size: int
    metric: int

    @classmethod
    def declare(cls, state: DeclaredState, size: int, metric: int, numbers: int, token_columns: int) -> Self:
        """Make an empty window, whose tables are part of `state`."""
        blocks = -(-size // _BLOCK) + 1  # one to spare, so that a block can be cleared whole
        state.table("numbers", blocks, (_FIRST_NUMBER + numbers) * _BLOCK)
        state.table("tokens", blocks, token_columns * _BLOCK, np.float32)
        return cls(state["numbers"], state["tokens"], size, metric)


class NeighbourSearch(NamedTuple):
    """The workspace of one search. Its first three arrays end up with the neighbours, nearest first."""

    costs: Array
    targets: Array
    weights: Array
    query: Array  # the new event's numbers
    inverse_units: Array  # 0 for a number that is left out
    block_costs: Array  # from the new event to each event of a block
    block_norms: Array

    @classmethod
    def empty(cls, neighbours: int, numbers: int) -> Self:
        return cls(*np.empty((3, neighbours)), *np.empty((2, numbers)), *np.empty((2, _BLOCK)))


@inline
def _cell(column: int, at: int) -> np.uint64:
    """Return where a block holds a column of its event `at`. An unsigned index lets loops over a block vectorise."""
    return np.uint64(column * _BLOCK + at)


@inline
def add(window: EventWindow, numbers: Scaled, event: int, tokens: Folded, target: float, weight: float) -> None:
    """Put an event into the window. A missing number is held as the mean."""
    seen, norm = window.numbers.clock[0], 0.0
    block, at = seen // _BLOCK % len(window.numbers.rows), seen % _BLOCK
    window.numbers.clock[0] = window.numbers.stamps[block] = seen + 1
    window.tokens.clock[0] = window.tokens.stamps[block] = seen + 1
    row, token_row = window.numbers.rows[block], window.tokens.rows[block]
    if at == 0:
        fill(token_row, 0.0)
    for column in tokens.columns:
        token_row[_cell(column, at)] = tokens.values[column]
        norm += norm_term(window.metric, np.float64(token_row[_cell(column, at)]))
    row[_cell(_TARGET, at)], row[_cell(_WEIGHT, at)], row[_cell(_TOKEN_NORM, at)] = target, weight, norm
    for field in range(numbers.raw.shape[1]):
        value = numbers.raw[event, field]
        row[_cell(_FIRST_NUMBER + field, at)] = numbers.means[event, field] if np.isnan(value) else value


@inline
def _set_query(search: NeighbourSearch, numbers: Scaled, event: int, metric: int) -> float:
    """Take the new event's numbers, less those that are missing or have no scale yet, and return their norm."""
    norm = 0.0
    fill(search.inverse_units, 0.0)
    for field, value in enumerate(numbers.raw[event]):
        deviation, unit = numbers.deviations[event, field], numbers.units[event, field]
        if deviation > 0 and unit > 0 and not np.isnan(value):
            search.query[field] = clamp(value, numbers.means[event, field], deviation, FARTHEST)
            search.inverse_units[field] = 1 / unit
            norm += norm_term(metric, (search.query[field] - numbers.origins[event, field]) / unit)
    return norm


@inline
def _compare_tokens(costs: Array, row: Array, token_row: Array, tokens: Folded, metric: int) -> float:
    """Start a block's costs with the token columns, and return the norm of the new event's tokens."""
    norm = 0.0
    fill(costs, 0.0)
    for column in tokens.columns:
        value = np.float64(np.float32(tokens.values[column]))  # rounded as the stored ones are
        norm += norm_term(metric, value)
        for at in range(_BLOCK):
            costs[at] += shared_term(metric, value, np.float64(token_row[_cell(column, at)]))
    for at in range(_BLOCK):
        costs[at] = norm + row[_cell(_TOKEN_NORM, at)] - 2 * costs[at]
    return norm


@inline
def _compare_numbers(totals: Array, row: Array, point: Array, inverse_units: Array, metric: int) -> None:
    """Add, for each event of a block, the norm of its numbers' scaled difference from `point`."""
    for field in range(len(point)):
        value, inverse_unit = point[field], inverse_units[field]
        if inverse_unit > 0:
            for at in range(_BLOCK):
                totals[at] += norm_term(metric, (row[_cell(_FIRST_NUMBER + field, at)] - value) * inverse_unit)


@inline
def _normalise_costs(search: NeighbourSearch, row: Array, origin: Array, norm: float, metric: int) -> None:
    """Turn a block's squared distances into cosine or Tanimoto distances, which also need each event's norm."""
    costs, norms = search.block_costs, search.block_norms
    for at in range(_BLOCK):
        norms[at] = row[_cell(_TOKEN_NORM, at)]
    _compare_numbers(norms, row, origin, search.inverse_units, metric)
    for at in range(_BLOCK):
        costs[at] = cost(metric, (norm + norms[at] - costs[at]) / 2, norm, norms[at])


@inline
def _keep_nearest(search: NeighbourSearch, row: Array, first: int, end: int, found: int) -> int:
    """Sort a block's events from `first` to `end` in among the `found` neighbours, and return their new count."""
    costs, targets, weights = search.costs, search.targets, search.weights
    farthest = costs[-1]
    for back in range(end - first):
        at = end - 1 - back
        candidate = search.block_costs[np.uint64(at)]
        if candidate < farthest:
            found = min(found + 1, len(costs))
            rank = found - 1
            while rank > 0 and costs[rank - 1] > candidate:
                costs[rank], targets[rank], weights[rank] = costs[rank - 1], targets[rank - 1], weights[rank - 1]
                rank -= 1
            costs[rank], targets[rank], weights[rank] = candidate, row[_cell(_TARGET, at)], row[_cell(_WEIGHT, at)]
            farthest = costs[-1]
    return found


@inline
def find_nearest(window: EventWindow, numbers: Scaled, event: int, tokens: Folded, search: NeighbourSearch) -> int:
    """Search the window, latest events first so that they win ties, and return how many neighbours there are."""
    metric, end, found = window.metric, window.numbers.clock[0], 0
    number_norm, oldest = _set_query(search, numbers, event, metric), max(end - window.size, 0)
    fill(search.costs, np.inf)
    while end > oldest:
        start = (end - 1) // _BLOCK * _BLOCK
        block = start // _BLOCK % len(window.numbers.rows)
        row = window.numbers.rows[block]
        token_norm = _compare_tokens(search.block_costs, row, window.tokens.rows[block], tokens, metric)
        _compare_numbers(search.block_costs, row, search.query, search.inverse_units, metric)
        if metric in (COSINE, TANIMOTO):
            _normalise_costs(search, row, numbers.origins[event], number_norm + token_norm, metric)
        found, end = _keep_nearest(search, row, max(oldest - start, 0), end - start, found), start
    return found
