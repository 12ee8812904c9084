"""AdaGrad's step sizes (Duchi, Hazan and Singer, 2011), with a long memory instead of an endless one."""

import math

from stream_learner.core.jit import Array, inline

_LARGEST = 1e30


@inline
def pace(squares: float, damping: float) -> float:
    return 1 / math.sqrt(squares + damping)


@inline
def add_square(row: Array, square: float, keep: float) -> float:
    """Add a gradient's square to the sum in the row's last column, and return the sum.

    What is stored grows by steps, so that one huge gradient cannot stall the row.
    """
    squares = keep * row[-1] + square
    row[-1] = min(squares, 4 * row[-1] + 10.0, _LARGEST)
    return squares
