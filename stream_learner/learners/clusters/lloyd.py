"""k-means on a sample that fits in memory: greedy k-means++ (Arthur and Vassilvitskii, 2007), then Lloyd's steps.

No BLAS is used, because its sums can depend on the number of threads.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.draws import uniforms
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.learners.common.distances import EUCLIDEAN, cost, norm_term, shared_term

_MOST_STEPS = 20
_CONVERGED = 0.999  # of the cost before a step
_UNPAIRED = 1e300  # the cost of an index that no old centre has


class Points(NamedTuple):
    """The points to cluster, as compressed sparse rows, because folded tokens are nearly all zero."""

    starts: Array  # of each point in `columns` and `values`, and then their end
    columns: Array
    values: Array
    norms: Array
    width: int
    metric: int

    @classmethod
    def of(cls, dense: Array, metric: int, first_columns: Array | None = None) -> Self:
        """Compress dense rows. `first_columns` replace as many of their columns, which spares a copy."""
        first_columns = np.empty((len(dense), 0)) if first_columns is None else np.ascontiguousarray(first_columns)
        points = cls(
            starts=np.zeros(len(dense) + 1, np.int64),
            columns=np.empty(dense.size + 1, np.uint32),  # what is never written takes no memory
            values=np.empty(dense.size + 1),
            norms=np.zeros(len(dense)),
            width=dense.shape[1],
            metric=metric,
        )
        _compress(np.ascontiguousarray(dense), first_columns, points)
        return points

    def dense(self, rows: Array) -> Array:
        """Return some of the points as dense rows."""
        out = np.zeros((len(rows), self.width))
        _add_up(self, rows, np.arange(len(rows)), out)
        return out


class LloydFit(NamedTuple):
    """Fitted centres, how many points are nearest to each, and the sum of those points' costs."""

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
    """Return where a point's entries start and end. Unsigned indices spare Numba's check for negative ones."""
    return np.uint64(points.starts[point]), np.uint64(points.starts[point + 1])


@kernel
def _costs(points: Points, centres: Array, out: Array) -> None:
    metric, last = points.metric, len(centres) - 1
    for first in range(0, len(centres), 4):  # one pass serves four centres, whose sums do not wait for each other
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
    """Return the cost of each point under each centre, as [centres, points]."""
    out = np.empty((len(centres), len(points.norms)))
    _costs(points, np.ascontiguousarray(centres), out)
    return out


@kernel
def _find_nearest(costs: Array, assigned: Array, least: Array) -> None:
    """Find each point's nearest centre and its cost. NumPy's `argmin` over the first axis is several times slower."""
    for centre in range(len(costs)):
        for point in range(len(assigned)):
            assigned[point] = centre if costs[centre, point] < least[point] else assigned[point]
            least[point] = min(least[point], costs[centre, point])


@kernel
def _add_up(points: Points, chosen: Array, assigned: Array, sums: Array) -> None:
    """Add each chosen point to the row of `sums` that it is assigned to."""
    for index in range(len(chosen)):
        (start, end), total = _span(points, chosen[index]), sums[assigned[index]]
        for at in range(start, end):
            total[points.columns[at]] += points.values[at]


def grow(points: Points, centres: Array, k: int, seed: int) -> Array:
    """Add centres by k-means++ until there are `k`, or until every point has its own."""
    draws = uniforms(seed, k, 2 + int(math.log(k)))
    if not len(centres):
        centres = points.dense((draws[0, :1] * len(points.norms)).astype(np.int64))
    nearest = costs(points, centres).min(axis=0)
    while len(centres) < k and nearest.any():
        cumulative = np.cumsum(nearest)
        candidates = points.dense(np.searchsorted(cumulative[:-1], draws[len(centres)] * cumulative[-1], side="right"))
        outcomes = np.minimum(nearest, costs(points, candidates))
        best = outcomes.sum(axis=1).argmin()
        centres, nearest = np.vstack([centres, candidates[best]]), outcomes[best]
    return centres


def refine(points: Points, centres: Array) -> LloydFit:
    """Take Lloyd's steps from these centres until the cost hardly falls any more."""
    centres, total, all_points = centres.copy(), math.inf, np.arange(len(points.norms))
    for _ in range(_MOST_STEPS):
        assigned, least = np.zeros(len(all_points), np.int64), np.full(len(all_points), np.inf)
        _find_nearest(costs(points, centres), assigned, least)
        previous, total = total, float(least.sum())
        sizes, sums = np.bincount(assigned, minlength=len(centres)), np.zeros(centres.shape)
        _add_up(points, all_points, assigned, sums)
        np.divide(sums, sizes[:, None], out=centres, where=sizes[:, None] > 0)
        if total >= _CONVERGED * previous:
            break
    return LloydFit(centres, sizes, total)


def match(new: Array, old: Array) -> Array:
    """Return a distinct index for each new centre: that of an old one, or past those where there are more new ones.

    The closest pairs go first. An optimal assignment could renumber a cluster that has not moved, to suit one that has.
    """
    distances = np.full((len(new), max(len(new), len(old))), _UNPAIRED)
    distances[:, : len(old)] = costs(Points.of(old, EUCLIDEAN), new)
    indices = np.zeros(len(new), np.int64)
    for _ in new:
        centre, index = np.unravel_index(distances.argmin(), distances.shape)
        indices[centre], distances[centre], distances[:, index] = index, np.inf, np.inf
    return indices
