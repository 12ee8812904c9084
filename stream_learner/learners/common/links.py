"""The link functions of the supervised tasks, as in generalised linear models.

A model has one *output*, or one for each class of a multiclass task. It gives each a *margin*, which the inverse link
turns into a *response*: a probability, or a standardised value.
"""

import math

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.tasks.base import BINARY, MULTICLASS, REGRESSION

SUPERVISED_TASKS = frozenset({"binary", "multiclass", "regression"})
LARGEST_MARGIN = 30.0
_FARTHEST = 1e4  # deviations; a target that is not centred, or scaled as it was long ago, can lie far out


@inline
def apply_inverse_link(link: int, margins: Array, outputs: int) -> None:
    """Turn margins into responses in place, by the sigmoid, the softmax or the identity."""
    if link == BINARY:
        margins[0] = 1 / (1 + math.exp(-min(max(margins[0], -LARGEST_MARGIN), LARGEST_MARGIN)))
    elif link == MULTICLASS:
        highest, total = -np.inf, 0.0
        for output in range(outputs):
            highest = max(highest, margins[output])
        for output in range(outputs):
            margins[output] = np.exp(np.float32(max(margins[output] - highest, -LARGEST_MARGIN)))
            total += margins[output]
        for output in range(outputs):
            margins[output] /= total


@inline
def output_target(link: int, target: float, output: int) -> float:
    """Return what an output's response should be. The loss's gradient is the response less this."""
    if link != MULTICLASS:
        return target
    return 1.0 if output == target else 0.0


@inline
def standardised(target: float, mean: float, deviation: float) -> float:
    """Return a regression target in deviations from its mean, or 0 while it has no scale."""
    return min(max((target - mean) / deviation, -_FARTHEST), _FARTHEST) if deviation > 0 else 0.0


@inline
def write_answer(link: int, responses: Array, outputs: int, mean: float, deviation: float, out: Array) -> None:
    """Write an event's row of answers: each class's probability, or the value in the target's units."""
    if link == BINARY:
        out[0], out[1] = 1 - responses[0], responses[0]
    elif link == REGRESSION:
        out[0] = mean + deviation * responses[0]
    else:
        for output in range(outputs):
            out[output] = responses[output]
