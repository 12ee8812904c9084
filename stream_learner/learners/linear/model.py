"""What the linear models share: their settings, their table's shape, the target's scale, and their coefficients."""

from abc import abstractmethod
from collections import defaultdict
from typing import Any, Literal, Self, cast

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from stream_learner.config.base import LearnerSettings
from stream_learner.core.jit import Array, kernel
from stream_learner.core.merge import Merge, Rows
from stream_learner.core.state import State, Table
from stream_learner.features.bins import MOST_FEATURES, UNSET_FLAG, RowShape, number_row
from stream_learner.features.encoded import Encoded, Layout
from stream_learner.features.scaling import Scaled
from stream_learner.learners.base import Horizon, Legend
from stream_learner.learners.common.supervised import HorizonLearner
from stream_learner.learners.common.target_scaling import TargetScaler
from stream_learner.learners.inheritance import Overlap, Pairs, copy_arrays, inherit_rows
from stream_learner.tasks.base import MULTICLASS, REGRESSION

_TEXTBOOK_SETTINGS = ("rate", "decay", "lambda", "alpha")


class LinearSettings(LearnerSettings):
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
        """Naming a textbook setting chooses the textbook solver, which has no bins unless they are asked for."""
        solver = given.get("solver", "sgd" if given.keys() & _TEXTBOOK_SETTINGS else "adaptive")
        return given if solver == "adaptive" else {"solver": solver, "bins": False} | dict(given)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.solver != "sgd" and (self.rate, self.decay, self.penalty, self.alpha) != (0.2, 0.005, 0, 0):
            raise ValueError(f"{', '.join(_TEXTBOOK_SETTINGS)} are settings of solver: sgd")
        if self.solver == "exact" and (self.kind != "linear" or self.bins):
            raise ValueError("solver: exact is for kind: linear, without bins")
        return self


@kernel
def _number_rows(shape: RowShape, z: Array, slots: Array, values: Array) -> None:
    for event in range(z.shape[0]):
        for field in range(z.shape[1]):
            number_row(shape, field, z[event, field], 0, slots[event, field], values[event, field])


