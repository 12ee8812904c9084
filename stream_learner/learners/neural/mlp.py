"""A multilayer perceptron over the hashed features and soft bins, learned by back-propagation, an event at a time.

The first layer is a table with a row for each feature, so an event costs only what it holds. A hashed row
starts at zero, which makes an unseen category no evidence. Units are leaky rectifiers with a ceiling.
Each row takes AdaGrad steps, divided by the size of its layer's input, so one rate suits any number of fields.
"""

import math
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from stream_learner.config.base import LearnerSettings
from stream_learner.core.draws import normals
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.state import State, Table
from stream_learner.core.vectors import add_scaled, dot, fill
from stream_learner.features.bins import RowShape, first_tail_row, row_buffers, sparse_row
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.features.scaling import CLIP, REACH
from stream_learner.learners.base import Learner, Legend
from stream_learner.learners.common import adagrad
from stream_learner.learners.common.calibrated import CalibratedClassifier
from stream_learner.learners.common.links import (
    SUPERVISED_TASKS,
    apply_inverse_link,
    output_target,
    standardised,
    write_answer,
)
from stream_learner.learners.common.supervised import Supervised, check_size
from stream_learner.learners.common.target_scaling import ScaledTargets, TargetScaler
from stream_learner.learners.inheritance import UNSEEN_MARGIN, Overlap, copy_arrays, inherit_rows
from stream_learner.tasks.base import MULTICLASS, REGRESSION
from stream_learner.tasks.labels import Targets

_LEAK, _CEILING = np.float32(0.05), np.float32(30)
_FIRST_RATE, _HIDDEN_RATE, _OUTPUT_RATE = 4.8, 0.2, 0.75
_KEEP, _DAMPING, _TAIL_DAMPING = 0.9997, 0.01, 25.0
_NEGLIGIBLE_ERROR, _LARGEST_ERROR = 1e-5, REACH
_BIAS = -2
# For regression, the first layer's steps shrink after this many events, down to this share. At full length they would
# outgrow the output's weights, until large targets were beyond the units' ceiling.
_SETTLING_EVENTS, _SETTLED_SHARE = 15_000, 0.25


class MlpSettings(LearnerSettings):
    hidden: tuple[Annotated[int, Field(ge=1, le=1024)], ...] = Field(default=(64,), min_length=1, max_length=8)
    rate: float = Field(default=1.0, gt=0, le=100)
    bins: bool = True
    seed: int = Field(default=0, ge=0, lt=2**32)


class _State(NamedTuple):
    table: Table  # for each feature: its weights into the first layer, and AdaGrad's sum
    units: Table  # for each unit above the first layer: its weights from the layer below, its bias, and AdaGrad's sum


class _Options(NamedTuple):
    link: int
    shape: RowShape
    starts: Array  # of each layer among all units, the outputs being the last layer; then their end
    rate: float
    tail_rate: float  # it is never annealed, because the tails' events are few


class _Work(NamedTuple):
    slots: Array
    values: Array
    signals: Array  # of each unit
    errors: Array  # the loss's slope in each unit's input
    responses: Array


@inline
def _tame(shape: RowShape, slots: Array, values: Array) -> None:
    """Past the limit of a scaled number, an unscaled one grows slowly, or its random weights would saturate units."""
    for index in range(len(values)):
        if abs(values[index]) > CLIP and slots[index] >= shape.first_own:
            values[index] = math.copysign(CLIP + math.log(abs(values[index]) / CLIP), values[index])


