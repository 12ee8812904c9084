"""A leaf's model: its mean target, and a linear correction to the margin that it is given.

The correction takes AdaGrad steps, with one accumulator for each output. A leaf sees a small part of each number's
range, so steps are taken as if the numbers were centred and scaled within the leaf. The weights stay in the
common scale, so that children can inherit them.
"""

import math

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.core.simd import store, total
from stream_learner.learners.trees import storage as at
from stream_learner.learners.trees.vectors import WIDTH, add_to_weights, load, weigh

_MEAN_MEMORY, _SCALE_MEMORY = 10_000.0, 1000.0  # events
_INHERITED_EVENTS = 4  # what the parent's scale is worth
_LEAST_VARIANCE = 0.1
_FORGETTING = 0.001
_GAIN_STEP = 0.3
_ABOVE_DENORMAL = 1e-30


@inline
def correction(model: Array, shared: float, z: Array) -> float:
    return float(model[at.BIAS] + model[at.GAIN] * shared + weigh(model, z, (len(model) - at.SLOPES) // WIDTH))


@inline
def average(leaf: Array, models: Array, targets: Array, weight: float) -> None:
    leaf[at.MASS] += weight
    share = min(weight / leaf[at.MASS] * max(leaf[at.AGE] / _MEAN_MEMORY, 1.0), 1.0)
    for output in range(np.uint64(len(models))):
        models[output, at.MEAN] += share * (targets[output] - models[output, at.MEAN]) + _ABOVE_DENORMAL


@inline
def aim_step(age: float, spreads: Array, z: Array, direction: Array) -> tuple[float, float]:
    """Write the direction of the slopes' step. Returns the factor that normalises it, and the bias's step."""
    share, length, centre = 1 / min(age + _INHERITED_EVENTS, _SCALE_MEMORY), 1.0, 0.0
    for index in range(len(spreads) // (2 * WIDTH)):
        means, variances = load(spreads, 2 * index), load(spreads, 2 * index + 1)
        offsets = (load(z, index) - means + 8) - 8  # rounded, or those of a constant number would fade to denormals
        means, variances = (
            means + share * offsets,
            variances + share * (offsets * offsets - variances) + _ABOVE_DENORMAL,
        )
        pulls = offsets / (variances + _LEAST_VARIANCE)
        store(spreads, 2 * index, means)
        store(spreads, 2 * index + 1, variances)
        store(direction, index, pulls)
        length, centre = length + total(pulls * offsets), centre + total(pulls * means)
    factor = 1 / math.sqrt(length)
    return factor, 1 - factor * centre


@inline
def descend(
    model: Array, rate: float, pace: float, error: float, shared: float, direction: Array, aim: tuple[float, float]
) -> None:
    squares = model[at.ERRORS] = (1 - _FORGETTING * pace * pace) * model[at.ERRORS] + error * error
    step = rate * pace * error / math.sqrt(squares + 1)
    model[at.BIAS] += step * aim[1]
    model[at.GAIN] += step * _GAIN_STEP * shared / (1 + abs(shared))
    add_to_weights(model, direction, (len(model) - at.SLOPES) // WIDTH, step * aim[0])
