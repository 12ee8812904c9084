"""A linear model over a few margins, fitted by online Newton steps (Hazan, Agarwal and Kale, 2007).

Each event adds the second-order expansion of its loss to a running quadratic w'Hw / 2 - b'w.
One sweep of coordinate descent an event keeps the weights at its minimum, and above a floor.
The last input is the same for every event, so it cannot turn a ranking over, and has no floor.
"""

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.core.simd import LANES, Vector, load_many, store, total
from stream_learner.learners.common.links import aim, respond
from stream_learner.tasks.base import BINARY, MULTICLASS

INPUTS, WIDTH = LANES + 1, 2 * LANES  # a row is padded with zeros to fill a vector
_TARGET, WEIGHTS, _PRIOR, _NOISE = range(INPUTS, INPUTS + 4)  # the rows of a blend's array, after those of H
_RIDGE = 3.0
_NOISE_MEMORY, _LEAST_NOISE = 0.999, 1e-6


def new_blend(prior: list[float]) -> Array:
    blend = np.zeros((INPUTS + 4, WIDTH))
    blend[[WEIGHTS, _PRIOR], :INPUTS] = prior
    blend[_NOISE, 0] = 1
    return blend


@inline
def _row(array: Array, index: int) -> Vector:
    return load_many(array, index, (0, 0))


@inline
def answer(blend: Array, link: int, margins: Array, outputs: int, responses: Array) -> None:
    """`margins` is [outputs, WIDTH]."""
    weights = _row(blend, WEIGHTS)
    for output in range(np.uint64(outputs)):
        responses[output] = total(weights * _row(margins, output))
    respond(link, responses, outputs)


@inline
def add(
    blend: Array, link: int, margins: Array, outputs: int, responses: Array, target: float, weight: float, keep: float
) -> None:
    """Add one event, whose `responses` came from `answer`."""
    weights, centre = _row(blend, WEIGHTS), _row(blend, WEIGHTS) * 0
    # The softmax's Hessian is the covariance of the margins under its own probabilities.
    for output in range(np.uint64(outputs if link == MULTICLASS else 0)):
        centre = centre + _row(margins, output) * responses[output]
    for output in range(np.uint64(outputs)):
        inputs, response = _row(margins, output) - centre, responses[output]
        error, curvature = response - aim(link, target, output), response
        if link == BINARY:
            curvature = response * (1 - response)
        elif link != MULTICLASS:  # a Gaussian, whose variance is that of the recent errors
            variance = blend[_NOISE, 0] = _NOISE_MEMORY * noise(blend) + (1 - _NOISE_MEMORY) * error * error
            curvature, error = 1 / variance, error / variance
        pull, curved = weight * (curvature * total(weights * inputs) - error), inputs * (weight * curvature)
        store(blend, _TARGET, keep * _row(blend, _TARGET) + pull * inputs)
        for row in range(INPUTS):
            store(blend, row, keep * _row(blend, row) + curved * inputs[row])
        keep = 1.0


@inline
def fade(blend: Array, kept: float) -> None:
    """Keep this share of the evidence."""
    for row in range(_TARGET + 1):
        store(blend, row, _row(blend, row) * kept)


@inline
def copy(source: Array, blend: Array) -> None:
    """Take over another blend's weights and evidence."""
    for row in range(len(blend)):
        if row != _PRIOR:
            store(blend, row, _row(source, row))


@inline
def noise(blend: Array) -> float:
    """The variance of a regression's recent errors."""
    return float(max(blend[_NOISE, 0], _LEAST_NOISE))


@inline
def sweep(blend: Array, floor: float) -> None:
    slopes = _row(blend, _TARGET) + _RIDGE * (_row(blend, _PRIOR) - _row(blend, WEIGHTS))
    for row in range(INPUTS):
        slopes = slopes - _row(blend, row) * blend[WEIGHTS, row]
    for row in range(INPUTS):
        step = slopes[row] * (1 / (blend[row, row] + _RIDGE))
        step = step if row == INPUTS - 1 else max(step, floor - blend[WEIGHTS, row])
        blend[WEIGHTS, row] += step
        slopes = slopes - _row(blend, row) * step