@kernel
def _forward(state: _State, options: _Options, work: _Work, size: int, outputs: int) -> None:
    starts, first, last = options.starts, options.starts[1], len(options.starts) - 2
    below = work.signals[:first]
    fill(below, 0.0)
    for index in range(size):
        add_scaled(below, work.values[index], state.table.rows[work.slots[index]], first)
    for layer in range(1, last + 1):
        for unit in range(len(below)):
            below[unit] = min(max(below[unit], _LEAK * below[unit], -_CEILING), _CEILING)
        end = starts[layer] + outputs if layer == last else starts[layer + 1]
        for unit in range(starts[layer], end):
            row = state.units.rows[unit - first]
            work.signals[unit] = dot(below, row) + row[_BIAS]
        below = work.signals[starts[layer] : end]
    for output in range(outputs):
        work.responses[output] = below[output]
    apply_inverse_link(options.link, work.responses, outputs)


@inline
def _teach_layers(units: Table, options: _Options, work: _Work, outputs: int) -> None:
    """From the outputs' errors down to the first layer's."""
    starts, first, last = options.starts, options.starts[1], len(options.starts) - 2
    units.clock[0] += 1
    for layer in range(last, 0, -1):
        below, errors = work.signals[starts[layer - 1] : starts[layer]], work.errors[starts[layer - 1] : starts[layer]]
        fill(errors, 0.0)
        rate = options.rate * (_OUTPUT_RATE if layer == last else _HIDDEN_RATE) / (dot(below, below) + 1)
        for unit in range(starts[layer], starts[layer] + outputs if layer == last else starts[layer + 1]):
            error, row = np.float64(work.errors[unit]), units.rows[unit - first]
            if abs(error) > _NEGLIGIBLE_ERROR:
                add_scaled(errors, error, row, len(errors))
                step = -adagrad.step(rate, error, adagrad.accumulate_capped(row, _KEEP, error * error), _DAMPING)
                add_scaled(row, step, below, len(below))
                row[_BIAS] += step
                units.stamps[unit - first] = units.clock[0]
        for unit in range(len(errors)):
            errors[unit] = errors[unit] if below[unit] > 0 else _LEAK * errors[unit]


@inline
def _teach_features(table: Table, options: _Options, work: _Work, size: int) -> None:
    table.clock[0] += 1
    errors = work.errors[: options.starts[1]]
    square, scale = dot(errors, errors), _FIRST_RATE / math.sqrt(dot(work.values[:size], work.values))
    if options.link == REGRESSION:
        scale *= min(max(_SETTLING_EVENTS / max(table.clock[0], 1), _SETTLED_SHARE), 1.0)
    for index in range(size if square > 0 else 0):
        value, row = np.float64(work.values[index]), table.rows[work.slots[index]]
        is_tail = work.slots[index] >= first_tail_row(options.shape)
        rate, damping = (options.tail_rate, _TAIL_DAMPING) if is_tail else (options.rate, _DAMPING)
        squares = adagrad.accumulate_capped(row, _KEEP, value * value * square)
        step = -adagrad.step(rate * scale, value, squares, damping)
        add_scaled(row, step, errors, len(errors))
        table.stamps[work.slots[index]] = table.clock[0]


@kernel
def _run(state: _State, options: _Options, events: Encoded, targets: ScaledTargets, work: _Work, out: Array) -> None:
    link = options.link
    for event in range(len(out)):
        target, outputs = targets.values[event], targets.outputs[event]
        size = sparse_row(options.shape, events.hashed, event, events.numbers.z[event], work.slots, work.values)
        _tame(options.shape, work.slots, work.values[:size])
        _forward(state, options, work, size, outputs)
        write_answer(link, work.responses, outputs, targets.means[event], targets.deviations[event], out[event])
        out[event, 0] = max(out[event, 0], targets.floors[event])
        if not np.isfinite(target):
            continue
        if link == REGRESSION:
            target = standardised(target, targets.means[event], targets.deviations[event])
        elif link == MULTICLASS and target >= outputs:  # the first event of its class
            outputs = int(target) + 1
            _forward(state, options, work, size, outputs)
        for output in range(outputs):
            error = min(
                max(work.responses[output] - output_target(link, target, output), -_LARGEST_ERROR), _LARGEST_ERROR
            )
            work.errors[options.starts[-2] + output] = targets.weights[event] * error
        _teach_layers(state.units, options, work, outputs)
        _teach_features(state.table, options, work, size)


