"""A support vector machine: the hinge loss, one class against all others, with Platt's probabilities.

An event inside the margin moves the weights by a passive-aggressive step (PA-I of Crammer et al., 2006) in AdaGrad's
metric: up to the margin, and no further than its cost allows. The RBF kernel's random Fourier features join the
linear ones, since a few hundred of them cannot stand for thousands of words and categories.

A rarer class costs more. Otherwise the best hinge loss on noisy, lopsided classes is a constant, which ranks nothing.
"""

import math
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from stream_learner.config.base import LearnerSettings
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.state import State, Table
from stream_learner.core.vectors import add_scaled, dot
from stream_learner.features.bins import RowShape, first_tail_row, place, row_buffers, sparse_row
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.features.scaling import CLIP
from stream_learner.learners.base import Learner, Legend
from stream_learner.learners.common import adagrad
from stream_learner.learners.common.calibrated import CalibratedClassifier
from stream_learner.learners.common.folding import Folded, fold, unfold
from stream_learner.learners.common.platt import PlattScaling
from stream_learner.learners.common.supervised import Supervised
from stream_learner.learners.inheritance import Overlap, copy_arrays, inherit_rows
from stream_learner.learners.svm import fourier
from stream_learner.tasks.labels import Targets

_WAVE_RATE = 3.0  # against 1 for the linear features
_KEEP, _DAMPING, _TAIL_DAMPING = 0.999, 0.1, 400.0
_BALANCE, _KEEP_SHARES = 0.75, 0.9997  # at a balance of 1, each side of a machine would cost the same in all
_RECENT, _USUAL = range(2)
_LOSS_MEMORIES = 200, 7000  # in events
_LARGEST_LOSS, _MOST_HASTE = 4.0, 10.0


class SvmSettings(LearnerSettings):
    kernel: Literal["rbf", "linear"] = "rbf"
    c: float = Field(default=1.0, gt=0, le=1e6)
    bins: bool = True
    gamma: float | None = Field(default=None, gt=0, le=1e12)
    components: int = Field(default=256, ge=1, le=4096)
    token_columns: int = Field(default=512, ge=1, le=16_384)
    seed: int = Field(default=0, ge=0, lt=2**32)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kernel == "linear" and (self.gamma, self.components, self.token_columns) != (None, 256, 512):
            raise ValueError("gamma, components and token_columns are settings of kernel: rbf")
        return self


class _State(NamedTuple):
    table: Table  # for each linear feature and machine: the weight, and AdaGrad's sum
    wave_weights: Table  # for each machine: those of the Fourier features, and AdaGrad's sum
    class_weights: Array  # of recent events
    inside_margin: Array  # how many events were
    losses: Array  # the mean hinge loss of recent events, and the usual one


class _Options(NamedTuple):
    shape: RowShape
    frequencies: Array
    c: float
    tail_rate: float  # it undoes any annealing, because the tails' events are few


class _Work(NamedTuple):
    slots: Array
    values: Array
    steps: Array  # for each of the values
    folded: Folded
    waves: Array


@inline
def _margin(state: _State, shape: RowShape, work: _Work, size: int, machine: int) -> float:
    margin = dot(work.waves, state.wave_weights.rows[machine])
    for index in range(size):
        margin += work.values[index] * state.table.rows[place(shape, work.slots[index], machine), 0]
    return margin


@inline
def _haste(losses: Array) -> float:
    """Steps grow while the loss is above what is usual, since the hinge's own do not grow with the error."""
    return min(max((losses[_RECENT] / (losses[_USUAL] + 0.01)) ** 4, 1.0), _MOST_HASTE)


@inline
def _note_loss(state: _State, loss: float) -> None:
    state.inside_margin[0] += loss > 0
    for span in (_RECENT, _USUAL):
        state.losses[span] += (loss - state.losses[span]) / min(state.table.clock[0], _LOSS_MEMORIES[span])


@inline
def _push(state: _State, options: _Options, work: _Work, size: int, machine: int, gap: float, cost: float) -> None:
    """Move the event's margin by up to `gap`."""
    table, row = state.table, state.wave_weights.rows[machine]
    wave_step = adagrad.step(_WAVE_RATE, 1.0, adagrad.accumulate_capped(row, _KEEP, cost * cost), _DAMPING)
    reach, rate = wave_step * dot(work.waves, work.waves), 1 / math.sqrt(dot(work.values[:size], work.values))
    for index in range(size):
        value, stored = np.float64(work.values[index]), table.rows[place(options.shape, work.slots[index], machine)]
        is_tail = work.slots[index] >= first_tail_row(options.shape)
        factor, damping = (options.tail_rate, _TAIL_DAMPING) if is_tail else (1.0, _DAMPING)
        squares = adagrad.accumulate_capped(stored, _KEEP, (cost * value) ** 2)
        work.steps[index] = adagrad.step(factor * rate, value, squares, damping)
        reach += work.steps[index] * value
    length = math.copysign(min(options.c * cost * _haste(state.losses), abs(gap) / reach), gap)
    add_scaled(row, length * wave_step, work.waves, len(work.waves))
    state.wave_weights.stamps[machine] = state.wave_weights.clock[0]
    for index in range(size):
        at = place(options.shape, work.slots[index], machine)
        table.rows[at, 0] += length * work.steps[index]
        table.stamps[at] = table.clock[0]


