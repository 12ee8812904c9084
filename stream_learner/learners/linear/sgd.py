"""Textbook stochastic gradient descent, with glmnet's elastic net on all but the intercept:

    mean loss + lambda (alpha |w|_1 + (1 - alpha) |w|^2 / 2)        step at event t: rate / sqrt(1 + decay t)

Both penalties are applied lazily. The L1 part is Tsuruoka, Tsujii and Ananiadou's (2009) cumulative penalty:
a weight remembers how much of it went unused, so that noise does not lift it off zero.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.merge import Merge, Rows
from stream_learner.core.state import Table
from stream_learner.features.bins import RowShape, place, row_buffers, sparse_row
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.learners.base import Horizon
from stream_learner.learners.common.links import apply_inverse_link, output_target, standardised, write_answer
from stream_learner.learners.common.target_scaling import ScaledTargets
from stream_learner.learners.inheritance import UNSEEN_MARGIN
from stream_learner.learners.linear.model import LinearModel, LinearSettings
from stream_learner.tasks.base import MULTICLASS, REGRESSION
from stream_learner.tasks.labels import Targets

_WEIGHT, _L1_RECEIVED, _L2_AT = range(3)
_L1_DUE, _L2_NOW = range(2)


class _State(NamedTuple):
    table: Table
    penalties: Array  # so far: the sum of L1 steps, and the logarithm of the product of L2 shrinkages
    class_counts: Array


class _Options(NamedTuple):
    link: int
    shape: RowShape
    rate: float
    decay: float
    l1: float
    l2: float


@inline
def _penalised(state: _State, shape: RowShape, at: np.uint64) -> tuple[float, float]:
    """A row's weight before and after the L1 penalty that is due."""
    stored, own = state.table.rows[at], int(np.int64(at)) - shape.first_own
    weight, shrinkage = stored[_WEIGHT], state.penalties[_L2_NOW] - stored[_L2_AT]
    is_free = state.penalties[_L1_DUE] == state.penalties[_L2_NOW] == 0
    if is_free or (own >= 0 and own % shape.own_rows == 0):  # or an intercept
        return weight, weight
    if shrinkage < 0:
        weight *= math.exp(shrinkage)
    if weight > 0:
        return weight, max(0.0, weight - (state.penalties[_L1_DUE] + stored[_L1_RECEIVED]))
    return weight, min(0.0, weight + (state.penalties[_L1_DUE] - stored[_L1_RECEIVED]))


@inline
def _respond(state: _State, options: _Options, slots: Array, values: Array, outputs: int, responses: Array) -> None:
    for output in range(outputs):
        margin = 0.0
        for index in range(np.uint64(len(slots))):
            margin += values[index] * _penalised(state, options.shape, place(options.shape, slots[index], output))[1]
        responses[output] = margin
    apply_inverse_link(options.link, responses, outputs)


@inline
def _descend(state: _State, options: _Options, slots: Array, values: Array, output: int, step: float) -> None:
    for index in range(np.uint64(len(slots))):
        at = place(options.shape, slots[index], output)
        before, weight = _penalised(state, options.shape, at)
        stored = state.table.rows[at]
        stored[_WEIGHT], stored[_L2_AT] = weight - step * values[index], state.penalties[_L2_NOW]
        stored[_L1_RECEIVED] += weight - before
        state.table.stamps[at] = state.table.clock[0]


@kernel
def _run(
    state: _State,
    options: _Options,
    events: Encoded,
    targets: ScaledTargets,
    all_slots: Array,
    all_values: Array,
    responses: Array,
    out: Array,
) -> None:
    link = options.link
    for event in range(len(out)):
        target, outputs = targets.values[event], targets.outputs[event]
        size = sparse_row(options.shape, events.hashed, event, events.numbers.z[event], all_slots, all_values)
        slots, values = all_slots[:size], all_values[:size]
        _respond(state, options, slots, values, outputs, responses)
        write_answer(link, responses, outputs, targets.means[event], targets.deviations[event], out[event])
        if not np.isfinite(target):
            continue
        state.class_counts[0 if link == REGRESSION else int(target)] += 1
        if link == REGRESSION:
            target = standardised(target, targets.means[event], targets.deviations[event])
        elif link == MULTICLASS and target >= outputs:  # the first event of its class
            outputs = int(target) + 1
            _respond(state, options, slots, values, outputs, responses)
        norm, rate = 1e-30, options.rate / math.sqrt(1 + options.decay * abs(state.table.clock[0]))
        for value in values:
            norm += float(value) ** 2
        # No step may carry the event's own answer past its target, so no rate diverges.
        step = min(rate * targets.weights[event], (1 if link == REGRESSION else 4) / norm)
        state.table.clock[0] += 1
        for output in range(outputs):
            _descend(
                state, options, slots, values, output, step * (responses[output] - output_target(link, target, output))
            )
        state.penalties[_L1_DUE] += step * options.l1
        state.penalties[_L2_NOW] -= math.log1p(step * options.l2)


@kernel
def _current_weights(state: _State, shape: RowShape, slots: Array, output: int, out: Array) -> None:
    for index in range(len(slots)):
        out[index] = _penalised(state, shape, place(shape, slots[index], output))[1]


class Sgd(LinearModel):
    _state: _State

    def __init__(self, settings: LinearSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        l1, l2 = settings.penalty * settings.alpha, settings.penalty * (1 - settings.alpha)
        self._options = _Options(self._link, self._shape, settings.rate, settings.decay, l1, l2)
        self._state = _State(
            Table.zeros(self._shape.table_size, 3, np.float64), np.zeros(2), self._small["class_counts"]
        )

    def _answer(self, events: Encoded, targets: Targets, horizon: Horizon) -> Array:
        out, ((slots,), (values,)) = self._blank_answers(targets), row_buffers(events, 1)
        _run(
            self._state, self._options, events, self._scaler.scale(targets), slots, values, np.empty(out.shape[1]), out
        )
        return out

    def _merge_solver(self, merge: Merge, rows: Rows) -> None:
        """Steps are averaged, so the penalties that go with them are one trainer's: that of the furthest."""
        stored, own, _ = merge.arrays("penalties")
        stored[_L1_DUE], stored[_L2_NOW] = max(stored[_L1_DUE], own[_L1_DUE]), min(stored[_L2_NOW], own[_L2_NOW])

    def _mark_unseen(self, output: int) -> None:
        self._table.set_cells(self._shape.intercept_row(output), _WEIGHT, UNSEEN_MARGIN)

    def anneal(self, share: float) -> None:
        self._options = self._options._replace(rate=share * self._settings.rate)

    def _weights(self, slots: Array, output: int, horizon: Horizon) -> Array:
        weights = np.empty(len(slots))
        _current_weights(self._state, self._shape, slots, output, weights)
        return weights
