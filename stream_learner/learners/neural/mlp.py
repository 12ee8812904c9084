"""A multilayer perceptron over the hashed features and soft bins, learned by back-propagation, an event at a time.

The first layer is a table with a row for each feature, so an event costs only what it holds. A hashed row
starts at zero, which makes an unseen category no evidence. Units are leaky rectifiers with a ceiling.
Each row takes AdaGrad steps, divided by the size of its layer's input, so one rate suits any number of fields.
"""

import math
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from stream_learner.config.base import LearnerSettings
from stream_learner.core.axes import length
from stream_learner.core.draws import normals
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.simd import add_scaled, dot, fill
from stream_learner.core.state import Table
from stream_learner.features.bins import SparseRow, TableShape, is_tail, row_buffers, sparse_row
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.features.scaling import CLIP, REACH
from stream_learner.learners.base import DescribeContext, Learner
from stream_learner.learners.common import adagrad
from stream_learner.learners.common.calibrated import CalibratedClassifier
from stream_learner.learners.common.links import SUPERVISED_TASKS, apply_inverse_link, output_target, write_answer
from stream_learner.learners.common.supervised import Supervised, check_size
from stream_learner.learners.common.target_scaling import ScaledTargets, TargetScaler, read_target
from stream_learner.learners.inheritance import UNSEEN_MARGIN, LayoutChange
from stream_learner.tasks.base import REGRESSION
from stream_learner.tasks.labels import Targets

_LEAK, _CEILING = np.float32(0.05), np.float32(30)
_FIRST_RATE, _HIDDEN_RATE, _OUTPUT_RATE = 4.8, 0.2, 0.75
_DECAY, _DAMPING, _TAIL_DAMPING = 0.9997, 0.01, 25.0
_NEGLIGIBLE_ERROR, _LARGEST_ERROR = 1e-5, REACH
_BIAS = -2  # in a unit's row
# For regression, the first layer's steps shrink after this many events, down to this share. At full length they would
# outgrow the output's weights, until large targets were beyond the units' ceiling.
_SETTLING_EVENTS, _SETTLED_SHARE = 15_000, 0.25


class MlpSettings(LearnerSettings):
    """The settings of the kind `mlp`."""

    hidden: tuple[Annotated[int, Field(ge=1, le=1024)], ...] = Field(default=(64,), min_length=1, max_length=8)
    rate: float = Field(default=1.0, gt=0, le=100)
    bins: bool = True
    seed: int = Field(default=0, ge=0, lt=2**32)


class _Network(NamedTuple):
    table: Table  # for each feature: its weights into the first layer, and AdaGrad's sum
    units: Table  # for each unit above the first layer: its weights from the layer below, its bias, and AdaGrad's sum
    link: int
    shape: TableShape
    starts: Array  # of each layer among all units, the outputs being the last layer; then their end
    rate: float
    tail_rate: float  # it is never annealed, because the tails' events are few


class _MlpWorkspace(NamedTuple):
    slots: Array  # with `values`, the buffers of a sparse row
    values: Array
    activations: Array  # of each unit
    errors: Array  # the loss's slope in each unit's input
    responses: Array


@inline
def _compress_numbers(shape: TableShape, row: SparseRow) -> None:
    """Let an unscaled number grow slowly past the limit of a scaled one, or its random weights would saturate units."""
    for index, value in enumerate(row.values):
        if abs(value) > CLIP and row.slots[index] >= shape.first_own:
            row.values[index] = math.copysign(CLIP + math.log(abs(value) / CLIP), value)


