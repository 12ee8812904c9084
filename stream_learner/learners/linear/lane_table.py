"""The adaptive model's weights: four lanes for each feature and output.

Each lane descends its own loss. With g = (response - target) x for each feature of an event:

    G = decay G + g^2        w -= rate g / (|x| sqrt(G + 0.5))

A row also keeps what it had at the last `near` and `far` snapshots. Those two use running averages of
the weights, because the latest ones jitter: with rare clicks, by a tenth of the mean score.

In a multiclass task, a row holds the lanes of four classes, which are computed with as one vector.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.core.simd import LANES, Sets, Vector, load, load_sets, minimum, store, total
from stream_learner.core.state import Table
from stream_learner.features.bins import RowShape, first_tail_row, place, row_buffers
from stream_learner.features.encoded import Encoded
from stream_learner.learners.common import adagrad
from stream_learner.learners.common import stacking as blend
from stream_learner.learners.common.horizons import FAR, NEAR, NEXT
from stream_learner.tasks.base import BINARY, MULTICLASS, REGRESSION

_RATES = np.array([0.3, 1.2, 0.7, 2.5], np.float32)
_DECAYS = np.array([1.0, 1.0, 0.99, 0.9], np.float32)
_DAMPING = 0.5
_TAIL_HASTE, _TAIL_DAMPING = 4.0, 400.0  # a tail's first events may be glitches, but all its events are few
_NEGLIGIBLE_ERROR = 1e-4  # the classes of a row are not updated if their errors are this small together
CLASSES_A_ROW = 4
ZEROS = np.zeros(CLASSES_A_ROW * LANES, np.float32)

VECTORS = 5  # in a row
_WEIGHTS, _SQUARES, _AVERAGES, _NEAR_AVERAGES, _FAR_AVERAGES = range(VECTORS)


class State(NamedTuple):
    table: Table
    blends: Array  # for each horizon
    ticks: Array  # for each horizon: the clock when its weights were current
    averaging: Array  # likewise: the share of each lane's average that one event replaces
    base_margins: Array  # likewise: for each class, the logarithm of one more than its mass
    masses: Array  # the weight of each class
    far_scaling: Array  # [number fields and the target, (mean, deviation)]
    other_values: Array  # for each number field: how many were neither 0 nor 1
    changes: Array  # the detector of changes of concept
    class_counts: Array


class Task(NamedTuple):
    is_binary: bool
    group: Sets  # the outputs that share a row
    shape: RowShape  # its outputs are such groups
    is_standardised: bool


class Row(NamedTuple):
    """One event's features, and room to work."""

    slots: Array
    values: Array
    lanes: Array  # [outputs, LANES]: margins, and later errors
    margins: Array  # [outputs, the blend's inputs]
    responses: Array  # [outputs]
    z: Array

    @classmethod
    def pair(cls, events: Encoded, outputs: int) -> tuple[Self, Self]:
        """One row for the current weights, and one for older ones."""
        slots, values = row_buffers(events, 2)
        lanes = np.empty((2, outputs + CLASSES_A_ROW, LANES), np.float32)
        room = np.empty((outputs, blend.WIDTH)), np.empty(outputs), np.empty(events.numbers.z.shape[1])
        return cls(slots[0], values[0], lanes[0], *room), cls(slots[1], values[1], lanes[1], *room)


def weight_columns(output: int) -> Array:
    """Where a row of a multiclass task holds a class's weights and their averages."""
    columns = np.arange(VECTORS * CLASSES_A_ROW * LANES).reshape(VECTORS, CLASSES_A_ROW, LANES)
    return np.delete(columns[:, output % CLASSES_A_ROW], _SQUARES, axis=0).ravel()


@inline
def link_of(task: Task) -> int:
    """Whether it is MULTICLASS is known when compiling, so no kernel carries the other tasks' code."""
    return MULTICLASS if len(task.group) > 1 else BINARY if task.is_binary else REGRESSION


@inline
def _groups(task: Task, outputs: int) -> int:
    return (outputs + len(task.group) - 1) // len(task.group)