def _first_state(widths: list[int], shape: RowShape, numbers: int, seed: int) -> _State:
    """He's (2015) random weights. They follow from the seed, so a row needs no saving until it changes."""
    table = Table.zeros(shape.table_size, widths[0] + 1, np.float32)
    first_bank = table.rows[shape.first_own :][: shape.own_rows]  # the tails' rows start at zero, as hashed ones do
    first_bank[:, :-1] = normals(seed, shape.own_rows, widths[0]) * math.sqrt(2 / (numbers + 1))
    units, first = Table.zeros(sum(widths[1:]), max(widths[:-1]) + 2, np.float32), 0
    for layer in range(1, len(widths)):
        below, width, gain = widths[layer - 1], widths[layer], 1 if layer == len(widths) - 1 else 2
        weights = normals(seed + (layer << 32), width, below) * math.sqrt(gain / below)
        units.rows[first : first + width, :below], first = weights, first + width
    return _State(table, units)


def _stamp_weights(table: Table) -> Table:
    """A view in which the first weights count as written, since they will no longer follow from the seed."""
    return table._replace(stamps=np.maximum(table.stamps, table.rows.any(axis=1)))


class Mlp(Supervised):
    Settings = MlpSettings
    tasks = SUPERVISED_TASKS

    def __init__(self, settings: MlpSettings, layout: Layout) -> None:
        self._settings, self._scaler = settings, TargetScaler(layout.link)
        shape = RowShape.of(replace(layout, link=REGRESSION), settings.bins, intercept=True)  # classes share the rows
        widths = [*settings.hidden, layout.outputs]
        check_size(4 * shape.table_size * widths[0], "mlp", "features.bits or the first of hidden")
        self._options = _Options(layout.link, shape, np.cumsum([0, *widths]), settings.rate, settings.rate)
        self._state = _first_state(widths, shape, len(layout.numbers), settings.seed)

    @classmethod
    def build(cls, settings: MlpSettings, layout: Layout) -> Learner:
        return CalibratedClassifier(cls, settings, layout) if layout.classes else cls(settings, layout)

    @property
    def state(self) -> State:
        return self._scaler.state | self._state._asdict()

    def learn(self, events: Encoded, targets: Targets) -> Array:
        out = self._blank_answers(targets)
        (slots,), (values,) = row_buffers(events, 1)
        signals, errors = np.empty((2, self._options.starts[-1]), np.float32)
        work = _Work(slots, values, signals, errors, np.empty(out.shape[1]))
        _run(self._state, self._options, events, self._scaler.scale(targets), work, out)
        return out

    def anneal(self, share: float) -> None:
        self._options = self._options._replace(rate=share * self._settings.rate)

    def describe(self, legend: Legend) -> dict[str, Any]:
        table = self._state.table
        used = int(np.count_nonzero(table.stamps))
        return {"events_learned": int(table.clock[0]), "hidden": list(self._settings.hidden), "inputs_in_use": used}

    def inherit(self, old: Self, overlap: Overlap) -> bool:
        shape, (table, units), (old_table, old_units) = self._options.shape, self._state, old._state
        if self._settings.hidden != old._settings.hidden:
            return False
        # A new number joins as an unseen category does.
        table.set_cells(shape.first_own + np.arange(shape.own_rows), slice(None), 0.0)
        if not inherit_rows(table, shape, _stamp_weights(old_table), old._options.shape, overlap):
            return False
        kept = np.arange(min(len(units.rows), len(old_units.rows)))
        units.copy_rows(kept, _stamp_weights(old_units), kept)
        for added in overlap.added_classes:
            row = sum(self._settings.hidden[1:]) + added
            units.set_cells(row, slice(None), 0.0)
            units.set_cells(row, _BIAS, UNSEEN_MARGIN)
        copy_arrays(self.state, old.state)
        return True
