"""Distances, in a form that needs only a sparse point's own coordinates: a sum over those, and each side's norm."""

import math
from typing import Literal, TypeAlias, get_args

from stream_learner.core.jit import inline

Distance: TypeAlias = Literal["euclidean", "squared_euclidean", "manhattan", "cosine", "tanimoto"]
DISTANCES: tuple[Distance, ...] = get_args(Distance)
EUCLIDEAN, SQUARED_EUCLIDEAN, MANHATTAN, COSINE, TANIMOTO = range(5)
_SAME_PLACE = 1e-9  # less than this is rounding


@inline
def norm_term(metric: int, value: float) -> float:
    return abs(value) if metric == MANHATTAN else value * value


@inline
def shared_term(metric: int, point: float, centre: float) -> float:
    """Zero where the point's coordinate is."""
    return (abs(point) + abs(centre) - abs(point - centre)) / 2 if metric == MANHATTAN else point * centre


@inline
def cost(metric: int, shared: float, point_norm: float, centre_norm: float) -> float:
    """What clustering minimises: the distance, or for EUCLIDEAN its square."""
    value = point_norm + centre_norm - 2 * shared
    if value <= _SAME_PLACE:
        return 0.0
    if metric == COSINE:
        value = 1 - shared / math.sqrt(point_norm * centre_norm) if point_norm * centre_norm > 0 else 1.0
    elif metric == TANIMOTO:
        value /= value + shared
    return value if value > _SAME_PLACE else 0.0


@inline
def distance(metric: int, cost: float) -> float:
    return math.sqrt(cost) if metric == EUCLIDEAN else cost
