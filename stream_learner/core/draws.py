"""Random numbers that depend on the seed alone, and not on NumPy's version."""

import math

import numpy as np

from stream_learner.core.hashing import uniform
from stream_learner.core.jit import Array, kernel

_LARGEST_COUNT = 1000  # rounding could keep the probabilities from ever adding up to a share


@kernel
def _draw(seed: int, out: Array) -> None:
    for index in range(len(out)):
        out[index] = uniform(seed, index)


def uniforms(seed: int, *shape: int) -> Array:
    """Return an array of uniform numbers in [0, 1)."""
    out = np.empty(math.prod(shape))
    _draw(seed, out)
    return out.reshape(shape)


def normals(seed: int, *shape: int) -> Array:
    """Return an array of standard normal numbers, by the Box-Muller transform."""
    pairs = uniforms(seed, *shape, 2)
    return np.sqrt(-2 * np.log1p(-pairs[..., 0])) * np.cos(2 * np.pi * pairs[..., 1])


@kernel
def poisson_quantile(mean: float, share: float) -> int:
    """Return the count at which the Poisson distribution function passes `share`. A uniform `share` gives a draw.

    >>> [poisson_quantile(1.0, share) for share in (0.3, 0.5, 0.9)]
    [0, 1, 2]
    """
    count, probability = 0, math.exp(-mean)
    while share >= probability and count < _LARGEST_COUNT:
        count += 1
        share, probability = share - probability, probability * mean / count
    return count
