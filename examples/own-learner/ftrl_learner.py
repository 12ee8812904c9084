"""FTRL-Proximal logistic regression (McMahan et al., 2013), as a kind in a package of its own.

Each feature keeps a sum of adjusted gradients z and a sum of squared gradients n. Its weight is

    w = 0 if |z| <= l1, else -(z - sign(z) l1) / ((1 + sqrt(n)) / rate)
"""

import math
from typing import Any

import numpy as np
from pydantic import Field

from stream_learner.config.base import LearnerSettings
from stream_learner.core.axes import Concat, Slots
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.state import Table
from stream_learner.features.encoded import Encoded, Layout, event_span
from stream_learner.features.scaling import clipped
from stream_learner.learners.base import DescribeContext
from stream_learner.learners.common.supervised import Supervised
from stream_learner.learners.inheritance import LayoutChange
from stream_learner.tasks.labels import Targets

_Z, _N = range(2)
_LARGEST_MARGIN = 30.0


class FtrlSettings(LearnerSettings):
    """The keys that `kind: ftrl` takes."""

    rate: float = Field(default=0.2, gt=0)
    l1: float = Field(default=0.1, ge=0)


@inline
def _weight(row: Array, rate: float, l1: float) -> float:
    return -math.copysign(max(abs(row[_Z]) - l1, 0.0), row[_Z]) * rate / (1 + math.sqrt(row[_N]))


@inline
def _features(events: Encoded, event: int, table_size: int, rows: Array, values: Array) -> int:
    """Write the table row and the value of each of one event's features, and return how many there are."""
    start, end = event_span(events.hashed, event)
    for index in range(end - start):
        rows[index], values[index] = events.hashed.slots[start + index], events.hashed.values[start + index]
    size, numbers = end - start, events.numbers.z[event]
    for field, z in enumerate(numbers):
        rows[size], values[size] = table_size - 1 - len(numbers) + field, 0.0 if np.isnan(z) else clipped(z)
        size += 1
    rows[size], values[size] = table_size - 1, 1.0
    return size + 1


@kernel
def _run(
    table: Table, rate: float, l1: float, events: Encoded, targets: Targets, rows: Array, values: Array, out: Array
) -> None:
    """Answer each event, and then learn it if it has a target. `rows` and `values` are a workspace."""
    for event in range(len(out)):
        size, margin = _features(events, event, len(table.rows), rows, values), 0.0
        for index in range(size):
            margin += values[index] * _weight(table.rows[rows[index]], rate, l1)
        chance = 1 / (1 + math.exp(-min(max(margin, -_LARGEST_MARGIN), _LARGEST_MARGIN)))
        out[event, 0], out[event, 1] = 1 - chance, chance
        if not np.isfinite(targets.values[event]):
            continue
        table.clock[0] += 1
        for index in range(size):
            row, gradient = (
                table.rows[rows[index]],
                targets.weights[event] * (chance - targets.values[event]) * values[index],
            )
            growth = (math.sqrt(row[_N] + gradient**2) - math.sqrt(row[_N])) / rate
            row[_Z] += gradient - growth * _weight(row, rate, l1)
            row[_N] += gradient**2
            table.stamps[rows[index]] = table.clock[0]  # so that the next delta has this row


class Ftrl(Supervised):
    """Logistic regression whose L1 penalty leaves most weights at zero."""

    Settings = FtrlSettings
    tasks = frozenset({"binary"})

    def __init__(self, settings: FtrlSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        rows = Concat(Slots(layout.slots, layout.namespaces), layout.numbers, 1)  # the last is the intercept's
        self._table = self.state.table("table", rows, 2)

    def learn(self, events: Encoded, targets: Targets) -> Array:
        most_features = len(events.hashed.slots) + len(self.layout.numbers) + 1
        rows, values, out = np.empty(most_features, np.int64), np.empty(most_features), self.blank_answers(targets)
        _run(self._table, self.settings.rate, self.settings.l1, events, targets, rows, values, out)
        return out

    def describe(self, context: DescribeContext) -> dict[str, Any]:
        weights_in_use = np.count_nonzero(np.abs(self._table.rows[:, _Z]) > self.settings.l1)
        return {"events_learned": int(self._table.clock[0]), "weights_in_use": int(weights_in_use)}

    def inherit(self, old: "Ftrl", change: LayoutChange) -> bool:
        """The table's axes let `migrate` keep what was learned when fields or bits change."""
        is_alike = (self.settings, self.layout.scaling) == (old.settings, old.layout.scaling)
        return is_alike and self.state.carry_over(old.state)
