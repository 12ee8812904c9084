"""A support vector machine: the hinge loss, one class against all others, with Platt's probabilities.

An event inside the margin moves the weights by a passive-aggressive step (PA-I of Crammer et al., 2006) in AdaGrad's
metric: up to the margin, and no further than its cost allows. The RBF kernel's random Fourier features join the
linear ones, since a few hundred of them cannot stand for thousands of words and categories.

A *machine* tells one class from the others; a binary task has only that of the second class.
A rarer class costs more. Otherwise the best hinge loss on noisy, lopsided classes is a constant, which ranks nothing.
"""

import math
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from stream_learner.config.base import LearnerSettings
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.simd import add_scaled, dot
from stream_learner.core.state import Table
from stream_learner.features.bins import SparseRow, TableShape, is_tail, row_buffers, sparse_row, table_row
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.features.scaling import CLIP
from stream_learner.learners.base import DescribeContext, Learner
from stream_learner.learners.common import adagrad
from stream_learner.learners.common.calibrated import CalibratedClassifier
from stream_learner.learners.common.folding import Folded, clear, fold_tokens
from stream_learner.learners.common.platt import PlattScaling
from stream_learner.learners.common.supervised import Supervised
from stream_learner.learners.inheritance import LayoutChange
from stream_learner.learners.svm import fourier
from stream_learner.tasks.labels import Targets

_FOURIER_RATE = 3.0  # against 1 for the linear features
_DECAY, _DAMPING, _TAIL_DAMPING = 0.999, 0.1, 400.0
_BALANCE, _CLASS_DECAY = 0.75, 0.9997  # at a balance of 1, each side of a machine would cost the same in all
_RECENT, _USUAL = range(2)  # in `losses`
_LOSS_MEMORIES = 200, 7000  # in events
_LARGEST_LOSS, _LARGEST_STEP_FACTOR = 4.0, 10.0


class SvmSettings(LearnerSettings):
    """The settings of the kind `svm`."""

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


class _SvmModel(NamedTuple):
    table: Table  # for each linear feature and machine: the weight, and AdaGrad's sum
    fourier_weights: Table  # for each machine: those of the Fourier features, and AdaGrad's sum
    class_weights: Array  # of recent events
    inside_margin: Array  # how many events were
    losses: Array  # the mean hinge loss of recent events, and the usual one
    shape: TableShape
    frequencies: Array
    c: float
    tail_rate: float  # it undoes any annealing, because the tails' events are few


class _SvmWorkspace(NamedTuple):
    slots: Array  # with `values`, the buffers of a sparse row
    values: Array
    steps: Array  # for each of the values
    folded: Folded
    fourier_features: Array  # none for a linear kernel


@inline
def _margin(model: _SvmModel, row: SparseRow, work: _SvmWorkspace, machine: int) -> float:
    margin = dot(work.fourier_features, model.fourier_weights.rows[machine])
    for index, slot in enumerate(row.slots):
        margin += row.values[index] * model.table.rows[table_row(model.shape, slot, machine), 0]
    return margin


@inline
def _step_factor(losses: Array) -> float:
    """Return how much steps grow while the loss is above what is usual. The hinge's own do not grow with the error."""
    return min(max((losses[_RECENT] / (losses[_USUAL] + 0.01)) ** 4, 1.0), _LARGEST_STEP_FACTOR)


@inline
def _update(model: _SvmModel, row: SparseRow, work: _SvmWorkspace, machine: int, gap: float, cost: float) -> None:
    """Move the event's margin by up to `gap`: find AdaGrad's direction, and then how far to go in it."""
    table, weights, features = model.table, model.fourier_weights.rows[machine], work.fourier_features
    fourier_step = adagrad.step(_FOURIER_RATE, 1.0, adagrad.accumulate_capped(weights, _DECAY, cost * cost), _DAMPING)
    margin_change, rate = fourier_step * dot(features, features), 1 / math.sqrt(dot(row.values, row.values))
    for index, slot in enumerate(row.slots):
        value, stored = np.float64(row.values[index]), table.rows[table_row(model.shape, slot, machine)]
        factor, damping = (model.tail_rate, _TAIL_DAMPING) if is_tail(model.shape, slot) else (1.0, _DAMPING)
        squares = adagrad.accumulate_capped(stored, _DECAY, (cost * value) ** 2)
        work.steps[index] = adagrad.step(factor * rate, value, squares, damping)
        margin_change += work.steps[index] * value
    length = math.copysign(min(model.c * cost * _step_factor(model.losses), abs(gap) / margin_change), gap)
    add_scaled(weights, length * fourier_step, features, len(features))
    model.fourier_weights.stamps[machine] = model.fourier_weights.clock[0]
    for index, slot in enumerate(row.slots):
        at = table_row(model.shape, slot, machine)
        table.rows[at, 0] += length * work.steps[index]
        table.stamps[at] = table.clock[0]


