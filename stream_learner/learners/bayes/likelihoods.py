"""The likelihood of one event under each class, to which each of its fields contributes a factor."""

import math
from typing import NamedTuple

from stream_learner.core.jit import Array, inline


class Likelihoods(NamedTuple):
    """Each class's likelihood as `exp(log) * factor`, which spares a logarithm for most features."""

    logs: Array
    factors: Array


@inline
def multiply(likelihoods: Likelihoods, label: int, factor: float) -> None:
    """Multiply one class's likelihood. A product that nears the range of floats moves into the logarithm."""
    likelihoods.factors[label] *= factor
    if not 1e-100 < likelihoods.factors[label] < 1e100:
        likelihoods.logs[label] += math.log(likelihoods.factors[label])
        likelihoods.factors[label] = 1.0


@inline
def normalise(likelihoods: Likelihoods, out: Array) -> None:
    """Write the likelihoods as probabilities that add up to 1."""
    logs, highest, total = likelihoods.logs, -math.inf, 0.0
    for label in range(len(logs)):
        logs[label] += math.log(likelihoods.factors[label])
        highest = max(highest, logs[label])
    for label in range(len(logs)):
        out[label] = math.exp(logs[label] - highest)
        total += out[label]
    for label in range(len(logs)):
        out[label] /= total
