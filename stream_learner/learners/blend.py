"""A logistic regression over a few margins, fitted by online Newton steps (Hazan, Agarwal and Kale, 2007).

Each event adds the second-order expansion of its loss to a running quadratic w'Hw / 2 - b'w.
One sweep of coordinate descent an event keeps the weights at its minimum, and above a floor.
The last input is the same for every event, so it cannot turn a ranking over, and has no floor.
"""

import math

import numpy as np

from stream_learner.jit import Array, inline

INPUTS = 5
_TARGET, WEIGHTS, _PRIOR = range(INPUTS, INPUTS + 3)  # the rows of a blend's array, after those of H
_RIDGE = 3.0
_LARGEST_MARGIN = 30.0


def new_blend(prior: list[float]) -> Array:
    blend = np.zeros((INPUTS + 3, INPUTS))
    blend[WEIGHTS] = blend[_PRIOR] = prior
    return blend


@inline
def sigmoid(margin: float) -> float:
    return 1 / (1 + math.exp(-min(max(margin, -_LARGEST_MARGIN), _LARGEST_MARGIN)))


@inline
def blended(blend: Array, margins: Array) -> float:
    total = 0.0
    for index in range(INPUTS):
        total += blend[WEIGHTS, index] * margins[index]
    return total


@inline
def fit(blend: Array, margins: Array, label: float, weight: float, forgetting: float, floor: float) -> float:
    """Learn one event, and return the probability that it had before."""
    margin = blended(blend, margins)
    chance = sigmoid(margin)
    curvature = weight * chance * (1 - chance)
    pull = curvature * margin - weight * (chance - label)
    for row in range(INPUTS):
        blend[_TARGET, row] = (1 - forgetting) * blend[_TARGET, row] + pull * margins[row]
        slope = blend[_TARGET, row] + _RIDGE * (blend[_PRIOR, row] - blend[WEIGHTS, row])
        for column in range(INPUTS):
            blend[row, column] = (1 - forgetting) * blend[row, column] + curvature * margins[row] * margins[column]
            slope -= blend[row, column] * blend[WEIGHTS, column]
        moved = blend[WEIGHTS, row] + slope * (1 / (blend[row, row] + _RIDGE))
        blend[WEIGHTS, row] = moved if row == INPUTS - 1 else max(moved, floor)
    return chance