@kernel
def _forward(model: _Network, row: SparseRow, outputs: int, work: _MlpWorkspace) -> None:
    """Write the activations of all layers, and the responses."""
    starts, first, last = model.starts, model.starts[1], len(model.starts) - 2
    below = work.activations[:first]
    fill(below, 0.0)
    for index in range(len(row.slots)):
        add_scaled(below, row.values[index], model.table.rows[row.slots[index]], first)
    for layer in range(1, last + 1):
        for unit in range(len(below)):
            below[unit] = min(max(below[unit], _LEAK * below[unit], -_CEILING), _CEILING)
        end = starts[layer] + outputs if layer == last else starts[layer + 1]
        for unit in range(starts[layer], end):
            weights = model.units.rows[unit - first]
            work.activations[unit] = dot(below, weights) + weights[_BIAS]
        below = work.activations[starts[layer] : end]
    for output in range(outputs):
        work.responses[output] = below[output]
    apply_inverse_link(model.link, work.responses, outputs)


@inline
def _backward(model: _Network, outputs: int, work: _MlpWorkspace) -> None:
    """Pass the outputs' errors down to the first layer, and update each layer above it on the way."""
    units, starts, first, last = model.units, model.starts, model.starts[1], len(model.starts) - 2
    units.clock[0] += 1
    for layer in range(last, 0, -1):
        start, end = starts[layer - 1], starts[layer]  # of the layer below
        below, errors = work.activations[start:end], work.errors[start:end]
        fill(errors, 0.0)
        rate = model.rate * (_OUTPUT_RATE if layer == last else _HIDDEN_RATE) / (dot(below, below) + 1)
        for unit in range(end, end + outputs if layer == last else starts[layer + 1]):
            error, weights = np.float64(work.errors[unit]), units.rows[unit - first]
            if abs(error) > _NEGLIGIBLE_ERROR:
                add_scaled(errors, error, weights, len(errors))
                step = -adagrad.step(rate, error, adagrad.accumulate_capped(weights, _DECAY, error * error), _DAMPING)
                add_scaled(weights, step, below, len(below))
                weights[_BIAS] += step
                units.stamps[unit - first] = units.clock[0]
        for unit in range(len(errors)):
            errors[unit] = errors[unit] if below[unit] > 0 else _LEAK * errors[unit]


@inline
def _update_first_layer(model: _Network, row: SparseRow, work: _MlpWorkspace) -> None:
    table, errors = model.table, work.errors[: model.starts[1]]
    table.clock[0] += 1
    square, scale = dot(errors, errors), _FIRST_RATE / math.sqrt(dot(row.values, row.values))
    if not square > 0:
        return
    if model.link == REGRESSION:
        scale *= min(max(_SETTLING_EVENTS / max(table.clock[0], 1), _SETTLED_SHARE), 1.0)
    for index, slot in enumerate(row.slots):
        value, weights = np.float64(row.values[index]), table.rows[slot]
        rate, damping = (model.tail_rate, _TAIL_DAMPING) if is_tail(model.shape, slot) else (model.rate, _DAMPING)
        squares = adagrad.accumulate_capped(weights, _DECAY, value * value * square)
        add_scaled(weights, -adagrad.step(rate * scale, value, squares, damping), errors, len(errors))
        table.stamps[slot] = table.clock[0]


@kernel
def _run(model: _Network, events: Encoded, targets: ScaledTargets, work: _MlpWorkspace, out: Array) -> None:
    """Answer each event, and then learn it if it has a target."""
    for event in range(len(out)):
        link, outputs = model.link, targets.outputs[event]
        row = sparse_row(model.shape, events.hashed, event, events.numbers.z[event], work.slots, work.values)
        _compress_numbers(model.shape, row)
        _forward(model, row, outputs, work)
        write_answer(link, work.responses, outputs, targets.means[event], targets.deviations[event], out[event])
        out[event, 0] = max(out[event, 0], targets.floors[event])
        if not np.isfinite(targets.values[event]):
            continue
        target = read_target(link, targets, event)
        if target.outputs > outputs:  # the first event of its class
            _forward(model, row, target.outputs, work)
        for output in range(target.outputs):
            error = work.responses[output] - output_target(link, target.value, output)
            work.errors[model.starts[-2] + output] = target.weight * min(max(error, -_LARGEST_ERROR), _LARGEST_ERROR)
        _backward(model, target.outputs, work)
        _update_first_layer(model, row, work)