class LinearModel(HorizonLearner):
    Settings = LinearSettings
    _state: Any  # each solver's named tuple of arrays, with a `table`
    _classes_a_row = 1

    def __init__(self, settings: LinearSettings, layout: Layout) -> None:
        self._settings, self._layout, self._link = settings, layout, layout.link
        self._shape = RowShape.of(layout, settings.bins, settings.intercept, self._classes_a_row)
        self._scaler = TargetScaler(layout.link, settings.intercept)
        self._small = self._scaler.state | {"class_counts": np.zeros(max(layout.classes, 1), np.int64)}

    @property
    def state(self) -> State:
        return self._small | dict(self._state._asdict())

    @property
    def _table(self) -> Table:
        return cast(Table, self._state.table)

    @abstractmethod
    def _weights(self, slots: Array, output: int, horizon: Horizon) -> Array:
        """Of these slots of a sparse row, as `predict` uses them."""

    def _base_margins(self) -> Array | float:
        """What is added to each output's intercept."""
        return 0.0

    def _flags(self) -> Array:
        """Which number fields give no feature when they are 0."""
        return np.zeros(len(self._layout.numbers), np.bool_)

    def describe(self, legend: Legend) -> dict[str, Any]:
        report: dict[str, Any] = {"solver": self._settings.solver, "events_learned": int(self._table.clock[0])}
        if self._link != REGRESSION:
            report["class_counts"] = dict(zip(legend.classes, self._small["class_counts"].tolist(), strict=False))
        named = {name: slot for name, slot in legend.slots.items() if self._table.stamps[slot]}
        found = [
            self._coefficients(legend, named, output)
            for output in range(self._classes if self._link == MULTICLASS else 1)
        ]
        for key in ("intercept", "coefficients", "scaled_coefficients"):
            values = [output[key] for output in found]
            report[key] = dict(zip(legend.classes, values, strict=True)) if self._link == MULTICLASS else values[0]
        sharing = defaultdict(list)
        for name, slot in named.items():
            sharing[slot].append(name)
        used = np.flatnonzero(self._table.stamps[: self._shape.first_own])
        spans = np.add.outer(list(sharing), np.arange(len(found)) // self._classes_a_row).ravel()
        report["collisions"] = [names for names in sharing.values() if len(names) > 1]
        return report | {"unnamed_slots": int(np.count_nonzero(~np.isin(used, spans)))}

    def _coefficients(self, legend: Legend, named: dict[str, int], output: int) -> dict[str, Any]:
        """With bins, a number's coefficient is the slope from one unit below its origin to one above.

        For a flag, it is the step from 0 to 1.
        """
        numbers, flags, units, origins = self._layout.numbers, self._flags(), legend.scale.units, legend.scale.origins
        probes = np.vstack([np.outer([-1.0, 0.0, 1.0], np.ones(len(numbers))), legend.scale.z])
        below, middle, above, at_one = self._effects(probes, output, "far")
        slopes, middle = np.where(flags, at_one * units, (above - below) / 2), np.where(flags, at_one * origins, middle)
        absent = {f"{name} is missing": self._shape.missing_row(field) for field, name in enumerate(numbers)}
        rows = named | {name: row for name, row in absent.items() if self._table.stamps[row]}
        *others, intercept = self._weights(np.array([*rows.values(), self._shape.first_own], np.uint32), output, "far")
        intercept += middle.sum() + np.broadcast_to(self._base_margins(), len(self._small["class_counts"]))[output]
        mean, deviation = self._scaler.current_scale()
        per_unit = np.divide(slopes, units, out=np.zeros(len(numbers)), where=units > 0)
        names = [*numbers, *rows]
        return {
            "intercept": float(mean + deviation * (intercept - per_unit @ origins)),
            "coefficients": dict(zip(names, (deviation * np.r_[per_unit, others]).tolist(), strict=True)),
            "scaled_coefficients": dict(zip(names, np.r_[slopes, others].tolist(), strict=True)),
        }

    def _effects(self, z: Array, output: int, horizon: Horizon) -> Array:
        """What each of [events, number fields] adds to a margin."""
        slots, values = (np.zeros((*z.shape, MOST_FEATURES), dtype) for dtype in (np.uint32, np.float32))
        _number_rows(self._shape, z, slots, values)
        return (self._weights(slots.ravel(), output, horizon).reshape(slots.shape) * values).sum(axis=2)

    def contributions(self, events: Encoded, horizon: Horizon, choices: Array) -> Array:
        """A number counts against its origin, by default its mean; a class against the mean of all classes."""
        flags, hashed, outputs = self._flags(), events.hashed, self._classes if self._link == MULTICLASS else 1
        z = np.where(flags & (events.numbers.raw == 0), UNSET_FLAG, events.numbers.z)
        origin = np.where(flags, UNSET_FLAG, 0.0)[None]
        runs = np.repeat(np.arange(len(hashed.starts) - 1), np.diff(hashed.starts))
        found = np.zeros((len(z), z.shape[1] + len(hashed.kinds)))
        for output in range(outputs):
            numbers = self._effects(z, output, horizon) - self._effects(origin, output, horizon)
            tokens = np.bincount(
                runs, self._weights(hashed.slots, output, horizon) * hashed.values, len(hashed.starts) - 1
            )
            if self._link == REGRESSION:
                factors = np.full(len(z), self._scaler.current_scale()[1])
            else:
                factors = (choices == output) - 1 / outputs if self._link == MULTICLASS else 2.0 * choices - 1
            found += factors[:, None] * np.hstack([numbers, tokens.reshape(len(z), len(hashed.kinds))])
        return found

    def merge(self, own: Self, merge: Merge, scale: Scaled) -> None:
        """A row that others changed too is averaged by the trainers' shares. Summing their steps would diverge."""
        rows = merge.rows("table")
        stored, shares = self._table.rows[rows.places], np.where(rows.is_contested, merge.share, 1)[:, None]
        rows.write((1 - shares) * stored + shares * rows.own)
        merge.add("class_counts")
        self._scaler.merge(merge)
        self._merge_solver(merge, rows)

    @abstractmethod
    def _merge_solver(self, merge: Merge, rows: Rows) -> None: ...

    def inherit(self, old: Self, overlap: Overlap) -> bool:
        if overlap.added_classes and not self._shape.intercept:
            return False
        if not inherit_rows(self._table, self._shape, old._table, old._shape, overlap):
            return False
        copy_arrays(self.state, old.state, but=self._inherit_numbers(old, overlap.numbers))
        for added in overlap.added_classes:
            self._mark_unseen(added)
        return True

    @abstractmethod
    def _mark_unseen(self, output: int) -> None:
        """Give a class the intercept of one that has long failed to come."""

    def _inherit_numbers(self, old: Any, numbers: Pairs) -> set[str]:
        """Take over the arrays that have an entry for each number field, and return their names."""
        return set()
