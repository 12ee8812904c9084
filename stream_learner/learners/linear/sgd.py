"""Textbook stochastic gradient descent, with glmnet's elastic net on all but the intercept:

    mean loss + lambda (alpha |w|_1 + (1 - alpha) |w|^2 / 2)        step at event t: rate / sqrt(1 + decay t)

Both penalties are applied lazily. The L1 part is Tsuruoka, Tsujii and Ananiadou's (2009) cumulative penalty:
a weight remembers how much of it went unused, so that noise does not lift it off zero.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_learner.core.jit import Array, inline, kernel, signed
from stream_learner.core.merge import ChangedRows, Merge
from stream_learner.core.state import Table
from stream_learner.features.bins import SparseRow, TableShape, row_buffers, sparse_row, table_row
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.learners.base import Horizon
from stream_learner.learners.common.links import apply_inverse_link, output_target, write_answer
from stream_learner.learners.common.target_scaling import ScaledTargets, read_target
from stream_learner.learners.inheritance import UNSEEN_MARGIN
from stream_learner.learners.linear.model import LinearModel, LinearSettings
from stream_learner.tasks.base import REGRESSION
from stream_learner.tasks.labels import Targets

_WEIGHT, _L1_RECEIVED, _L2_AT, _COLUMNS = range(4)  # in a row; the third is _L2_NOW as of its last change
_L1_DUE, _L2_NOW = range(2)  # in `penalties`


class _SgdModel(NamedTuple):
    table: Table
    penalties: Array  # so far: the sum of L1 steps, and the logarithm of the product of L2 shrinkages
    class_counts: Array
    link: int
    shape: TableShape
    rate: float
    decay: float
    l1: float
    l2: float


@inline
def _penalised(model: _SgdModel, at: np.uint64) -> tuple[float, float]:
    """Return a row's weight after the L2 penalty that is due, and after the L1 penalty too."""
    stored, penalties, own = model.table.rows[at], model.penalties, signed(at) - model.shape.first_own
    weight, shrinkage = stored[_WEIGHT], penalties[_L2_NOW] - stored[_L2_AT]
    is_free = penalties[_L1_DUE] == penalties[_L2_NOW] == 0
    if is_free or (own >= 0 and own % model.shape.own_rows == 0):  # or an intercept
        return weight, weight
    if shrinkage < 0:
        weight *= math.exp(shrinkage)
    if weight > 0:
        return weight, max(0.0, weight - (penalties[_L1_DUE] + stored[_L1_RECEIVED]))
    return weight, min(0.0, weight + (penalties[_L1_DUE] - stored[_L1_RECEIVED]))


@inline
def _predict(model: _SgdModel, row: SparseRow, outputs: int, responses: Array) -> None:
    for output in range(outputs):
        margin = 0.0
        for index in range(np.uint64(len(row.slots))):
            margin += row.values[index] * _penalised(model, table_row(model.shape, row.slots[index], output))[1]
        responses[output] = margin
    apply_inverse_link(model.link, responses, outputs)


@inline
def _step_size(model: _SgdModel, row: SparseRow, weight: float) -> float:
    """Return the decayed rate, cut so that no step carries the event's answer past its target. So no rate diverges."""
    norm, rate = 1e-30, model.rate / math.sqrt(1 + model.decay * abs(model.table.clock[0]))
    for value in row.values:
        norm += float(value) ** 2
    return min(rate * weight, (1 if model.link == REGRESSION else 4) / norm)


@inline
def _descend(model: _SgdModel, row: SparseRow, output: int, step: float) -> None:
    for index in range(np.uint64(len(row.slots))):
        at = table_row(model.shape, row.slots[index], output)
        stored, (before_l1, weight) = model.table.rows[at], _penalised(model, at)
        stored[_WEIGHT], stored[_L2_AT] = weight - step * row.values[index], model.penalties[_L2_NOW]
        stored[_L1_RECEIVED] += weight - before_l1
        model.table.stamps[at] = model.table.clock[0]


@kernel
def _run(
    model: _SgdModel, events: Encoded, targets: ScaledTargets, slots: Array, values: Array, responses: Array, out: Array
) -> None:
    """Answer each event, and then learn it if it has a target."""
    for event in range(len(out)):
        link, outputs = model.link, targets.outputs[event]
        row = sparse_row(model.shape, events.hashed, event, events.numbers.z[event], slots, values)
        _predict(model, row, outputs, responses)
        write_answer(link, responses, outputs, targets.means[event], targets.deviations[event], out[event])
        if not np.isfinite(targets.values[event]):
            continue
        target = read_target(link, targets, event)
        if target.outputs > outputs:  # the first event of its class
            _predict(model, row, target.outputs, responses)
        step = _step_size(model, row, target.weight)
        model.table.clock[0] += 1
        model.class_counts[0 if link == REGRESSION else int(target.value)] += 1
        for output in range(target.outputs):
            _descend(model, row, output, step * (responses[output] - output_target(link, target.value, output)))
        model.penalties[_L1_DUE] += step * model.l1
        model.penalties[_L2_NOW] -= math.log1p(step * model.l2)


@kernel
def _current_weights(model: _SgdModel, slots: Array, output: int, out: Array) -> None:
    for index in range(len(slots)):
        out[index] = _penalised(model, table_row(model.shape, slots[index], output))[1]


class Sgd(LinearModel):
    """The solver `sgd` of the linear kinds, which has one answer for all horizons."""

    def __init__(self, settings: LinearSettings, layout: Layout) -> None:
        super().__init__(settings, layout, _COLUMNS, np.float64)
        self._model = _SgdModel(
            table=self._table,
            penalties=self.state.zeros("penalties", 2),
            class_counts=self._class_counts,
            link=layout.link,
            shape=self._shape,
            rate=settings.rate,
            decay=settings.decay,
            l1=settings.penalty * settings.alpha,
            l2=settings.penalty * (1 - settings.alpha),
        )

    def _answer(self, events: Encoded, targets: Targets, horizon: Horizon) -> Array:
        out = self.blank_answers(targets)
        _run(self._model, events, self._scaler.scale(targets), *row_buffers(events), np.empty(out.shape[1]), out)
        return out

    def _weights(self, slots: Array, output: int, horizon: Horizon) -> Array:
        weights = np.empty(len(slots))
        _current_weights(self._model, slots, output, weights)
        return weights

    def _merge_solver(self, merge: Merge, rows: ChangedRows) -> None:
        """Keep the penalties of the trainer that is furthest: steps are averaged, so those of one go with them."""
        stored, own, _ = merge.arrays("penalties")
        stored[_L1_DUE], stored[_L2_NOW] = max(stored[_L1_DUE], own[_L1_DUE]), min(stored[_L2_NOW], own[_L2_NOW])

    def _mark_unseen(self, output: int) -> None:
        self._table.set_cells(self._shape.intercept_row(output), _WEIGHT, UNSEEN_MARGIN)

    def anneal(self, share: float) -> None:
        self._model = self._model._replace(rate=share * self.settings.rate)
