"""Stacking: a linear model over a few margins, fitted by online Newton steps (Hazan, Agarwal and Kale, 2007).

Each event adds the second-order expansion of its loss to a running quadratic w'Hw / 2 - b'w.
One sweep of coordinate descent an event keeps the weights at its minimum, and above a floor.
The last input is the same for every event, so it cannot turn a ranking over, and has no floor.

A *stacker* is one array, and each of its rows is a wide SIMD vector: the inputs, padded with zeros.
"""

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.core.simd import LANES, TWO_SETS, WIDE, load_wide, store, total, zeros
from stream_learner.learners.common.links import apply_inverse_link, output_target
from stream_learner.tasks.base import BINARY, MULTICLASS

INPUTS = LANES + 1
_B, WEIGHTS, _PRIOR, _VARIANCE, _ROWS = range(INPUTS, INPUTS + 5)  # a stacker's rows, after those of H
_RIDGE = 3.0  # pulls the weights towards the prior
_VARIANCE_DECAY, _LEAST_VARIANCE = 0.999, 1e-6


def new_stackers(priors: list[list[float]]) -> Array:
    """Return an array with one stacker for each list of prior weights."""
    stackers = np.zeros((len(priors), _ROWS, WIDE))
    stackers[:, WEIGHTS, :INPUTS] = stackers[:, _PRIOR, :INPUTS] = priors
    stackers[:, _VARIANCE, 0] = 1
    return stackers


@inline
def predict(stacker: Array, link: int, inputs: Array, outputs: int, responses: Array) -> None:
    """Write the responses to one event's `inputs`, which are [outputs, WIDE]."""
    weights = load_wide(stacker, WEIGHTS)
    for output in range(np.uint64(outputs)):
        responses[output] = total(weights * load_wide(inputs, output))
    apply_inverse_link(link, responses, outputs)


@inline
def error_variance(stacker: Array) -> float:
    """Return the variance of a regression's recent errors."""
    return float(max(stacker[_VARIANCE, 0], _LEAST_VARIANCE))


@inline
def update(
    stacker: Array, link: int, inputs: Array, outputs: int, responses: Array, target: float, weight: float, decay: float
) -> None:
    """Add the loss of an event, whose `responses` came from `predict`, to the quadratic. `solve` moves the weights."""
    weights, centre = load_wide(stacker, WEIGHTS), zeros(np.float64, TWO_SETS)
    if link == MULTICLASS:  # the softmax's Hessian is the covariance of the inputs under its own probabilities
        for output in range(np.uint64(outputs)):
            centre = centre + load_wide(inputs, output) * responses[output]
    for output in range(np.uint64(outputs)):
        centred, response = load_wide(inputs, output) - centre, responses[output]
        error, curvature = response - output_target(link, target, output), response
        if link == BINARY:
            curvature = response * (1 - response)
        elif link != MULTICLASS:  # a Gaussian, whose variance is that of the recent errors
            variance = _VARIANCE_DECAY * error_variance(stacker) + (1 - _VARIANCE_DECAY) * error * error
            stacker[_VARIANCE, 0], curvature, error = variance, 1 / variance, error / variance
        pull, curved = weight * (curvature * total(weights * centred) - error), centred * (weight * curvature)
        store(stacker, _B, decay * load_wide(stacker, _B) + pull * centred)
        for row in range(INPUTS):
            store(stacker, row, decay * load_wide(stacker, row) + curved * centred[row])
        decay = 1.0  # once for the event, however many outputs it has


@inline
def solve(stacker: Array, floor: float) -> None:
    """Move the weights towards the quadratic's minimum, by one sweep of coordinate descent."""
    slopes = load_wide(stacker, _B) + _RIDGE * (load_wide(stacker, _PRIOR) - load_wide(stacker, WEIGHTS))
    for row in range(INPUTS):
        slopes = slopes - load_wide(stacker, row) * stacker[WEIGHTS, row]
    for row in range(INPUTS):
        step = slopes[row] * (1 / (stacker[row, row] + _RIDGE))
        step = step if row == INPUTS - 1 else max(step, floor - stacker[WEIGHTS, row])
        stacker[WEIGHTS, row] += step
        slopes = slopes - load_wide(stacker, row) * step


@inline
def fade(stacker: Array, kept: float) -> None:
    """Keep this share of the evidence."""
    for row in range(_B + 1):
        store(stacker, row, load_wide(stacker, row) * kept)


@inline
def copy(source: Array, stacker: Array) -> None:
    """Give a stacker another's weights and evidence. It keeps its own prior."""
    for row in range(_ROWS):
        if row != _PRIOR:
            store(stacker, row, load_wide(source, row))
