"""The settings of the linear kinds, and the base class of the solvers that keep a table of weights."""

import math
from abc import abstractmethod
from collections import defaultdict
from typing import Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from stream_learner.config.base import LearnerSettings
from stream_learner.core.jit import Array, kernel
from stream_learner.core.merge import ChangedRows, Merge
from stream_learner.features.bins import MOST_FEATURES, UNSET_FLAG, TableShape, append_number
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.features.scaling import Scaled
from stream_learner.learners.base import DescribeContext, Horizon
from stream_learner.learners.common.supervised import HorizonLearner
from stream_learner.learners.common.target_scaling import TargetScaler
from stream_learner.learners.inheritance import LayoutChange
from stream_learner.tasks.base import MULTICLASS, REGRESSION

_SGD_SETTINGS = ("rate", "decay", "lambda", "alpha")


class LinearSettings(LearnerSettings):
    """The settings of the kinds `logistic` and `linear`."""

    model_config = ConfigDict(serialize_by_alias=True)

    solver: Literal["adaptive", "sgd", "exact"] = "adaptive"
    bins: bool = True
    intercept: bool = True
    rate: float = Field(default=0.2, gt=0, le=1e3)
    decay: float = Field(default=0.005, ge=0, le=1e3)
    penalty: float = Field(default=0.0, ge=0, le=1e6, alias="lambda")
    alpha: float = Field(default=0.0, ge=0, le=1)

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Any) -> Any:
        """Choose `sgd` if one of its settings is named. Only `adaptive` has bins without being asked."""
        solver = given.get("solver", "sgd" if given.keys() & _SGD_SETTINGS else "adaptive")
        return given if solver == "adaptive" else {"solver": solver, "bins": False} | dict(given)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.solver != "sgd" and (self.rate, self.decay, self.penalty, self.alpha) != (0.2, 0.005, 0, 0):
            raise ValueError(f"{', '.join(_SGD_SETTINGS)} are settings of solver: sgd")
        if self.solver == "exact" and (self.kind != "linear" or self.bins):
            raise ValueError("solver: exact is for kind: linear, without bins")
        return self


@kernel
def _number_features(shape: TableShape, z: Array, slots: Array, values: Array) -> None:
    for event in range(z.shape[0]):
        for field in range(z.shape[1]):
            append_number(shape, field, z[event, field], 0, slots[event, field], values[event, field])


