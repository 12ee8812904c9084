"""From a linear model's margins to its answers, for each task."""

import math

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.tasks.base import BINARY, MULTICLASS, REGRESSION

SUPERVISED_TASKS = frozenset({"binary", "multiclass", "regression"})
LARGEST_MARGIN = 30.0
_FARTHEST = 1e4  # deviations; a target that is not centred, or scaled as it was long ago, can lie far out


@inline
def respond(link: int, margins: Array, outputs: int) -> None:
    """In place: the sigmoid, the softmax, or nothing."""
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
def aim(link: int, target: float, output: int) -> float:
    """What an output's response should be. The loss's gradient is the response less this."""
    if link != MULTICLASS:
        return target
    return 1.0 if output == target else 0.0


@inline
def standardised(target: float, mean: float, deviation: float) -> float:
    return min(max((target - mean) / deviation, -_FARTHEST), _FARTHEST) if deviation > 0 else 0.0


@inline
def write_answer(link: int, responses: Array, outputs: int, mean: float, deviation: float, out: Array) -> None:
    if link == BINARY:
        out[0], out[1] = 1 - responses[0], responses[0]
    elif link == REGRESSION:
        out[0] = mean + deviation * responses[0]
    else:
        for output in range(outputs):
            out[output] = responses[output]
