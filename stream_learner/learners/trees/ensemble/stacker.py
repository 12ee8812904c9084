"""The last step of an answer: stacking of the margins, the latest errors and the base rate, for each horizon."""

from typing import NamedTuple

import numpy as np

from stream_learner.core.hashing import uniform
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.learners.common import stacking
from stream_learner.learners.common.horizons import LEAST_WEIGHT, NEAR, NEXT
from stream_learner.learners.common.links import output_target
from stream_learner.learners.trees.ensemble.workspace import CORRECTION, MEANS, SHARED, EventRange, TreeWorkspace
from stream_learner.learners.trees.hoeffding.storage import TreeParameters
from stream_learner.tasks.base import BINARY, REGRESSION

_RECENT_ERROR, _BASE_RATE = range(MEANS + 1, stacking.INPUTS)  # the inputs after the planes of `margins`
_SMOOTHING = 0.005  # of the leaves' class shares
_LARGEST_MARGIN = 50.0
_ERROR_DECAY = 0.75
_DECAYS = (1 - 8e-4, 1 - 7e-4, 1.0)  # by horizon: of a stacker's evidence, at each event; `far` fades at its reviews
_FIT_ALL_UNTIL, _FITTED_SHARE = 1000, 1 / 4  # for `next`
_RARE = 0.25  # a class with a lower share is oversampled up to it
_FULL_STEP_OVERSAMPLING, _FULL_STEP_EVENTS = 4.0, 4000  # steps shorten once both are exceeded


class TreeStackers(NamedTuple):
    """The stackers of a model of trees, and what they know of the classes. The first three are by horizon."""

    fits: Array  # as `stacking` keeps them
    class_weights: Array  # of the events that each was fitted on
    base_rates: Array  # the margins that those weights give
    recent_errors: Array  # a fading sum for each output
    oversampling: Array  # of a binary task: how much more often each class is sampled
    step_scale: Array  # one number: the share of their usual steps that the linear models take


@inline
def sample_weight(stackers: TreeStackers, link: int, target: float, share: float, tick: int) -> float:
    """Return an event's weight in a sample of about this share, or 0. A rare class is taken more, and weighs less."""
    chance = share * (stackers.oversampling[int(target)] if link == BINARY else 1.0)
    return min(share, 1.0) / min(chance, 1.0) if uniform(1, tick) < chance else 0.0


@inline
def adapt_to_rare_class(stackers: TreeStackers, link: int, tick: int) -> None:
    """Oversample a rare class. Once the models have settled, shorten their steps, or its events would jolt them."""
    weights, factors = stackers.class_weights[NEXT], stackers.oversampling
    if link == BINARY:
        for label in range(2):
            factors[label] = max(_RARE * (weights[0] + weights[1]) / (weights[label] + 1), 1.0)
    step_scale = max(_FULL_STEP_OVERSAMPLING / max(factors[0], factors[1]), _FULL_STEP_EVENTS / tick)
    stackers.step_scale[0] = min(step_scale, 1.0)


@inline
def _limit_gain(weights: Array, params: TreeParameters) -> None:
    """Cap the weights. A snapshot lags behind a trend, and a gain that made up for that would overshoot later."""
    if params.is_boosted:  # the stages together correct only this share of the shared margin's error
        reach = 1 - (1 - params.share) ** float(params.members)
        weights[SHARED], weights[CORRECTION] = min(weights[SHARED], 1.0), min(weights[CORRECTION], 1 / reach)
    else:
        weights[MEANS] = min(weights[MEANS], 1.0)
        for plane in (SHARED, CORRECTION):
            weights[plane] = min(weights[plane], max(1 - weights[MEANS], LEAST_WEIGHT))


@inline
def _log(value: float) -> float:
    return float(np.log(np.float32(value)))  # in single precision, which is faster


@inline
def _margin_of_mean(params: TreeParameters, mean: float) -> float:
    if params.is_boosted:
        return 0.0
    if params.link == REGRESSION:
        return mean
    return _log((mean + _SMOOTHING) / (1 - mean + _SMOOTHING if params.link == BINARY else 1.0))


@inline
def _write_inputs(
    stackers: TreeStackers, params: TreeParameters, horizon: int, work: TreeWorkspace, event: int
) -> None:
    margins, inputs = work.margins, work.stacker_inputs
    for output in range(np.uint64(work.targets.known[event])):
        for plane in range(SHARED, CORRECTION + 1):
            inputs[output, plane] = min(max(margins[plane, event, output], -_LARGEST_MARGIN), _LARGEST_MARGIN)
        inputs[output, MEANS] = _margin_of_mean(params, margins[MEANS, event, output])
        inputs[output, _RECENT_ERROR] = stackers.recent_errors[output] if horizon == NEXT else 0.0
        inputs[output, _BASE_RATE] = stackers.base_rates[horizon, output]


@inline
def _update_base_rate(stackers: TreeStackers, link: int, horizon: int, label: int, weight: float) -> None:
    weights = stackers.class_weights[horizon]
    weights[label] += weight
    if link == BINARY:
        stackers.base_rates[horizon, 0] = _log((weights[1] + 1) / (weights[0] + 1))
    else:
        stackers.base_rates[horizon, label] = _log(weights[label] + 1)


@kernel
def run(stackers: TreeStackers, params: TreeParameters, horizon: int, work: TreeWorkspace, events: EventRange) -> None:
    """Write each event's responses by the stacker of this horizon, which then learns the event if it has a target."""
    link, stacker, decay = params.link, stackers.fits[horizon], _DECAYS[horizon]
    targets, inputs, errors = work.targets, work.stacker_inputs, stackers.recent_errors
    if horizon == NEAR:  # its memory must hold enough of a rare class, or each version would serve another mean
        decay = 1 - (1 - decay) * stackers.step_scale[0]
    for event in range(events.first, events.end):
        outputs, target, weight = targets.known[event], targets.values[event], targets.weights[event]
        responses, tick = work.responses[event], targets.ticks[event]
        _write_inputs(stackers, params, horizon, work, event)
        stacking.predict(stacker, link, inputs, outputs, responses)
        if np.isnan(target):
            continue
        if horizon == NEXT:
            for output in range(outputs):
                errors[output] = _ERROR_DECAY * errors[output] + output_target(link, target, output) - responses[output]
            weight *= sample_weight(stackers, link, target, max(_FIT_ALL_UNTIL / tick, _FITTED_SHARE), tick)
        if weight > 0 and link != REGRESSION:
            _update_base_rate(stackers, link, horizon, int(target), weight)
        if weight > 0 and targets.outputs[event] == outputs:  # the first event of a class has no response for it
            stacking.update(stacker, link, inputs, outputs, responses, target, weight, decay)
            stacking.solve(stacker, LEAST_WEIGHT)
            if link == REGRESSION and horizon != NEXT:
                _limit_gain(stacker[stacking.WEIGHTS], params)
