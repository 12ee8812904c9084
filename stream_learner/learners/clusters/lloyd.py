"""k-means on a sample that fits in memory: greedy k-means++ (Arthur and Vassilvitskii, 2007), then Lloyd's steps.

No BLAS is used, because its sums can depend on the number of threads.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.draws import uniforms
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.learners.common.distances import EUCLIDEAN, cost, norm_term, shared_term

_GROUP = 4  # centres that one pass over a point serves; their sums do not wait for each other
_STEPS = 20
_SETTLED = 0.999


class Points(NamedTuple):
    """Sparse rows, because folded tokens are nearly all zero."""

    starts: Array
    columns: Array
    values: Array
    norms: Array
    width: int
    metric: int

    @classmethod
    def of(cls, dense: Array, metric: int, first_columns: Array | None = None) -> Self:
        """`first_columns` take the place of those of `dense`."""
        first_columns = np.empty((len(dense), 0)) if first_columns is None else np.ascontiguousarray(first_columns)
        room, size = dense.size + 1, len(dense)  # what is never written takes no memory
        arrays = np.zeros(size + 1, np.int64), np.empty(room, np.uint32), np.empty(room), np.zeros(size)
        points = cls(*arrays, dense.shape[1], metric)
        _compress(np.ascontiguousarray(dense), first_columns, points)
        return points

    def dense(self, rows: Array) -> Array:
        out = np.zeros((len(rows), self.width))
        _add_up(self, rows, np.arange(len(rows)), out)
        return out


class Fit(NamedTuple):
    centres: Array
    sizes: Array
    cost: float


@kernel
def _compress(dense: Array, first_columns: Array, points: Points) -> None:
    end = 0
    for point in range(len(dense)):
        for column in range(dense.shape[1]):
            value = first_columns[point, column] if column < first_columns.shape[1] else dense[point, column]
            if value != 0:
                points.columns[end], points.values[end] = column, value
                points.norms[point] += norm_term(points.metric, value)
                end += 1
        points.starts[point + 1] = end


@inline
def _span(points: Points, point: int) -> tuple[np.uint64, np.uint64]:
    return np.uint64(points.starts[point]), np.uint64(points.starts[point + 1])


@kernel
def _costs(points: Points, centres: Array, out: Array) -> None:
    metric, last = points.metric, len(centres) - 1
    for first in range(0, len(centres), _GROUP):
        a, b, c, d = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
        for point in range(out.shape[1]):
            with_a = with_b = with_c = with_d = 0.0
            start, end = _span(points, point)
            for at in range(start, end):
                value, column = points.values[at], points.columns[at]
                with_a += shared_term(metric, value, centres[a, column])
                with_b += shared_term(metric, value, centres[b, column])
                with_c += shared_term(metric, value, centres[c, column])
                with_d += shared_term(metric, value, centres[d, column])
            out[a, point], out[b, point], out[c, point], out[d, point] = with_a, with_b, with_c, with_d
    for centre in range(len(centres)):
        norm = 0.0
        for value in centres[centre]:
            norm += norm_term(metric, value)
        for point in range(out.shape[1]):
            out[centre, point] = cost(metric, out[centre, point], points.norms[point], norm)


def costs(points: Points, centres: Array) -> Array:
    """[centres, points]"""
    out = np.empty((len(centres), len(points.norms)))
    _costs(points, np.ascontiguousarray(centres), out)
    return out


@kernel
def _choose(costs: Array, owners: Array, least: Array) -> None:
    """NumPy's `argmin` over the first axis takes several times as long."""
    for centre in range(len(costs)):
        for point in range(len(owners)):
            owners[point] = centre if costs[centre, point] < least[point] else owners[point]
            least[point] = min(least[point], costs[centre, point])


@kernel
def _add_up(points: Points, chosen: Array, owners: Array, sums: Array) -> None:
    for index in range(len(chosen)):
        (start, end), total = _span(points, chosen[index]), sums[owners[index]]
        for at in range(start, end):
            total[points.columns[at]] += points.values[at]


def grow(points: Points, centres: Array, k: int, seed: int) -> Array:
    """Add centres by k-means++ until there are `k`, or until every point has its own."""
    draws = uniforms(seed, k, 2 + int(math.log(k)))
    if not len(centres):
        centres = points.dense((draws[0, :1] * len(points.norms)).astype(np.int64))
    nearest = costs(points, centres).min(axis=0)
    while len(centres) < k and nearest.any():
        odds = np.cumsum(nearest)
        candidates = points.dense(np.searchsorted(odds[:-1], draws[len(centres)] * odds[-1], side="right"))
        outcomes = np.minimum(nearest, costs(points, candidates))
        best = outcomes.sum(axis=1).argmin()
        centres, nearest = np.vstack([centres, candidates[best]]), outcomes[best]
    return centres


def refine(points: Points, centres: Array) -> Fit:
    centres, total, everyone = centres.copy(), math.inf, np.arange(len(points.norms))
    for _ in range(_STEPS):
        owners, least = np.zeros(len(everyone), np.int64), np.full(len(everyone), np.inf)
        _choose(costs(points, centres), owners, least)
        previous, total = total, float(least.sum())
        sizes, sums = np.bincount(owners, minlength=len(centres)), np.zeros(centres.shape)
        _add_up(points, everyone, owners, sums)
        np.divide(sums, sizes[:, None], out=centres, where=sizes[:, None] > 0)
        if total >= _SETTLED * previous:
            break
    return Fit(centres, sizes, total)


def match(new: Array, old: Array, k: int) -> Array:
    """A distinct place below `k` for each new centre: that of an old one near it, closest pairs first."""
    distances = np.full((len(new), k), 1e300)
    distances[:, : len(old)] = costs(Points.of(old, EUCLIDEAN), new)
    places = np.zeros(len(new), np.int64)
    for _ in new:
        centre, place = np.unravel_index(distances.argmin(), distances.shape)
        places[centre], distances[centre], distances[:, place] = place, np.inf, np.inf
    return places
