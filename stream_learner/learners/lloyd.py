"""k-means on a sample that fits in memory: greedy k-means++ (Arthur and Vassilvitskii, 2007), then Lloyd's steps.

No BLAS is used, because its sums can depend on the number of threads.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_learner.features.hashing import uniform
from stream_learner.jit import Array, kernel

_STEPS = 20


class Fit(NamedTuple):
    centres: Array
    sizes: Array
    cost: float


@kernel
def _distances(columns: Array, centres: Array, out: Array) -> None:
    for centre in range(len(centres)):
        for column in range(len(columns)):
            for point in range(columns.shape[1]):
                out[centre, point] += (columns[column, point] - centres[centre, column]) ** 2


def squared_distances(columns: Array, centres: Array) -> Array:
    """[centres, points], for points that are given as [columns, points]."""
    out = np.zeros((len(centres), columns.shape[1]), np.float32)
    _distances(columns, np.ascontiguousarray(centres, np.float32), out)
    return out


@kernel
def _add_up(columns: Array, owners: Array, sums: Array) -> None:
    for column in range(len(columns)):
        for point in range(columns.shape[1]):
            sums[owners[point], column] += columns[column, point]


@kernel
def _draw(seed: int, out: Array) -> None:
    for index in range(len(out)):
        out[index] = uniform(seed, index)


def grow(columns: Array, centres: Array, k: int, seed: int) -> Array:
    """Add centres by k-means++ until there are `k`, or until every point has its own."""
    draws = np.empty((k, 2 + int(math.log(k))))
    _draw(seed, draws.reshape(-1))
    if not len(centres):
        centres = columns.T[[int(draws[0, 0] * columns.shape[1])]]
    nearest = squared_distances(columns, centres).min(axis=0)
    while len(centres) < k and nearest.any():
        odds = np.cumsum(nearest, dtype=np.float64)
        candidates = columns.T[np.searchsorted(odds, draws[len(centres)] * odds[-1], side="right")]
        outcomes = np.minimum(nearest, squared_distances(columns, candidates))
        best = outcomes.sum(axis=1, dtype=np.float64).argmin()
        centres, nearest = np.vstack([centres, candidates[best]]), outcomes[best]
    return centres


def refine(columns: Array, centres: Array) -> Fit:
    centres, owners = centres.astype(np.float64), np.zeros(0, np.int64)
    for _ in range(_STEPS):
        distances = squared_distances(columns, centres)
        previous, owners = owners, distances.argmin(axis=0)
        sizes, sums = np.bincount(owners, minlength=len(centres)), np.zeros_like(centres)
        if np.array_equal(previous, owners):
            break
        _add_up(columns, owners, sums)
        centres[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
    return Fit(centres, sizes, float(distances.min(axis=0).sum(dtype=np.float64)))


def match(new: Array, old: Array, k: int) -> Array:
    """A distinct place below `k` for each new centre: that of an old one near it, closest pairs first."""
    distances = np.full((len(new), k), np.finfo(np.float32).max)
    distances[:, : len(old)] = squared_distances(np.ascontiguousarray(old.T, np.float32), new)
    places = np.zeros(len(new), np.int64)
    for _ in new:
        centre, place = np.unravel_index(distances.argmin(), distances.shape)
        places[centre], distances[centre], distances[:, place] = place, np.inf, np.inf
    return places
