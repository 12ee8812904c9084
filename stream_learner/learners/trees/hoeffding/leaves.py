"""A leaf's model: its mean target, and a linear correction to the margin that it is given.

The correction takes AdaGrad steps, with one accumulator for each output. A leaf sees a small part of each number's
range, so steps are taken as if the numbers were centred and scaled within the leaf. The weights stay in the
common scale, so that children can inherit them.
"""

import math

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.core.simd import WIDE, load_wide, padded_add_scaled, padded_dot, store, total
from stream_learner.learners.common import adagrad
from stream_learner.learners.trees.hoeffding.columns import AGE, BIAS, GAIN, MEAN, MEAN_WEIGHT, SLOPES, SQUARED_ERRORS
from stream_learner.learners.trees.hoeffding.inputs import TreeExample
from stream_learner.learners.trees.hoeffding.storage import Leaf

NEGLIGIBLE_ERROR = 1e-3  # an output this close to its target is not updated
_MEAN_MEMORY, _SCALE_MEMORY = 10_000.0, 1000.0  # events
_INHERITED_EVENTS = 4  # what the parent's scale is worth
_LEAST_VARIANCE = 0.1
_FORGETTING = 0.001
_GAIN_STEP = 0.3
_ABOVE_DENORMAL = 1e-30  # values that faded to denormal numbers would be slow to compute with


@inline
def correction(model: Array, shared: float, z: Array) -> float:
    """Return what a leaf adds to one output's shared margin."""
    return float(model[BIAS] + model[GAIN] * shared + padded_dot(model, 1, z, (len(model) - SLOPES) // WIDE))


@inline
def update_means(leaf: Leaf, targets: Array, weight: float) -> None:
    leaf.counts[MEAN_WEIGHT] += weight
    share = min(weight / leaf.counts[MEAN_WEIGHT] * max(leaf.counts[AGE] / _MEAN_MEMORY, 1.0), 1.0)
    for output in range(np.uint64(len(leaf.models))):
        leaf.models[output, MEAN] += share * (targets[output] - leaf.models[output, MEAN]) + _ABOVE_DENORMAL


@inline
def _precondition(age: float, spreads: Array, z: Array, direction: Array) -> tuple[float, float]:
    """Update the numbers' means and variances, and write the slopes' direction. Return its factor, and the bias's."""
    share, length, centre = 1 / min(age + _INHERITED_EVENTS, _SCALE_MEMORY), 1.0, 0.0
    for index in range(len(spreads) // (2 * WIDE)):
        means, variances = load_wide(spreads, 2 * index), load_wide(spreads, 2 * index + 1)
        offsets = (load_wide(z, index) - means + 8) - 8  # rounded, or a constant number's would fade to denormals
        means = means + share * offsets
        variances = variances + share * (offsets * offsets - variances) + _ABOVE_DENORMAL
        scaled = offsets / (variances + _LEAST_VARIANCE)
        store(spreads, 2 * index, means)
        store(spreads, 2 * index + 1, variances)
        store(direction, index, scaled)
        length, centre = length + total(scaled * offsets), centre + total(scaled * means)
    factor = 1 / math.sqrt(length)
    return factor, 1 - factor * centre


@inline
def update_correction(leaf: Leaf, rate: float, example: TreeExample, errors: Array, direction: Array) -> None:
    """Take a step for each output that has an error. `direction` is a workspace."""
    z = example.inputs.z[example.event]
    slopes_factor, bias_factor = _precondition(leaf.counts[AGE], leaf.spreads, z, direction)
    decay = 1 - _FORGETTING * example.step_scale * example.step_scale
    for output in range(np.uint64(len(leaf.models))):
        if abs(errors[output]) >= NEGLIGIBLE_ERROR:
            model, shared, error = leaf.models[output], example.shared[output], example.weight * errors[output]
            squares = model[SQUARED_ERRORS] = decay * model[SQUARED_ERRORS] + error * error
            step = adagrad.step(rate * example.step_scale, error, squares, 1.0)
            model[BIAS] += step * bias_factor
            model[GAIN] += step * _GAIN_STEP * shared / (1 + abs(shared))
            padded_add_scaled(model, 1, step * slopes_factor, direction, (len(model) - SLOPES) // WIDE)
