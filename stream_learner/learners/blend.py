"""A linear model over a few margins, fitted by online Newton steps (Hazan, Agarwal and Kale, 2007).

Each event adds the second-order expansion of its loss to a running quadratic w'Hw / 2 - b'w.
One sweep of coordinate descent an event keeps the weights at its minimum, and above a floor.
The last input is the same for every event, so it cannot turn a ranking over, and has no floor.
"""

import numpy as np

from stream_learner.jit import Array, inline
from stream_learner.learners.links import BINARY, MULTICLASS, aim, respond

INPUTS = 5
_TARGET, WEIGHTS, _PRIOR, _NOISE = range(INPUTS, INPUTS + 4)  # the rows of a blend's array, after those of H
_RIDGE = 3.0
_NEGLIGIBLE_CHANCE = 1e-4
_NOISE_MEMORY, _LEAST_NOISE = 0.999, 1e-6


def new_blend(prior: list[float]) -> Array:
    blend = np.zeros((INPUTS + 4, INPUTS))
    blend[WEIGHTS] = blend[_PRIOR] = prior
    blend[_NOISE, 0] = 1
    return blend


@inline
def _blended(blend: Array, margins: Array) -> float:
    total = 0.0
    for index in range(INPUTS):
        total += blend[WEIGHTS, index] * margins[index]
    return total


@inline
def answer(blend: Array, link: int, margins: Array, outputs: int, responses: Array) -> None:
    """`margins` is [outputs, INPUTS]."""
    for output in range(outputs):
        responses[output] = _blended(blend, margins[output])
    respond(link, responses, outputs)


@inline
def _add(blend: Array, margins: Array, curvature: float, error: float, keep: float) -> None:
    pull = curvature * _blended(blend, margins) - error
    for row in range(INPUTS):
        blend[_TARGET, row] = keep * blend[_TARGET, row] + pull * margins[row]
        for column in range(INPUTS):
            blend[row, column] = keep * blend[row, column] + curvature * margins[row] * margins[column]


@inline
def _centre(margins: Array, outputs: int, chances: Array) -> None:
    """The softmax's Hessian is the covariance of the margins under its own probabilities."""
    for index in range(INPUTS):
        mean = 0.0
        for output in range(outputs):
            mean += chances[output] * margins[output, index]
        for output in range(outputs):
            margins[output, index] -= mean


@inline
def fit(
    blend: Array,
    link: int,
    margins: Array,
    outputs: int,
    responses: Array,
    target: float,
    weight: float,
    keep: float,
    floor: float,
) -> None:
    """Learn one event, whose `responses` came from `answer`. Overwrites `margins`."""
    if link == MULTICLASS:
        _centre(margins, outputs, responses)
    for output in range(outputs):
        response = responses[output]
        error = response - aim(link, target, output)
        if link == BINARY:
            curvature = response * (1 - response)
        elif link == MULTICLASS:
            curvature = response
            if abs(error) < _NEGLIGIBLE_CHANCE and output != target:
                continue
        else:  # a Gaussian, whose variance is that of the recent errors
            noise = max(blend[_NOISE, 0], _LEAST_NOISE)
            noise = blend[_NOISE, 0] = _NOISE_MEMORY * noise + (1 - _NOISE_MEMORY) * error * error
            curvature, error = 1 / noise, error / noise
        _add(blend, margins[output], weight * curvature, weight * error, keep)
        keep = 1.0
    for row in range(INPUTS):
        slope = blend[_TARGET, row] + _RIDGE * (blend[_PRIOR, row] - blend[WEIGHTS, row]) - _blended(blend, blend[row])
        moved = blend[WEIGHTS, row] + slope * (1 / (blend[row, row] + _RIDGE))
        blend[WEIGHTS, row] = moved if row == INPUTS - 1 else max(moved, floor)