@inline
def _count_event(model: _SvmModel, classes: int, label: int, weight: float) -> float:
    """Advance the clocks, update the classes' weights, and return their sum."""
    model.table.clock[0] += 1
    model.fourier_weights.clock[0] += 1
    model.class_weights[label] += weight
    total = 0.0
    for index in range(classes):
        model.class_weights[index] *= _CLASS_DECAY
        total += model.class_weights[index]
    return total


@inline
def _add_loss(model: _SvmModel, loss: float) -> None:
    model.inside_margin[0] += loss > 0
    for span in (_RECENT, _USUAL):
        model.losses[span] += (loss - model.losses[span]) / min(model.table.clock[0], _LOSS_MEMORIES[span])


@kernel
def _run(model: _SvmModel, events: Encoded, targets: Targets, work: _SvmWorkspace, margins: Array) -> None:
    """Write each event's margin for each class, and learn the event if it has a target."""
    is_binary, limit = model.shape.outputs == 1, CLIP if model.shape.is_standardised else np.inf
    for event in range(len(margins)):
        z, target, classes = events.numbers.z[event], targets.values[event], targets.classes[event]
        row = sparse_row(model.shape, events.hashed, event, z, work.slots, work.values)
        if len(work.fourier_features):
            tokens = fold_tokens(events.hashed, event, work.folded)
            fourier.transform(model.frequencies, z, limit, tokens, work.fourier_features)
            clear(tokens)
        is_learned, loss, total_weight = np.isfinite(target), 0.0, 0.0
        if is_learned:
            classes = max(classes, int(target) + 1)
            total_weight = _count_event(model, classes, int(target), targets.weights[event])
        for machine in range(1 if is_binary else classes):
            label = 1 if is_binary else machine
            margin, side = _margin(model, row, work, machine), 1.0 if label == target else -1.0
            margins[event, label] = margin
            if is_learned and side * margin < 1:
                loss += min(1 - side * margin, _LARGEST_LOSS)
                share = (model.class_weights[label] + 1) / (total_weight + 2)
                cost = targets.weights[event] / (2 * (share if side > 0 else 1 - share)) ** _BALANCE
                _update(model, row, work, machine, side - margin, cost)
        if is_binary:
            margins[event, 0] = -margins[event, 1]
        if is_learned:
            _add_loss(model, loss)


class Svm(Supervised):
    """The kind `svm`, which is always wrapped in a `CalibratedClassifier`."""

    Settings = SvmSettings
    tasks = frozenset({"binary", "multiclass"})

    def __init__(self, settings: SvmSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        self._gamma = settings.gamma or 2 / (len(layout.numbers) + len(layout.namespaces))
        self._token_columns = settings.token_columns if layout.namespaces else 0
        columns = len(layout.numbers) + self._token_columns
        components = settings.components if settings.kernel == "rbf" else 0
        self.frequencies = fourier.frequencies(columns, components, self._gamma, settings.seed)
        self._platt, shape = PlattScaling(layout.classes), TableShape.of(layout, layout.outputs, settings.bins)
        self.state.include(self._platt.state)
        self._model = _SvmModel(
            table=self.state.table("table", shape.axis(layout), 2, np.float32),
            fourier_weights=self.state.table("wave_weights", shape.outputs, components + 1, np.float32),
            class_weights=self.state.zeros("class_weights", layout.classes),
            inside_margin=self.state.zeros("inside_margin", 1, dtype=np.int64),
            losses=self.state.zeros("losses", 2),
            shape=shape,
            frequencies=self.frequencies,
            c=settings.c,
            tail_rate=1.0,
        )

    @classmethod
    def build(cls, settings: SvmSettings, layout: Layout) -> Learner:
        return CalibratedClassifier(cls, settings, layout)

    def learn(self, events: Encoded, targets: Targets) -> Array:
        margins, (slots, values) = self.blank_answers(targets), row_buffers(events)
        features = np.empty(self.frequencies.shape[1], np.float32)
        work = _SvmWorkspace(slots, values, np.empty_like(values), Folded.empty(self._token_columns), features)
        _run(self._model, events, targets, work, margins)
        return self._platt.probabilities(margins, targets)

    def anneal(self, share: float) -> None:
        self._model = self._model._replace(c=share * self.settings.c, tail_rate=1 / max(share, 1e-3))

    def describe(self, context: DescribeContext) -> dict[str, Any]:
        return {
            "events_learned": int(self._model.table.clock[0]),
            "events_inside_margin": int(self._model.inside_margin[0]),
            "kernel": self.settings.kernel,
            "gamma": self._gamma if self.settings.kernel == "rbf" else None,
            "calibration": self._platt.describe(context.class_names),
        }

    def inherit(self, old: Self, change: LayoutChange) -> bool:
        """Inherit across a change of fields only with a linear kernel: each Fourier feature depends on every field."""
        if not np.array_equal(self.frequencies.ravel(), old.frequencies.ravel()):
            return False
        if self.settings.kernel == "rbf" and not change.keeps_points(self.settings.token_columns):
            return False
        is_alike = (self.settings.bins, self.layout.scaling) == (old.settings.bins, old.layout.scaling)
        if not (is_alike and self.state.carry_over(old.state)):
            return False
        self._platt.mark_unseen(change.added_classes)
        return True
