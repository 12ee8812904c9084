"""The linear model that all leaves share. It holds the weights of categories and words, which no leaf has room for.

With g = (target - response) x for each feature of an event:  G = decay G + g^2,  w += rate g / (|x| sqrt(G + 0.5))
The numbers are all standardised and all present, so they have one G between them, that of the intercept.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.core.simd import total
from stream_learner.core.state import Table
from stream_learner.features.scaling import CLIP
from stream_learner.learners.common.links import aim, respond
from stream_learner.learners.trees.inputs import Aims, Inputs
from stream_learner.learners.trees.storage import NOW, VERSIONS, Pass
from stream_learner.learners.trees.vectors import WIDTH, add_to_weights, load, padded, weigh

NEGLIGIBLE_ERROR = 1e-3  # an output this close to its target is not updated
_RATES = (1.0, 1.0, 0.4)  # by link
_DECAY = 0.9998
_WEIGHT, _SQUARES = range(2)


class Shared(NamedTuple):
    """Each table holds the current version, and then the snapshots."""

    table: Table  # w and G; a token's row is its slot plus the output
    dense: Table  # a row for each output: the intercept's w and G, the slopes, then w and G for each missing number


def dense_width(numbers: int) -> int:
    return WIDTH + padded(numbers) + 2 * numbers


@inline
def _value(inputs: Inputs, token: int) -> float:
    return float(min(max(inputs.values[token], np.float32(-CLIP)), np.float32(CLIP)))


@inline
def _step(row: Array, column: int, gradient: float, rate: float) -> float:
    squares = row[column + _SQUARES] = _DECAY * row[column + _SQUARES] + gradient * gradient + 1e-20
    step = rate * gradient / math.sqrt(squares + 0.5)
    row[column] += step
    return step


@inline
def _count_missing(inputs: Inputs, event: int) -> int:
    count = 0
    for field in range(np.uint64(inputs.raw.shape[1])):
        count += np.isnan(inputs.raw[event, field])
    return count


@inline
def _margins(
    model: Shared, version: int, inputs: Inputs, event: int, outputs: int, missing: int, margins: Array
) -> float:
    """Returns the event's squared length."""
    z, first_slot = inputs.z[event], np.uint64(version * (len(model.table.rows) // VERSIONS))
    length = 1.0 + missing
    for index in range(len(z) // WIDTH):
        length += total(load(z, index) * load(z, index))
    for output in range(outputs):
        row = model.dense.rows[version * (len(model.dense.rows) // VERSIONS) + output]
        margins[output] = row[_WEIGHT] + weigh(row, z, len(z) // WIDTH)
        for field in range(inputs.raw.shape[1] if missing else 0):
            margins[output] += np.isnan(inputs.raw[event, field]) * row[WIDTH + len(z) + 2 * field]
    for run in range(inputs.spans.shape[1]):
        for token in range(inputs.spans[event, run, 0], inputs.spans[event, run, 1]):
            length += _value(inputs, token) ** 2
            for output in range(np.uint64(outputs)):
                margins[output] += model.table.rows[first_slot + inputs.slots[token] + output, _WEIGHT] * _value(
                    inputs, token
                )
    return length


@inline
def _descend(
    model: Shared, inputs: Inputs, event: int, output: int, missing: int, error: float, rate: float, tick: int
) -> None:
    row, z, model.dense.stamps[output] = model.dense.rows[output], inputs.z[event], tick
    add_to_weights(row, z, len(z) // WIDTH, _step(row, _WEIGHT, error, rate))
    for field in range(inputs.raw.shape[1] if missing else 0):
        if np.isnan(inputs.raw[event, field]):
            _step(row, WIDTH + len(z) + 2 * field, error, rate)
    for run in range(inputs.spans.shape[1]):
        for token in range(inputs.spans[event, run, 0], inputs.spans[event, run, 1]):
            slot = np.uint64(inputs.slots[token] + output)
            model.table.stamps[slot] = tick
            _step(model.table.rows[slot], _WEIGHT, error * _value(inputs, token), rate)


@inline
def run(
    model: Shared, link: int, inputs: Inputs, aims: Aims, over: Pass, pace: float, margins: Array, errors: Array
) -> None:
    """Write each event's row of `margins`. The current version then learns the event."""
    for event in range(over.first, over.end):
        outputs, missing = aims.outputs[event], _count_missing(inputs, event)
        length = _margins(model, over.version, inputs, event, outputs, missing, margins[event])
        if over.version != NOW or np.isnan(aims.targets[event]):
            continue
        for output in range(outputs):
            errors[output] = margins[event, output]
        respond(link, errors, outputs)
        rate = pace * _RATES[link] / math.sqrt(length)
        for output in range(outputs):
            error = aim(link, aims.targets[event], output) - errors[output]
            if abs(error) >= NEGLIGIBLE_ERROR:
                _descend(model, inputs, event, output, missing, error * aims.weights[event], rate, aims.ticks[event])


@inline
def _scale_weight(row: Array, column: int, factor: float) -> None:
    row[column + _WEIGHT] *= factor
    row[column + _SQUARES] *= factor * factor


@inline
def convert(model: Shared, slopes: int, factor: float, shift: float, tick: int) -> None:
    """Make the current version's one margin `factor * margin + shift`."""
    for slot in range(len(model.table.rows) // VERSIONS):
        if model.table.rows[slot, _SQUARES] > 0:
            model.table.stamps[slot] = tick
            _scale_weight(model.table.rows[slot], slot * 0, factor)
    row, model.dense.stamps[0] = model.dense.rows[0], tick
    _scale_weight(row, slopes * 0, factor)
    row[_WEIGHT] += shift
    for column in range(WIDTH, WIDTH + slopes):
        row[column] *= factor
    for column in range(WIDTH + slopes, len(row), 2):
        _scale_weight(row, column, factor)
