"""The last step: a weighted sum of the trees' opinions, the latest errors and the base rate.

The weights minimise a running quadratic expansion of the loss (Hazan, Agarwal and Kale, 2007), by one sweep
of coordinate descent an event.
"""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.jit import Array, inline, kernel
from stream_learner.learners.links import BINARY, MULTICLASS, REGRESSION, aim, respond
from stream_learner.learners.trees.inputs import Aims
from stream_learner.learners.trees.members import CORRECTION, MEANS, OPINIONS, SHARED
from stream_learner.learners.trees.storage import Plan

_RECENT, _BASE_RATE, TERMS = range(OPINIONS, OPINIONS + 3)
_PULL, _WEIGHTS, _START, _NOISE = range(TERMS, TERMS + 4)  # the rows of `fit`, after those of the Hessian
_RIDGE = 3.0
_SMOOTHING = 0.005  # of the leaves' class shares
_LARGEST_TERM = 50.0
_FADING = 0.75  # of the latest errors


class Calibration(NamedTuple):
    fit: Array
    masses: Array  # of each class
    recent: Array  # each output's fading error; only `next` has any

    @classmethod
    def of(cls, plan: Plan, classes: int) -> Self:
        fit, trust = np.zeros((TERMS + 4, TERMS)), 1.0 if plan.is_boosted else 0.7 * plan.is_linear
        fit[[_WEIGHTS, _START], :OPINIONS], fit[_NOISE, 0] = (trust, trust, 1 - trust), 1.0
        return cls(fit, np.zeros(max(classes, 1)), np.zeros(max(classes, 1)))


@inline
def _log(value: float) -> float:
    return float(np.log(np.float32(value)))


@inline
def _gather(state: Calibration, plan: Plan, opinions: Array, event: int, outputs: int, terms: Array) -> None:
    for output in range(outputs):
        own, mean, base_rate = terms[output], opinions[MEANS, event, output], 0.0
        for term in range(SHARED, CORRECTION + 1):
            own[term] = min(max(opinions[term, event, output], -_LARGEST_TERM), _LARGEST_TERM)
        if plan.link == BINARY:
            mean = _log((mean + _SMOOTHING) / (1 - mean + _SMOOTHING))
            base_rate = _log((state.masses[1] + 1) / (state.masses[0] + 1))
        elif plan.link == MULTICLASS:
            mean, base_rate = _log(mean + _SMOOTHING), _log(state.masses[output] + 1)
        own[MEANS], own[_RECENT], own[_BASE_RATE] = 0.0 if plan.is_boosted else mean, state.recent[output], base_rate


@inline
def _weigh(fit: Array, terms: Array) -> float:
    total = 0.0
    for term in range(TERMS):
        total += fit[_WEIGHTS, term] * terms[term]
    return total


@inline
def _expand(
    fit: Array, link: int, terms: Array, responses: Array, outputs: int, target: float, weight: float, keep: float
) -> None:
    for term in range(TERMS if link == MULTICLASS else 0):  # the softmax's Hessian is the terms' covariance
        mean = 0.0
        for output in range(outputs):
            mean += responses[output] * terms[output, term]
        for output in range(outputs):
            terms[output, term] -= mean
    for output in range(outputs):
        own, curvature = terms[output], responses[output]
        error = aim(link, target, output) - responses[output]
        if link == BINARY:
            curvature *= 1 - curvature
        elif link == REGRESSION:  # a Gaussian, whose variance is that of the recent errors
            noise = fit[_NOISE, 0] = max(0.998 * fit[_NOISE, 0] + 0.002 * error * error, 1e-6)
            curvature, error = 1 / noise, error / noise
        elif abs(error) < 1e-4 and output != target:
            continue
        pull = weight * (curvature * _weigh(fit, own) + error)
        for row in range(TERMS):
            fit[_PULL, row] = keep * fit[_PULL, row] + pull * own[row]
            for column in range(TERMS):
                fit[row, column] = keep * fit[row, column] + weight * curvature * own[row] * own[column]
        keep = 1.0


@inline
def _sweep(fit: Array) -> None:
    """Weights stay positive. After the concept flips, old trees are reliably wrong, and weights that made use of
    that would invert the new ones."""
    for term in range(TERMS):
        slope = fit[_PULL, term] + _RIDGE * (fit[_START, term] - fit[_WEIGHTS, term]) - _weigh(fit, fit[term])
        moved = fit[_WEIGHTS, term] + slope / (fit[term, term] + _RIDGE)
        fit[_WEIGHTS, term] = moved if term >= _RECENT else max(moved, 0.01 * fit[_START, term])


@kernel
def run(
    state: Calibration, plan: Plan, opinions: Array, aims: Aims, keep: float, is_fresh: bool, terms: Array, out: Array
) -> None:
    """Write each event's responses to `out`, and learn its target if it has one. `keep` is for forgetting."""
    link = plan.link
    for event in range(len(out)):
        outputs, target, responses = aims.known[event], aims.targets[event], out[event]
        _gather(state, plan, opinions, event, outputs, terms)
        for output in range(outputs):
            responses[output] = _weigh(state.fit, terms[output])
        respond(link, responses, outputs)
        if not np.isfinite(target):
            continue
        state.masses[0 if link == REGRESSION else int(target)] += aims.weights[event]
        if aims.outputs[event] == outputs:
            for output in range(outputs if is_fresh else 0):
                state.recent[output] = _FADING * state.recent[output] + aim(link, target, output) - responses[output]
            _expand(state.fit, link, terms, responses, outputs, target, aims.weights[event], keep)
            _sweep(state.fit)
