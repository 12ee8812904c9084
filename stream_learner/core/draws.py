"""Arrays of random numbers that depend on the seed alone, and not on NumPy's version."""

import math

import numpy as np

from stream_learner.core.hashing import uniform
from stream_learner.core.jit import Array, kernel


@kernel
def _draw(seed: int, out: Array) -> None:
    for index in range(len(out)):
        out[index] = uniform(seed, index)


def uniforms(seed: int, *shape: int) -> Array:
    out = np.empty(math.prod(shape))
    _draw(seed, out)
    return out.reshape(shape)


def normals(seed: int, *shape: int) -> Array:
    """By the Box-Muller transform."""
    pairs = uniforms(seed, *shape, 2)
    return np.sqrt(-2 * np.log1p(-pairs[..., 0])) * np.cos(2 * np.pi * pairs[..., 1])
