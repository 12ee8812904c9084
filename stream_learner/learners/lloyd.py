"""k-means on a sample that fits in memory: greedy k-means++ (Arthur and Vassilvitskii, 2007), then Lloyd's steps.

No BLAS is used, because its sums can depend on the number of threads.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from stream_learner.features.hashing import uniform
from stream_learner.jit import Array, kernel
from stream_learner.learners.distances import EUCLIDEAN, MANHATTAN, cost, norm_term, shared_term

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
    def of(cls, dense: Array, metric: int) -> Self:
        rows, columns = np.divmod(np.flatnonzero(dense != 0), dense.shape[1] or 1)
        starts = np.searchsorted(rows, np.arange(len(dense) + 1))
        values = dense[rows, columns]
        norms = np.bincount(rows, np.abs(values) if metric == MANHATTAN else np.square(values), len(dense)).astype(
            float
        )
        return cls(starts, columns.astype(np.uint32), values, norms, dense.shape[1], metric)

    def dense(self, rows: Array) -> Array:
        out = np.zeros((len(rows), self.width))
        for row, start, end in zip(out, self.starts[rows], self.starts[rows + 1], strict=True):
            row[self.columns[start:end]] = self.values[start:end]
        return out


class Fit(NamedTuple):
    centres: Array
    sizes: Array
    cost: float


@kernel
def _costs(points: Points, centres: Array, out: Array) -> None:
    metric = points.metric
    for centre in range(len(centres)):
        coordinates, norm = centres[centre], 0.0
        for value in coordinates:
            norm += norm_term(metric, value)
        for point in range(out.shape[1]):
            shared = 0.0
            for at in range(np.uint64(points.starts[point]), np.uint64(points.starts[point + 1])):
                shared += shared_term(metric, points.values[at], coordinates[points.columns[at]])
            out[centre, point] = cost(metric, shared, points.norms[point], norm)


def costs(points: Points, centres: Array) -> Array:
    """[centres, points]"""
    out = np.empty((len(centres), len(points.starts) - 1))
    _costs(points, np.ascontiguousarray(centres), out)
    return out


@kernel
def _add_up(points: Points, owners: Array, sums: Array) -> None:
    for point in range(len(owners)):
        for at in range(points.starts[point], points.starts[point + 1]):
            sums[owners[point], points.columns[at]] += points.values[at]


@kernel
def _draw(seed: int, out: Array) -> None:
    for index in range(len(out)):
        out[index] = uniform(seed, index)


def grow(points: Points, centres: Array, k: int, seed: int) -> Array:
    """Add centres by k-means++ until there are `k`, or until every point has its own."""
    draws = np.empty((k, 2 + int(math.log(k))))
    _draw(seed, draws.reshape(-1))
    if not len(centres):
        centres = points.dense((draws[0, :1] * (len(points.starts) - 1)).astype(np.int64))
    nearest = costs(points, centres).min(axis=0)
    while len(centres) < k and nearest.any():
        odds = np.cumsum(nearest)
        candidates = points.dense(np.searchsorted(odds[:-1], draws[len(centres)] * odds[-1], side="right"))
        outcomes = np.minimum(nearest, costs(points, candidates))
        best = outcomes.sum(axis=1).argmin()
        centres, nearest = np.vstack([centres, candidates[best]]), outcomes[best]
    return centres


def refine(points: Points, centres: Array) -> Fit:
    centres, total = centres.copy(), math.inf
    for _ in range(_STEPS):
        distances = costs(points, centres)
        owners, previous, total = distances.argmin(axis=0), total, float(distances.min(axis=0).sum())
        sizes, sums = np.bincount(owners, minlength=len(centres)), np.zeros(centres.shape)
        _add_up(points, owners, sums)
        centres[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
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
