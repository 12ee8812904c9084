"""AdaGrad (Duchi, Hazan and Singer, 2011), with a long memory instead of an endless one. For a gradient g:

    G = decay G + g^2        step = rate g / sqrt(G + damping)

`accumulate` and `step` take numbers or SIMD vectors.
"""

import math

from stream_learner.core.jit import Array, inline
from stream_learner.core.simd import Vector

_ABOVE_DENORMAL = 1e-20  # a sum that decayed to denormal numbers would be slow to compute with
_LARGEST = 1e30


@inline
def accumulate(squares: Vector, decay: Vector, square: Vector) -> Vector:
    """Return G after one more squared gradient."""
    return decay * squares + (square + _ABOVE_DENORMAL)


@inline
def accumulate_capped(row: Array, decay: float, square: float) -> float:
    """Update the G in a row's last column, and return it. What is stored is capped, so no outlier stalls the row."""
    squares: float = accumulate(row[-1], decay, square)
    row[-1] = min(squares, 4 * row[-1] + 10.0, _LARGEST)
    return squares


@inline
def step(rate: Vector, gradient: Vector, squares: Vector, damping: float) -> Vector:
    """Return the step along a gradient whose square is already in `squares`."""
    return rate * gradient / math.sqrt(squares + damping)