@inline
def _count(state: _State, classes: int, target: int, weight: float) -> float:
    """Returns the weight of all recent events."""
    state.table.clock[0] += 1
    state.wave_weights.clock[0] += 1
    state.class_weights[target] += weight
    total = 0.0
    for index in range(classes):
        state.class_weights[index] *= _KEEP_SHARES
        total += state.class_weights[index]
    return total


@kernel
def _run(state: _State, options: _Options, events: Encoded, targets: Targets, work: _Work, margins: Array) -> None:
    is_binary = options.shape.outputs == 1
    for event in range(len(margins)):
        z, target, classes = events.numbers.z[event], targets.values[event], targets.classes[event]
        size = sparse_row(options.shape, events.hashed, event, z, work.slots, work.values)
        if len(work.waves):
            filled = fold(events.hashed, event, work.folded)
            fourier.transform(
                options.frequencies, z, CLIP if options.shape.tails else np.inf, work.folded, filled, work.waves
            )
            unfold(work.folded, filled)
        is_learned, loss, total = np.isfinite(target), 0.0, 0.0
        if is_learned:
            classes = max(classes, int(target) + 1)
            total = _count(state, classes, int(target), targets.weights[event])
        for machine in range(1 if is_binary else classes):
            own = 1 if is_binary else machine
            margin, side = _margin(state, options.shape, work, size, machine), 1.0 if own == target else -1.0
            margins[event, own] = margin
            if is_learned and side * margin < 1:
                loss += min(1 - side * margin, _LARGEST_LOSS)
                share = (state.class_weights[own] + 1) / (total + 2)
                cost = targets.weights[event] / (2 * (share if side > 0 else 1 - share)) ** _BALANCE
                _push(state, options, work, size, machine, side - margin, cost)
        if is_binary:
            margins[event, 0] = -margins[event, 1]
        if is_learned:
            _note_loss(state, loss)


class Svm(Supervised):
    Settings = SvmSettings
    tasks = frozenset({"binary", "multiclass"})

    def __init__(self, settings: SvmSettings, layout: Layout) -> None:
        self._settings, self._calibration = settings, PlattScaling(layout.classes)
        self._gamma = settings.gamma or 2 / (len(layout.numbers) + len(layout.namespaces))
        self._token_columns = settings.token_columns if layout.namespaces else 0
        shape, components = RowShape.of(layout, settings.bins, True), settings.components * (settings.kernel == "rbf")
        columns = len(layout.numbers) + self._token_columns
        self._options = _Options(
            shape, fourier.frequencies(columns, components, self._gamma, settings.seed), settings.c, 1.0
        )
        self._state = _State(
            Table.zeros(shape.table_size, 2, np.float32),
            Table.zeros(shape.outputs, components + 1, np.float32),
            np.zeros(layout.classes),
            np.zeros(1, np.int64),
            np.zeros(2),
        )

    @classmethod
    def build(cls, settings: SvmSettings, layout: Layout) -> Learner:
        return CalibratedClassifier(cls, settings, layout)

    @property
    def state(self) -> State:
        return self._calibration.state | self._state._asdict()

    def learn(self, events: Encoded, targets: Targets) -> Array:
        margins, (slots, (values, steps)) = self._blank_answers(targets), row_buffers(events, 2)
        waves = np.empty(self._options.frequencies.shape[1], np.float32)
        work = _Work(slots[0], values, steps, Folded.empty(self._token_columns), waves)
        _run(self._state, self._options, events, targets, work, margins)
        return self._calibration.probabilities(margins, targets)

    def anneal(self, share: float) -> None:
        self._options = self._options._replace(c=share * self._settings.c, tail_rate=1 / max(share, 1e-3))

    def describe(self, legend: Legend) -> dict[str, Any]:
        return {
            "events_learned": int(self._state.table.clock[0]),
            "events_inside_margin": int(self._state.inside_margin[0]),
            "kernel": self._settings.kernel,
            "gamma": self._gamma if self._settings.kernel == "rbf" else None,
            "calibration": self._calibration.describe(legend.classes),
        }

    def inherit(self, old: Self, overlap: Overlap) -> bool:
        """Every Fourier feature depends on every field, so only a linear machine can change its fields."""
        if not np.array_equal(self._options.frequencies.ravel(), old._options.frequencies.ravel()):
            return False
        if self._settings.kernel == "rbf" and not overlap.keeps_points(self._settings.token_columns):
            return False
        if not inherit_rows(self._state.table, self._options.shape, old._state.table, old._options.shape, overlap):
            return False
        machines = np.arange(min(self._options.shape.outputs, old._options.shape.outputs))
        self._state.wave_weights.copy_rows(machines, old._state.wave_weights, machines)
        copy_arrays(self.state, old.state)
        self._calibration.inherit(old._calibration, overlap)
        return True