@inline
def _average(stored: Array, group: Sets, untouched: int, per_event: Vector) -> Vector:
    """A row's running averages, brought up to date after `untouched` events."""
    averages = load_sets(stored, _AVERAGES, group)
    return averages + (load_sets(stored, _WEIGHTS, group) - averages) * minimum(per_event * untouched, 1)


@inline
def lane_margins(state: State, task: Task, moment: int, is_averaged: bool, size: int, outputs: int, row: Row) -> None:
    """Of the model as it was at one horizon's snapshot, which for `next` is now."""
    table, tick, per_event = state.table, state.ticks[moment], load(state.averaging, moment)
    for group in range(_groups(task, outputs)):
        sums = load_sets(ZEROS, 0, task.group)
        for index in range(np.uint64(size)):
            at = place(task.shape, row.slots[index], group)
            if not is_averaged:
                weights = load_sets(table.rows[at], _WEIGHTS, task.group)
            elif table.stamps[at] > tick:
                weights = load_sets(table.rows[at], _AVERAGES + moment, task.group)
            else:
                weights = _average(table.rows[at], task.group, tick - table.stamps[at], per_event)
            sums = sums + weights * row.values[index]
        store(row.lanes, group, sums)


@inline
def descend(state: State, task: Task, size: int, outputs: int, row: Row) -> None:
    """One step of every lane, from the errors in `row.lanes`."""
    table, norm = state.table, np.float32(1e-9)
    for index in range(np.uint64(size)):
        norm += row.values[index] * row.values[index]
    rates, decays = load(_RATES, 0) / math.sqrt(norm), load(_DECAYS, 0)
    now, near, far = table.clock[0], state.ticks[NEAR], state.ticks[FAR]
    first_tail = first_tail_row(task.shape)
    per_event, latest_snapshot = load(state.averaging, NEXT), max(near, far)
    for group in range(_groups(task, outputs)):
        errors = load_sets(row.lanes, group, task.group)
        if link_of(task) == MULTICLASS and total(errors * errors) < _NEGLIGIBLE_ERROR**2:
            continue
        for index in range(np.uint64(size)):
            at = place(task.shape, row.slots[index], group)
            stored, stamp = table.rows[at], table.stamps[at]
            if stamp <= latest_snapshot:
                if stamp <= near:
                    store(
                        stored, _NEAR_AVERAGES, _average(stored, task.group, near - stamp, load(state.averaging, NEAR))
                    )
                if stamp <= far:
                    store(stored, _FAR_AVERAGES, _average(stored, task.group, far - stamp, load(state.averaging, FAR)))
            weights, gradients = load_sets(stored, _WEIGHTS, task.group), errors * row.values[index]
            squares = adagrad.accumulate(load_sets(stored, _SQUARES, task.group), decays, gradients * gradients)
            store(stored, _AVERAGES, _average(stored, task.group, now - stamp, per_event))
            store(stored, _SQUARES, squares)
            if row.slots[index] < first_tail:
                store(stored, _WEIGHTS, weights - adagrad.step(rates, gradients, squares, _DAMPING))
            else:
                store(stored, _WEIGHTS, weights - adagrad.step(_TAIL_HASTE * rates, gradients, squares, _TAIL_DAMPING))
            table.stamps[at] = now


@inline
def take_snapshot(state: State, horizon: int) -> None:
    state.ticks[horizon] = state.ticks[NEXT]
    store(state.averaging, horizon, load(state.averaging, NEXT))
    for index in range(len(state.masses)):
        state.base_margins[horizon, index] = state.base_margins[NEXT, index]


@inline
def current_weights(state: State, task: Task, at: np.uint64, is_averaged: bool) -> Vector:
    stored, untouched = state.table.rows[at], state.ticks[NEXT] - state.table.stamps[at]
    if is_averaged:
        return _average(stored, task.group, untouched, load(state.averaging, NEXT))
    return load_sets(stored, _WEIGHTS, task.group)
