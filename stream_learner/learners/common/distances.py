"""Distances between a sparse point and a dense centre, which cost only as much as the point has coordinates.

Each is a function of three sums over the coordinates: of `shared_term`, and of `norm_term` for either side.
"""

import math
from typing import Literal, TypeAlias, get_args

from stream_learner.core.jit import inline

Distance: TypeAlias = Literal["euclidean", "squared_euclidean", "manhattan", "cosine", "tanimoto"]
DISTANCES: tuple[Distance, ...] = get_args(Distance)
EUCLIDEAN, SQUARED_EUCLIDEAN, MANHATTAN, COSINE, TANIMOTO = range(5)  # the `metric` of kernels: an index into DISTANCES
_SMALLEST_COST = 1e-9  # less than this is rounding


@inline
def norm_term(metric: int, value: float) -> float:
    """Return what one coordinate adds to a norm: its absolute value for MANHATTAN, and otherwise its square."""
    return abs(value) if metric == MANHATTAN else value * value


@inline
def shared_term(metric: int, point: float, centre: float) -> float:
    """Return what one coordinate adds to the dot product, or to its like for MANHATTAN. It is 0 where `point` is."""
    return (abs(point) + abs(centre) - abs(point - centre)) / 2 if metric == MANHATTAN else point * centre


@inline
def cost(metric: int, shared: float, point_norm: float, centre_norm: float) -> float:
    """Return what clustering minimises: the distance, or for EUCLIDEAN its square."""
    value = point_norm + centre_norm - 2 * shared
    if value <= _SMALLEST_COST:
        return 0.0
    if metric == COSINE:
        value = 1 - shared / math.sqrt(point_norm * centre_norm) if point_norm * centre_norm > 0 else 1.0
    elif metric == TANIMOTO:
        value /= value + shared
    return value if value > _SMALLEST_COST else 0.0


@inline
def distance(metric: int, cost: float) -> float:
    """Return the distance that a `cost` stands for."""
    return math.sqrt(cost) if metric == EUCLIDEAN else cost
