"""A leaf's model: its mean target, and a linear correction to the margin that it is given.

The correction takes AdaGrad steps, with one accumulator for each output. A leaf sees a small part of each number's
range, so steps are taken as if the numbers were centred and scaled within the leaf. The weights stay in the
common scale, so that children can inherit them.
"""

import math

import numpy as np

from stream_learner.jit import Array, inline
from stream_learner.learners.trees import storage as at
from stream_learner.learners.trees.shared import NEGLIGIBLE_ERROR
from stream_learner.learners.trees.storage import Plan

_MEAN_MEMORY, _SCALE_MEMORY = 10_000.0, 1000.0  # events
_INHERITED_EVENTS = 4  # what the parent's scale is worth
_LEAST_VARIANCE = 0.1
_DECAY = 0.999
_GAIN_STEP = 0.3
_ABOVE_DENORMAL = 1e-30


@inline
def correction(model: Array, shared: float, z: Array) -> float:
    total = model[at.BIAS] + model[at.GAIN] * np.float32(shared)
    for field in range(np.uint64(len(model) - at.SLOPES)):
        total += model[np.uint64(at.SLOPES) + field] * z[field]
    return float(total)


@inline
def average(leaf: Array, models: Array, targets: Array, weight: float) -> None:
    leaf[at.MASS] += weight
    share = min(weight / leaf[at.MASS] * max(leaf[at.AGE] / _MEAN_MEMORY, 1.0), 1.0)
    for output in range(np.uint64(len(models))):
        models[output, at.MEAN] += share * (targets[output] - models[output, at.MEAN]) + _ABOVE_DENORMAL


@inline
def _aim_step(leaf: Array, z: Array, direction: Array) -> float:
    """Write the direction of the slopes' step, and return the bias's."""
    count, means = np.uint64(len(direction)), np.uint64(at.SCALES)
    share, length, centre = 1 / min(leaf[at.AGE] + _INHERITED_EVENTS, _SCALE_MEMORY), 1.0, 0.0
    for field in range(count):
        mean, variance = leaf[means + field], leaf[means + count + field]
        offset = z[field] - mean
        mean += share * offset + _ABOVE_DENORMAL
        variance += share * (offset * offset - variance) + _ABOVE_DENORMAL
        leaf[means + field], leaf[means + count + field] = mean, variance
        direction[field] = pull = offset / (variance + _LEAST_VARIANCE)
        length += pull * offset
        centre += pull * mean
    scale = 1 / math.sqrt(length)
    for field in range(count):
        direction[field] = np.float32(scale) * direction[field] if abs(direction[field]) > 1e-12 else 0
    return 1 - scale * centre


@inline
def descend(
    leaf: Array,
    models: Array,
    plan: Plan,
    z: Array,
    shared: Array,
    errors: Array,
    weight: float,
    direction: Array,
) -> None:
    along_bias, is_aimed = 0.0, False
    for output in range(np.uint64(len(models))):
        if abs(errors[output]) < NEGLIGIBLE_ERROR:
            continue
        if not is_aimed:
            along_bias, is_aimed = _aim_step(leaf, z, direction), True
        model, error = models[output], weight * errors[output]
        squares = model[at.ERRORS] = _DECAY * model[at.ERRORS] + error * error
        step = np.float32(plan.step * error / math.sqrt(squares + 1))
        model[at.BIAS] += step * along_bias
        model[at.GAIN] += step * _GAIN_STEP * shared[output] / (1 + abs(shared[output]))
        for field in range(np.uint64(len(direction))):
            model[np.uint64(at.SLOPES) + field] += step * direction[field]
