"""The linear model that all leaves share. It holds the weights of categories and words, which no leaf has room for.

With g = (target - response) x for each feature of an event:  G = decay G + g^2,  w += rate g / (|x| sqrt(G + 0.5))
"""

import math
from typing import NamedTuple

import numpy as np

from stream_learner.features.scaling import CLIP
from stream_learner.jit import Array, inline, kernel
from stream_learner.learners.links import aim, respond
from stream_learner.learners.trees.inputs import Aims, Inputs
from stream_learner.state import Table

NEGLIGIBLE_ERROR = 1e-3  # an output this close to its target is not updated
_RATES = (1.0, 1.0, 0.4)  # by link
_DECAY = 0.9998


class Shared(NamedTuple):
    """Each row holds w and G."""

    table: Table  # a token's row is its slot plus the output
    dense: Table  # a row for each output: the intercept, then for each number its slope and its absence


@inline
def _value(inputs: Inputs, token: int) -> float:
    return float(min(max(inputs.values[token], -CLIP), CLIP))


@inline
def _dense(inputs: Inputs, event: int, field: int) -> tuple[np.uint64, float]:
    is_missing = np.isnan(inputs.raw[event, field])
    return np.uint64(2 + 4 * field + 2 * is_missing), 1.0 if is_missing else float(inputs.z[event, field])


@inline
def _step(row: Array, column: np.uint64, gradient: float, rate: float) -> None:
    squares = row[column + np.uint64(1)] = _DECAY * row[column + np.uint64(1)] + gradient * gradient + 1e-20
    row[column] += np.float32(rate * gradient) / np.sqrt(np.float32(squares + 0.5))


@kernel
def run(model: Shared, link: int, inputs: Inputs, aims: Aims, learns: bool, margins: Array, errors: Array) -> None:
    """Write each event's row of `margins`, and then learn the event if `learns`."""
    table, dense, numbers = model.table, model.dense, inputs.z.shape[1]
    for event in range(len(margins)):
        outputs, own, length = aims.outputs[event], margins[event], 1.0
        for output in range(outputs):
            total = float(dense.rows[output, 0])
            for field in range(numbers):
                column, value = _dense(inputs, event, field)
                total += dense.rows[output, column] * value
            own[output] = total
        for field in range(numbers):
            length += _dense(inputs, event, field)[1] ** 2
        for run in range(inputs.starts.shape[1]):
            for token in range(np.uint64(inputs.starts[event, run]), np.uint64(inputs.ends[event, run])):
                length += _value(inputs, token) ** 2
                for output in range(np.uint64(outputs)):
                    own[output] += table.rows[inputs.slots[token] + output, 0] * _value(inputs, token)
        if not (learns and np.isfinite(aims.targets[event])):
            continue
        for output in range(outputs):
            errors[output] = own[output]
        respond(link, errors, outputs)
        rate, tick = _RATES[link] / math.sqrt(length), aims.ticks[event]
        for output in range(outputs):
            error = aim(link, aims.targets[event], output) - errors[output]
            if abs(error) < NEGLIGIBLE_ERROR:
                continue
            error *= aims.weights[event]
            dense.stamps[output] = tick
            _step(dense.rows[output], np.uint64(0), error, rate)
            for field in range(numbers):
                column, value = _dense(inputs, event, field)
                _step(dense.rows[output], column, error * value, rate)
            for run in range(inputs.starts.shape[1]):
                for token in range(np.uint64(inputs.starts[event, run]), np.uint64(inputs.ends[event, run])):
                    row = np.uint64(inputs.slots[token] + output)
                    table.stamps[row] = tick
                    _step(table.rows[row], np.uint64(0), error * _value(inputs, token), rate)