def _initialise(model: _Network, widths: list[int], numbers: int, seed: int) -> None:
    """Write He's (2015) random weights. They follow from the seed, so a row needs no saving until it changes."""
    first_bank = model.table.rows[model.shape.first_own :][: model.shape.own_rows]  # the tails' rows start at zero
    first_bank[:, :-1] = normals(seed, len(first_bank), widths[0]) * math.sqrt(2 / (numbers + 1))
    for layer in range(1, len(widths)):
        below, width, gain = widths[layer - 1], widths[layer], 1 if layer == len(widths) - 1 else 2
        rows = model.units.rows[model.starts[layer] - widths[0] :][:width]
        rows[:, :below] = normals(seed + (layer << 32), width, below) * math.sqrt(gain / below)


def _stamp_weights(table: Table) -> Table:
    """Return a view in which the initial weights count as written, since they will no longer follow from the seed."""
    return table._replace(stamps=np.maximum(table.stamps, table.rows.any(axis=1)))


class Mlp(Supervised):
    """The kind `mlp`. As a classifier it is wrapped in a `CalibratedClassifier`."""

    Settings = MlpSettings
    tasks = SUPERVISED_TASKS

    def __init__(self, settings: MlpSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        shape, widths = TableShape.of(layout, outputs=1, bins=settings.bins), [*settings.hidden, layout.outputs]
        check_size(4 * length(shape.axis(layout)) * widths[0], "mlp", "features.bits or the first of hidden")
        self._scaler = TargetScaler(layout.link)
        self.state.include(self._scaler.state)
        self._model = _Network(
            table=self.state.table("table", shape.axis(layout), widths[0] + 1, np.float32),
            units=self.state.table("units", sum(widths[1:]), max(widths[:-1]) + 2, np.float32),
            link=layout.link,
            shape=shape,
            starts=np.cumsum([0, *widths]),
            rate=settings.rate,
            tail_rate=settings.rate,
        )
        _initialise(self._model, widths, len(layout.numbers), settings.seed)

    @classmethod
    def build(cls, settings: MlpSettings, layout: Layout) -> Learner:
        return CalibratedClassifier(cls, settings, layout) if layout.classes else cls(settings, layout)

    def learn(self, events: Encoded, targets: Targets) -> Array:
        out, (activations, errors) = self.blank_answers(targets), np.empty((2, self._model.starts[-1]), np.float32)
        work = _MlpWorkspace(*row_buffers(events), activations, errors, responses=np.empty(out.shape[1]))
        _run(self._model, events, self._scaler.scale(targets), work, out)
        return out

    def anneal(self, share: float) -> None:
        self._model = self._model._replace(rate=share * self.settings.rate)

    def describe(self, context: DescribeContext) -> dict[str, Any]:
        learned, used = int(self._model.table.clock[0]), int(np.count_nonzero(self._model.table.stamps))
        return {"events_learned": learned, "hidden": list(self.settings.hidden), "inputs_in_use": used}

    def inherit(self, old: Self, change: LayoutChange) -> bool:
        table, units, shape = self._model.table, self._model.units, self._model.shape
        ours, theirs = ((one.settings.hidden, one.settings.bins, one.layout.scaling) for one in (self, old))
        # A new number joins at zero, as an unseen category does.
        table.set_cells(shape.first_own + np.arange(shape.own_rows), slice(None), 0.0)
        stamped = {name: _stamp_weights(old.state[name]) for name in ("table", "units")}
        if ours != theirs or not self.state.carry_over(old.state.replaced(**stamped)):
            return False
        added = sum(self.settings.hidden[1:]) + np.array(change.added_classes, np.int64)
        units.set_cells(added, slice(None), 0.0)
        units.set_cells(added, _BIAS, UNSEEN_MARGIN)
        return True
