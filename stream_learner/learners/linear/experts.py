"""The experts of the adaptive model: four linear models that differ only in their learning rate and its decay.

Each descends its own loss by AdaGrad. With g = (response - target) x for each feature of an event:

    G = decay G + g^2        w -= rate g / (|x| sqrt(G + 0.5))

A feature's four weights are the lanes of one SIMD vector, so that four experts cost little more than one. In a
multiclass task, a *group* of four classes shares a row of the table, and is computed with as one longer vector.

A row also keeps what it had at the `near` and `far` snapshots. Those use running averages of the weights, because the
latest ones jitter: with rare clicks, by a tenth of the mean score. Averages and snapshots are lazy: a row's are
brought up to date only when it next changes.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.core.simd import (
    LANES,
    ONE_SET,
    Sets,
    Vector,
    exp,
    load,
    load_sets,
    maximum,
    minimum,
    store,
    total,
    zeros,
)
from stream_learner.core.state import Table
from stream_learner.features.bins import SparseRow, TableShape, is_tail, table_row
from stream_learner.learners.common import adagrad
from stream_learner.learners.common.horizons import FAR, NEAR, NEXT
from stream_learner.learners.common.links import LARGEST_MARGIN, output_target
from stream_learner.learners.common.target_scaling import EventTarget
from stream_learner.tasks.base import BINARY, MULTICLASS, REGRESSION

EXPERTS, CLASSES_A_GROUP = LANES, 4
_RATES = np.array([0.3, 1.2, 0.7, 2.5], np.float32)
_DECAYS = np.array([1.0, 1.0, 0.99, 0.9], np.float32)
_DAMPING = 0.5
_TAIL_RATE, _TAIL_DAMPING = 4.0, 400.0  # a tail's first events may be glitches, but all its events are few
_NEGLIGIBLE_ERROR = 1e-4  # the classes of a group are not updated if their errors are this small together
VECTORS = 5  # in a row: the weights, G, and the averages for each horizon in turn
_WEIGHTS, _SQUARES, _AVERAGES = range(3)


class AdaptiveModel(NamedTuple):
    """The adaptive model as its kernels take it: its state, and then what is fixed."""

    table: Table
    stackers: Array  # for each horizon
    ticks: Array  # for each horizon: the clock at its snapshot, which for `next` is now
    averaging: Array  # [horizons, experts]: the share of an average that one event replaces, at the snapshot
    base_margins: Array  # [horizons, classes]: the logarithm of one more than a class's weight, at the snapshot
    class_weights: Array
    class_counts: Array
    far_scale: Array  # [the number fields and then the target, (mean, deviation)], at the `far` snapshot
    non_flag_counts: Array  # for each number field: how many values were neither 0 nor 1
    detector: Array  # of changes of concept
    shape: TableShape  # its outputs are groups
    group: Sets  # an item for each output of a group
    is_binary: bool


def weight_columns(output: int) -> Array:
    """Return where a row of a multiclass task holds a class's weights and their averages."""
    columns = np.arange(VECTORS * CLASSES_A_GROUP * EXPERTS).reshape(VECTORS, CLASSES_A_GROUP, EXPERTS)
    return np.delete(columns[:, output % CLASSES_A_GROUP], _SQUARES, axis=0).ravel()


@inline
def link_of(model: AdaptiveModel) -> int:
    """Return the task's link. Whether it is MULTICLASS is known when compiling, which spares a kernel that code."""
    return MULTICLASS if len(model.group) > 1 else BINARY if model.is_binary else REGRESSION


@inline
def _group_count(model: AdaptiveModel, outputs: int) -> int:
    return (outputs + len(model.group) - 1) // len(model.group)


@inline
def _averages(stored: Array, group: Sets, elapsed: int, averaging: Vector) -> Vector:
    """Return a row's running averages as they are `elapsed` events after its last change."""
    averages = load_sets(stored, _AVERAGES, group)
    return averages + (load_sets(stored, _WEIGHTS, group) - averages) * minimum(averaging * elapsed, 1)


@inline
def weights_at(model: AdaptiveModel, at: np.uint64, snapshot: int, is_averaged: bool) -> Vector:
    """Return the latest weights in a row of the table, or their averages as they were at a horizon's snapshot."""
    stored = model.table.rows[at]
    if not is_averaged:
        return load_sets(stored, _WEIGHTS, model.group)
    elapsed = model.ticks[snapshot] - model.table.stamps[at]
    if elapsed < 0:  # the row has changed since the snapshot
        return load_sets(stored, _AVERAGES + snapshot, model.group)
    return _averages(stored, model.group, elapsed, load(model.averaging, snapshot))