class LinearModel(HorizonLearner):
    """A linear model with a row of `columns` for each feature, which `outputs_a_row` outputs share.

    This class describes, explains, merges and migrates it. A subclass is a solver, which learns and reads the rows.
    """

    Settings = LinearSettings

    def __init__(
        self, settings: LinearSettings, layout: Layout, columns: int, dtype: type[np.number], outputs_a_row: int = 1
    ) -> None:
        super().__init__(settings, layout)
        self._outputs_a_row, self._scaler = outputs_a_row, TargetScaler(layout.link, settings.intercept)
        groups = math.ceil(layout.outputs / outputs_a_row)
        self._shape = TableShape.of(layout, groups, settings.bins, settings.intercept)
        self.state.include(self._scaler.state)
        self._class_counts = self.state.zeros("class_counts", max(layout.classes, 1), dtype=np.int64)
        self._table = self.state.table("table", self._shape.axis(layout), columns, dtype)

    @abstractmethod
    def _weights(self, slots: Array, output: int, horizon: Horizon) -> Array:
        """Return the weights of these slots of a sparse row, as `predict` uses them."""

    @abstractmethod
    def _merge_solver(self, merge: Merge, rows: ChangedRows) -> None:
        """Merge the arrays that only this solver has."""

    @abstractmethod
    def _mark_unseen(self, output: int) -> None:
        """Give a class the intercept of one that has long failed to come."""

    def _base_margin(self, output: int) -> float:
        """Return what the solver adds to an output's intercept."""
        return 0.0

    def _flags(self) -> Array:
        """Say which number fields give no feature when they are 0."""
        return np.zeros(len(self.layout.numbers), np.bool_)

    @property
    def _outputs(self) -> int:
        return self.class_count if self.layout.link == MULTICLASS else 1

    def describe(self, context: DescribeContext) -> dict[str, Any]:
        link, stamps = self.layout.link, self._table.stamps
        report: dict[str, Any] = {"solver": self.settings.solver, "events_learned": int(self._table.clock[0])}
        if link != REGRESSION:
            report["class_counts"] = dict(zip(context.class_names, self._class_counts.tolist(), strict=False))
        named = {name: slot for name, slot in context.slots.items() if stamps[slot]}
        by_output = [self._coefficients(context.scale, named, output) for output in range(self._outputs)]
        for key in ("intercept", "coefficients", "scaled_coefficients"):
            values = [found[key] for found in by_output]
            report[key] = dict(zip(context.class_names, values, strict=True)) if link == MULTICLASS else values[0]
        names_by_slot = defaultdict(list)
        for name, slot in named.items():
            names_by_slot[slot].append(name)
        used_rows = np.flatnonzero(stamps[: self._shape.first_own])
        named_rows = np.add.outer(list(names_by_slot), np.arange(self._outputs) // self._outputs_a_row)
        report["collisions"] = [names for names in names_by_slot.values() if len(names) > 1]
        return report | {"unnamed_slots": int(np.count_nonzero(~np.isin(used_rows, named_rows)))}

    def _coefficients(self, scale: Scaled, named: dict[str, int], output: int) -> dict[str, Any]:
        """Return one output's intercept, and its coefficients for the numbers and for the `named` slots.

        With bins, a number's coefficient is the slope from one unit below its origin to one above.
        For a flag, it is the step from 0 to 1. `scale` is that of an event whose numbers are all 1.
        """
        numbers, flags = self.layout.numbers, self._flags()
        probes = np.vstack([np.outer([-1.0, 0.0, 1.0], np.ones(len(numbers))), scale.z])
        below, at_origin, above, at_one = self._effects(probes, output, "far")
        slopes = np.where(flags, at_one * scale.units, (above - below) / 2)
        missing = {f"{name} is missing": self._shape.missing_row(field) for field, name in enumerate(numbers)}
        rows = named | {name: row for name, row in missing.items() if self._table.stamps[row]}
        *others, intercept = self._weights(np.array([*rows.values(), self._shape.first_own], np.uint32), output, "far")
        intercept += np.where(flags, at_one * scale.origins, at_origin).sum() + self._base_margin(output)
        mean, deviation = self._scaler.current_scale()
        per_unit = np.divide(slopes, scale.units, out=np.zeros(len(numbers)), where=scale.units > 0)
        names = [*numbers, *rows]
        return {
            "intercept": float(mean + deviation * (intercept - per_unit @ scale.origins)),
            "coefficients": dict(zip(names, (deviation * np.r_[per_unit, others]).tolist(), strict=True)),
            "scaled_coefficients": dict(zip(names, np.r_[slopes, others].tolist(), strict=True)),
        }

    def _effects(self, z: Array, output: int, horizon: Horizon) -> Array:
        """Return what each of [events, number fields] adds to a margin."""
        slots, values = (np.zeros((*z.shape, MOST_FEATURES), dtype) for dtype in (np.uint32, np.float32))
        _number_features(self._shape, z, slots, values)
        return (self._weights(slots.ravel(), output, horizon).reshape(slots.shape) * values).sum(axis=2)

    def contributions(self, events: Encoded, horizon: Horizon, choices: Array) -> Array:
        """Count a number against its origin, by default its mean, and a class against the mean of all classes."""
        link, flags, hashed = self.layout.link, self._flags(), events.hashed
        z = np.where(flags & (events.numbers.raw == 0), UNSET_FLAG, events.numbers.z)
        origin, spans = np.where(flags, UNSET_FLAG, 0.0)[None], len(hashed.starts) - 1
        span_of_token = np.repeat(np.arange(spans), np.diff(hashed.starts))  # a span is one event's namespace
        found = np.zeros((len(z), z.shape[1] + len(hashed.kinds)))
        for output in range(self._outputs):
            numbers = self._effects(z, output, horizon) - self._effects(origin, output, horizon)
            tokens = np.bincount(span_of_token, self._weights(hashed.slots, output, horizon) * hashed.values, spans)
            if link == REGRESSION:
                factors = np.full(len(z), self._scaler.current_scale()[1])
            else:
                factors = (choices == output) - 1 / self._outputs if link == MULTICLASS else 2.0 * choices - 1
            found += factors[:, None] * np.hstack([numbers, tokens.reshape(len(z), len(hashed.kinds))])
        return found

    def merge(self, own: Self, merge: Merge, scale: Scaled) -> None:
        """Average a row that others changed too by the trainers' shares. Summing their steps would diverge."""
        rows = merge.rows("table")
        stored, shares = self._table.rows[rows.indices], np.where(rows.is_contested, merge.share, 1)[:, None]
        rows.write((1 - shares) * stored + shares * rows.own)
        merge.add("class_counts")
        self._scaler.merge(merge)
        self._merge_solver(merge, rows)

    def inherit(self, old: Self, change: LayoutChange) -> bool:
        ours, theirs = ((one.settings.bins, one.settings.intercept, one.layout.scaling) for one in (self, old))
        needs_intercept = change.added_classes and not self.settings.intercept
        if ours != theirs or needs_intercept or not self.state.carry_over(old.state):
            return False
        for added in change.added_classes:
            self._mark_unseen(added)
        return True
