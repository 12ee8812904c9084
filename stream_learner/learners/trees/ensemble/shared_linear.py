"""The linear model that all leaves share. It holds the weights of categories and words, which would not fit in a leaf.

With g = (target - response) x for each feature of an event:  G = decay G + g^2,  w += rate g / (|x| sqrt(G + 0.5))
The numbers are all standardised and all present, so they have one G between them, that of the intercept.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_learner.core.jit import Array, inline, non_literal
from stream_learner.core.simd import WIDE, load_wide, padded_add_scaled, padded_dot, total
from stream_learner.core.state import Table
from stream_learner.features.scaling import CLIP
from stream_learner.learners.common import adagrad
from stream_learner.learners.common.links import apply_inverse_link, output_target
from stream_learner.learners.trees.ensemble.workspace import SHARED, EventRange, TreeWorkspace
from stream_learner.learners.trees.hoeffding.inputs import TreeInputs
from stream_learner.learners.trees.hoeffding.leaves import NEGLIGIBLE_ERROR
from stream_learner.learners.trees.hoeffding.storage import CURRENT, VERSIONS

_RATES = (1.0, 1.0, 0.4)  # by link
_DECAY, _DAMPING, _ABOVE_DENORMAL = 0.9998, 0.5, 1e-20
WEIGHT, _SQUARES = map(non_literal, range(2))  # a feature's two columns, w and G


class SharedLinear(NamedTuple):
    """The state of the shared linear model. Each table holds the current version, and then the snapshots."""

    hashed: Table  # w and G; a token's row is its slot plus the output
    dense: Table  # a row for each output: a vector with the intercept's w and G, the slopes, each missing number's w, G


@inline
def _token_value(inputs: TreeInputs, token: int) -> float:
    return float(min(max(inputs.values[token], np.float32(-CLIP)), np.float32(CLIP)))


@inline
def _count_missing(inputs: TreeInputs, event: int) -> int:
    count = 0
    for field in range(np.uint64(inputs.raw.shape[1])):
        count += np.isnan(inputs.raw[event, field])
    return count


@inline
def _predict(model: SharedLinear, version: int, inputs: TreeInputs, event: int, missing: int, margins: Array) -> float:
    """Write an event's margins, and return the squared length of its features."""
    z, first_slot = inputs.z[event], np.uint64(version * (len(model.hashed.rows) // VERSIONS))
    length = 1.0 + missing
    for index in range(len(z) // WIDE):
        length += total(load_wide(z, index) * load_wide(z, index))
    for output in range(len(margins)):
        row = model.dense.rows[version * (len(model.dense.rows) // VERSIONS) + output]
        margins[output] = row[WEIGHT] + padded_dot(row, 1, z, len(z) // WIDE)
        if missing:
            for field in range(inputs.raw.shape[1]):
                margins[output] += np.isnan(inputs.raw[event, field]) * row[WIDE + len(z) + 2 * field]
    for namespace in range(inputs.spans.shape[1]):
        for token in range(inputs.spans[event, namespace, 0], inputs.spans[event, namespace, 1]):
            slot, value = first_slot + inputs.slots[token], _token_value(inputs, token)
            length += value**2
            for output in range(np.uint64(len(margins))):
                margins[output] += model.hashed.rows[slot + output, WEIGHT] * value
    return length


@inline
def _step(row: Array, column: int, gradient: float, rate: float) -> float:
    """Update the w and G that start at this column, and return the step."""
    squares = row[column + _SQUARES] = _DECAY * row[column + _SQUARES] + gradient * gradient + _ABOVE_DENORMAL
    step = adagrad.step(rate, gradient, squares, _DAMPING)
    row[column + WEIGHT] += step
    return step


@inline
def _update(
    model: SharedLinear, inputs: TreeInputs, event: int, output: int, missing: int, error: float, rate: float, tick: int
) -> None:
    row, z, model.dense.stamps[output] = model.dense.rows[output], inputs.z[event], tick
    padded_add_scaled(row, 1, _step(row, WEIGHT, error, rate), z, len(z) // WIDE)
    if missing:
        for field in range(inputs.raw.shape[1]):
            if np.isnan(inputs.raw[event, field]):
                _step(row, WIDE + len(z) + 2 * field, error, rate)
    for namespace in range(inputs.spans.shape[1]):
        for token in range(inputs.spans[event, namespace, 0], inputs.spans[event, namespace, 1]):
            slot = np.uint64(inputs.slots[token] + output)
            model.hashed.stamps[slot] = tick
            _step(model.hashed.rows[slot], WEIGHT, error * _token_value(inputs, token), rate)


@inline
def run(model: SharedLinear, link: int, step_scale: float, work: TreeWorkspace, events: EventRange) -> None:
    """Write each event's shared margins. The current version of the model then learns the event."""
    inputs, targets, margins, responses = work.inputs, work.targets, work.margins[SHARED], work.leaf.errors
    for event in range(events.first, events.end):
        outputs, missing = targets.outputs[event], _count_missing(inputs, event)
        length = _predict(model, events.version, inputs, event, missing, margins[event][:outputs])
        if events.version != CURRENT or np.isnan(targets.values[event]):
            continue
        for output in range(outputs):
            responses[output] = margins[event, output]
        apply_inverse_link(link, responses, outputs)
        rate = step_scale * _RATES[link] / math.sqrt(length)
        for output in range(outputs):
            error = output_target(link, targets.values[event], output) - responses[output]
            if abs(error) >= NEGLIGIBLE_ERROR:
                weighted = error * targets.weights[event]
                _update(model, inputs, event, output, missing, weighted, rate, targets.ticks[event])


@inline
def _scale_feature(row: Array, column: int, factor: float) -> None:
    row[column + WEIGHT] *= factor
    row[column + _SQUARES] *= factor * factor


@inline
def convert(model: SharedLinear, slopes: int, factor: float, shift: float, tick: int) -> None:
    """Make the current version's one margin `factor * margin + shift`."""
    for slot in range(len(model.hashed.rows) // VERSIONS):
        if model.hashed.rows[slot, _SQUARES] > 0:
            model.hashed.stamps[slot] = tick
            _scale_feature(model.hashed.rows[slot], WEIGHT, factor)
    row, model.dense.stamps[0] = model.dense.rows[0], tick
    _scale_feature(row, WEIGHT, factor)
    row[WEIGHT] += shift
    for column in range(WIDE, WIDE + slopes):
        row[column] *= factor
    for column in range(WIDE + slopes, len(row), 2):
        _scale_feature(row, column, factor)