@inline
def write_margins(
    model: AdaptiveModel, row: SparseRow, snapshot: int, is_averaged: bool, outputs: int, margins: Array
) -> None:
    """Write an event's `margins`, which are [outputs, experts], under the weights that `weights_at` gives."""
    for group in range(_group_count(model, outputs)):
        sums = zeros(np.float32, model.group)
        for index in range(np.uint64(len(row.slots))):
            at = table_row(model.shape, row.slots[index], group)
            sums = sums + weights_at(model, at, snapshot, is_averaged) * row.values[index]
        store(margins, group, sums)


@inline
def to_errors(model: AdaptiveModel, target: EventTarget, margins: Array) -> None:
    """Turn each expert's margins into its own weighted errors, in place."""
    link, denominators = link_of(model), zeros(np.float32, ONE_SET)
    if link != MULTICLASS:  # the sigmoid is odds / (1 + odds), and the identity is margin / 1
        denominators = denominators + 1
    if link != REGRESSION:
        for output in range(target.outputs):
            odds = exp(minimum(maximum(load(margins, output), -LARGEST_MARGIN), LARGEST_MARGIN))
            store(margins, output, odds)
            denominators = denominators + odds
    scale = target.weight / denominators
    for output in range(target.outputs):
        wanted = target.weight * output_target(link, target.value, output)
        store(margins, output, load(margins, output) * scale - wanted)
    for padding in range(len(model.group) - 1):  # the rest of the last group must not move
        store(margins, target.outputs + padding, zeros(np.float32, ONE_SET))


@inline
def _save_snapshots(model: AdaptiveModel, stored: Array, stamp: int) -> None:
    """Before a row first changes after a snapshot, keep the averages that it had then."""
    for snapshot in (NEAR, FAR):
        if stamp <= model.ticks[snapshot]:
            averages = _averages(stored, model.group, model.ticks[snapshot] - stamp, load(model.averaging, snapshot))
            store(stored, _AVERAGES + snapshot, averages)


@inline
def descend(model: AdaptiveModel, row: SparseRow, outputs: int, all_errors: Array) -> None:
    """Take one AdaGrad step for every expert, from the errors of `to_errors`."""
    table, norm = model.table, np.float32(1e-9)
    for index in range(np.uint64(len(row.values))):
        norm += row.values[index] * row.values[index]
    rates, decays, averaging = load(_RATES, 0) / math.sqrt(norm), load(_DECAYS, 0), load(model.averaging, NEXT)
    now, latest_snapshot = table.clock[0], max(model.ticks[NEAR], model.ticks[FAR])
    for group in range(_group_count(model, outputs)):
        errors = load_sets(all_errors, group, model.group)
        if link_of(model) == MULTICLASS and total(errors * errors) < _NEGLIGIBLE_ERROR**2:
            continue
        for index in range(np.uint64(len(row.slots))):
            at = table_row(model.shape, row.slots[index], group)
            stored, stamp = table.rows[at], table.stamps[at]
            if stamp <= latest_snapshot:
                _save_snapshots(model, stored, stamp)
            weights, gradients = load_sets(stored, _WEIGHTS, model.group), errors * row.values[index]
            squares = adagrad.accumulate(load_sets(stored, _SQUARES, model.group), decays, gradients * gradients)
            store(stored, _AVERAGES, _averages(stored, model.group, now - stamp, averaging))
            store(stored, _SQUARES, squares)
            if is_tail(model.shape, row.slots[index]):
                store(stored, _WEIGHTS, weights - adagrad.step(_TAIL_RATE * rates, gradients, squares, _TAIL_DAMPING))
            else:
                store(stored, _WEIGHTS, weights - adagrad.step(rates, gradients, squares, _DAMPING))
            table.stamps[at] = now


@inline
def take_snapshot(model: AdaptiveModel, horizon: int) -> None:
    """Start a horizon's snapshot now. No weight is copied until its row next changes."""
    model.ticks[horizon] = model.ticks[NEXT]
    store(model.averaging, horizon, load(model.averaging, NEXT))
    for label in range(len(model.class_weights)):
        model.base_margins[horizon, label] = model.base_margins[NEXT, label]
