"""The last step: a blend of the trees' opinions, the latest errors and the base rate, for each horizon."""

from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.hashing import uniform
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.learners.common import changes
from stream_learner.learners.common import stacking as blend
from stream_learner.learners.common.links import aim
from stream_learner.learners.trees.inputs import Aims
from stream_learner.learners.trees.members import CORRECTION, MEANS, OPINIONS, SHARED
from stream_learner.learners.trees.storage import NEAR, NOW, VERSIONS, Pass, Plan
from stream_learner.tasks.base import BINARY, REGRESSION

_RECENT, _BASE_RATE = range(OPINIONS, blend.INPUTS)
# After the concept flips, old trees are reliably wrong, and a blend that made use of that would invert the new ones.
_LEAST_WEIGHT = 0.005
_SMOOTHING = 0.005  # of the leaves' class shares
_LARGEST_TERM = 50.0
_FADING = 0.75  # of the latest errors
_KEEP = (1 - 8e-4, 1 - 7e-4, 1.0)  # by horizon: of the fit's memory, at each event; `far` forgets at its reviews
_FIT_ALL_UNTIL, _FITTED_SHARE = 1000, 1 / 4  # for `next`
_RARE = 0.25  # a class with a lower share is boosted up to it
_JOLTING, _SETTLING = 4.0, 4000  # a boost, and events


class Calibration(NamedTuple):
    fits: Array  # for each horizon
    masses: Array  # likewise: the weight of each class that it was fitted on
    base_rates: Array  # likewise: their margins
    recent: Array  # each output's fading error
    boosts: Array  # of a binary task: how much more often each class is sampled
    pace: Array  # one number: the share of their usual steps that the linear models take
    changes: Array  # the detector of changes of concept

    @classmethod
    def of(cls, plan: Plan, classes: int) -> Self:
        trust = 1.0 if plan.is_boosted else 0.7 * plan.is_linear
        fits = np.array([blend.new_blend([trust, trust, 1 - trust, 0.0, 0.0])] * VERSIONS)
        masses, base_rates = np.zeros((2, VERSIONS, max(classes, 1)))
        return cls(fits, masses, base_rates, np.zeros(max(classes, 1)), np.ones(2), np.ones(1), changes.new_detector())


@inline
def sampled(state: Calibration, link: int, target: float, share: float, tick: int) -> float:
    """An event's weight in a sample of about this share, or 0. A rare class is taken more often, and weighs less."""
    chance = share * (state.boosts[int(target)] if link == BINARY else 1.0)
    return min(share, 1.0) / min(chance, 1.0) if uniform(1, tick) < chance else 0.0


@inline
def find_rare_class(state: Calibration, link: int, clock: int) -> None:
    """Once the models have settled, shorten their steps, or each event of that class would jolt all later scores."""
    masses = state.masses[NOW]
    for label in range(2 if link == BINARY else 0):
        state.boosts[label] = max(_RARE * (masses[0] + masses[1]) / (masses[label] + 1), 1.0)
    state.pace[0] = min(max(_JOLTING / max(state.boosts[0], state.boosts[1]), _SETTLING / clock), 1.0)


@inline
def unblended(plan: Plan, opinions: Array, event: int, output: int) -> float:
    """The trees' own margin or, if they have none, their mean target."""
    margin = opinions[SHARED, event, output] + opinions[CORRECTION, event, output]
    return float(margin if plan.is_linear or plan.is_boosted else opinions[MEANS, event, output])


@inline
def _limit_gain(weights: Array, plan: Plan) -> None:
    """A snapshot lags behind a trend. A gain would make up for that, and make the current model overshoot."""
    if plan.is_boosted:  # the stages together correct only this share of the shared margin's error
        reach = 1 - (1 - plan.share) ** float(plan.members)
        weights[SHARED], weights[CORRECTION] = min(weights[SHARED], 1.0), min(weights[CORRECTION], 1 / reach)
    else:
        weights[MEANS] = min(weights[MEANS], 1.0)
        for term in range(SHARED, CORRECTION + 1):
            weights[term] = min(weights[term], max(1 - weights[MEANS], _LEAST_WEIGHT))


@inline
def _log(value: float) -> float:
    return float(np.log(np.float32(value)))


@inline
def _gather(
    state: Calibration, plan: Plan, horizon: int, opinions: Array, event: int, outputs: int, terms: Array
) -> None:
    for output in range(np.uint64(outputs)):
        mean = opinions[MEANS, event, output]
        for term in range(SHARED, CORRECTION + 1):
            terms[output, term] = min(max(opinions[term, event, output], -_LARGEST_TERM), _LARGEST_TERM)
        if plan.is_boosted:
            mean = 0.0
        elif plan.link != REGRESSION:
            mean = _log((mean + _SMOOTHING) / (1 - mean + _SMOOTHING if plan.link == BINARY else 1.0))
        terms[output, MEANS], terms[output, _BASE_RATE] = mean, state.base_rates[horizon, output]
        terms[output, _RECENT] = state.recent[output] if horizon == NOW else 0.0


@inline
def _count(state: Calibration, link: int, horizon: int, label: int, weight: float) -> None:
    masses = state.masses[horizon]
    masses[label] += weight
    if link == BINARY:
        state.base_rates[horizon, 0] = _log((masses[1] + 1) / (masses[0] + 1))
    else:
        state.base_rates[horizon, label] = _log(masses[label] + 1)


@kernel
def run(
    state: Calibration, plan: Plan, horizon: int, opinions: Array, aims: Aims, over: Pass, terms: Array, out: Array
) -> None:
    """Write each event's responses to `out`, and learn its target if it has one."""
    link, fit, keep = plan.link, state.fits[horizon], _KEEP[horizon]
    if horizon == NEAR:  # its memory must hold enough of a rare class, or each version would serve another mean
        keep = 1 - (1 - keep) * state.pace[0]
    for event in range(over.first, over.end):
        outputs, target, weight, responses = aims.known[event], aims.targets[event], aims.weights[event], out[event]
        _gather(state, plan, horizon, opinions, event, outputs, terms)
        blend.answer(fit, link, terms, outputs, responses)
        if np.isnan(target):
            continue
        if horizon == NOW:
            for output in range(outputs):
                state.recent[output] = _FADING * state.recent[output] + aim(link, target, output) - responses[output]
            share = max(_FIT_ALL_UNTIL / aims.ticks[event], _FITTED_SHARE)
            weight *= sampled(state, link, target, share, aims.ticks[event])
        if weight > 0 and link != REGRESSION:
            _count(state, link, horizon, int(target), weight)
        if weight > 0 and aims.outputs[event] == outputs:
            blend.add(fit, link, terms, outputs, responses, target, weight, keep)
            blend.sweep(fit, _LEAST_WEIGHT)
            if link == REGRESSION and horizon != NOW:
                _limit_gain(fit[blend.WEIGHTS], plan)
