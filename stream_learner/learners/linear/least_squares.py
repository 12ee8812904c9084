"""Exact least squares for narrow data, from running means and co-moments (Welford, 1962), as R's `lm` would fit it.

Each number is a column, and each hashed slot gets one when it first appears. An event with a missing value is
left out. The fit sweeps the co-moments (Goodnight, 1979), and drops a column that those before it explain,
such as a category's last value.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from stream_learner.core.errors import ConfigError
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.state import State
from stream_learner.features.encoded import PRODUCT, Encoded, Layout
from stream_learner.learners.base import Horizon, Learner, Legend
from stream_learner.learners.inheritance import Overlap, copy_state
from stream_learner.learners.linear.model import LinearSettings
from stream_learner.tasks.labels import Targets

MOST_COLUMNS = 200
_ALIASED = 1e-11  # of a column's own variance
_LEARNED, _INCOMPLETE, _TOO_WIDE, _SLOTS, _SOLVED_AT = range(5)


class _State(NamedTuple):
    """Column 0 is the target."""

    counts: Array
    slots: Array  # of the columns after the numbers: the slot, and the run
    mass: Array
    means: Array
    moments: Array
    coefficients: Array  # as of the last refresh, with the intercept in the target's place


@inline
def _width(state: _State) -> int:
    return len(state.means) - len(state.slots) + min(max(state.counts[_SLOTS], 0), len(state.slots))


@kernel
def _solve(state: _State, is_centred: bool, swept: Array, coefficients: Array) -> None:
    """Leaves in `swept` minus the kept columns' inverse, zero on the others' diagonal, and the RSS in its corner."""
    width = _width(state)
    for row in range(width):
        for column in range(width):
            uncentred = 0.0 if is_centred else state.mass[0] * state.means[row] * state.means[column]
            swept[row, column] = state.moments[max(row, column), min(row, column)] + uncentred
        coefficients[row] = swept[row, row]
    for pivot in range(1, width):
        size = swept[pivot, pivot]
        is_kept = size > _ALIASED * coefficients[pivot] and size > 1e-100
        for row in range(width):
            factor = swept[row, pivot] / size if is_kept else 0.0
            if row != pivot:
                for column in range(width):
                    swept[row, column] -= factor * swept[pivot, column]
                swept[row, pivot] = factor
        for column in range(width):
            swept[pivot, column] = swept[column, pivot]
        swept[pivot, pivot] = -1 / size if is_kept else 0.0
    coefficients[0] = state.means[0] if is_centred else 0.0
    for column in range(1, width):
        coefficients[column] = swept[column, 0]
        coefficients[0] -= coefficients[column] * state.means[column] if is_centred else 0.0


@inline
def _dense_row(state: _State, events: Encoded, event: int, adds_columns: bool, row: Array) -> int:
    """Fill `row`, with means for what is missing or unknown. Returns _LEARNED if it is whole, else why not."""
    hashed, first, outcome = events.hashed, len(state.means) - len(state.slots), _LEARNED
    for column in range(1, len(row)):
        row[column] = events.numbers.raw[event, column - 1] if column < first else 0.0
        if np.isnan(row[column]):
            row[column], outcome = state.means[column], _INCOMPLETE
    for run in range(len(hashed.kinds)):
        at = event * len(hashed.kinds) + run
        for token in range(hashed.starts[at], hashed.starts[at + 1]):
            column = first
            while column < _width(state) and state.slots[column - first, 0] != hashed.slots[token]:
                column += 1
            if hashed.counts[token] == 0:
                outcome = _INCOMPLETE
            elif column == len(row):
                outcome = max(outcome, _TOO_WIDE)
            elif column == _width(state) and adds_columns:
                state.slots[column - first, 0], state.slots[column - first, 1] = hashed.slots[token], run
                state.counts[_SLOTS] = column - first + 1
            if column < _width(state):
                row[column] += hashed.values[token]
            elif hashed.starts[at + 1] - hashed.starts[at] == 1 and hashed.kinds[run] != PRODUCT:
                for column in range(first, _width(state)):
                    row[column] += state.means[column] if state.slots[column - first, 1] == run else 0.0
    return outcome


@inline
def _add(state: _State, row: Array, weight: float) -> None:
    state.mass[0] += weight
    share = weight / state.mass[0]
    for column in range(_width(state)):
        row[column] -= state.means[column]
        state.means[column] += share * row[column]
        factor, moments = weight * (1 - share) * row[column], state.moments[column]
        for other in range(column + 1):
            moments[other] += factor * row[other]


@kernel
def _run(
    state: _State,
    events: Encoded,
    targets: Targets,
    is_centred: bool,
    coefficients: Array,
    row: Array,
    swept: Array,
    out: Array,
) -> None:
    for event in range(len(out)):
        _dense_row(state, events, event, False, row)
        total = coefficients[0]
        for column in range(1, _width(state)):
            total += coefficients[column] * row[column]
        out[event, 0] = min(max(total, -1e100), 1e100) if total == total else state.means[0]
        if np.isfinite(targets.values[event]):
            outcome = _dense_row(state, events, event, True, row)
            state.counts[outcome] += 1
            if outcome == _LEARNED:
                row[0] = targets.values[event]
                _add(state, row, targets.weights[event])
                # A solve costs as much as `width` events.
                if state.counts[_LEARNED] - state.counts[_SOLVED_AT] > min(
                    state.counts[_SOLVED_AT] // 20, 4 * _width(state)
                ):
                    state.counts[_SOLVED_AT] = state.counts[_LEARNED]
                    _solve(state, is_centred, swept, coefficients)


class LeastSquares(Learner):
    def __init__(self, settings: LinearSettings, layout: Layout) -> None:
        if len(layout.numbers) > MOST_COLUMNS:
            raise ConfigError(
                f"solver: exact takes up to {MOST_COLUMNS} columns, and there are {len(layout.numbers):,} numbers"
            )
        if layout.has_products and layout.scaling != "none":
            raise ConfigError("solver: exact needs features.scaling: none for a polynomial, or a cross with a number")
        self._layout, self._is_centred = layout, settings.intercept
        slots = MOST_COLUMNS - len(layout.numbers) if layout.namespaces else 0
        width = 1 + len(layout.numbers) + slots
        counts, columns = np.zeros(5, np.int64), np.zeros((slots, 2), np.int64)
        self._state = _State(counts, columns, np.zeros(1), np.zeros(width), np.zeros((width, width)), np.zeros(width))

    @property
    def state(self) -> State:
        return self._state._asdict()

    def learn(self, events: Encoded, targets: Targets) -> Array:
        return self._run(events, targets, self._state.coefficients)

    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        coefficients = self._state.coefficients if horizon == "next" else self._fit()[0]
        return self._run(events, Targets.none(events.size, 0), coefficients)

    def _run(self, events: Encoded, targets: Targets, coefficients: Array) -> Array:
        out, state = np.empty((len(targets.values), 1)), self._state
        _run(
            state,
            events,
            targets,
            self._is_centred,
            coefficients,
            np.empty_like(state.means),
            np.empty_like(state.moments),
            out,
        )
        return out

    def _fit(self) -> tuple[Array, Array]:
        coefficients, swept = np.zeros_like(self._state.means), np.zeros_like(self._state.moments)
        _solve(self._state, self._is_centred, swept, coefficients)
        return coefficients, swept

    def inherit(self, old: Self, overlap: Overlap) -> bool:
        """Co-moments need every column from the first event on, and a column is known by its whole slot."""
        has_same_slots = not overlap.has_tokens or overlap.old.slots == overlap.new.slots
        if not (overlap.has_same_features and has_same_slots and self._is_centred == old._is_centred):
            return False
        copy_state(self.state, old.state)
        return True

    def describe(self, legend: Legend) -> dict[str, Any]:
        state, (coefficients, swept) = self._state, self._fit()
        learned, incomplete, too_wide, slots, _ = state.counts.tolist()
        by_slot = {slot: name for name, slot in legend.slots.items()}
        names = [
            "",
            *self._layout.numbers,
            *(by_slot.get(slot, f"slot {slot}") for slot in state.slots[:slots, 0].tolist()),
        ]
        kept = np.flatnonzero(swept.diagonal()[1:]) + 1
        spreads = np.sqrt(state.moments.diagonal())
        scaled = coefficients * spreads / (spreads[0] or 1)
        report: dict[str, Any] = {
            "solver": "exact",
            "events_learned": learned,
            "left_out": {"incomplete": incomplete, "past_the_last_column": too_wide},
            "intercept": float(coefficients[0]),
            "coefficients": {names[column]: float(coefficients[column]) for column in kept},
            "scaled_coefficients": {names[column]: float(scaled[column]) for column in kept},
            "baseline_or_aliased": [name for column, name in enumerate(names) if column and column not in kept],
        }
        total = state.moments[0, 0] + (0 if self._is_centred else state.mass[0] * state.means[0] ** 2)
        if (freedom := learned - len(kept) - self._is_centred) <= 0 or not len(kept) or not 0 < swept[0, 0] <= total:
            return report
        from scipy import special  # slow to import

        inverse, variance = -swept[np.ix_(kept, kept)], swept[0, 0] / freedom
        terms = {
            names[column]: (coefficients[column], size) for column, size in zip(kept, inverse.diagonal(), strict=True)
        }
        if self._is_centred:
            terms = {
                "(intercept)": (coefficients[0], 1 / state.mass[0] + state.means[kept] @ inverse @ state.means[kept])
            } | terms
        estimates, sizes = np.array(list(terms.values())).T
        errors = np.sqrt(variance * sizes)
        columns = {"estimate": estimates, "standard_error": errors, "t": estimates / errors}
        columns["p"] = 2 * special.stdtr(freedom, -np.abs(columns["t"]))
        f = (total - swept[0, 0]) / len(kept) / variance
        return report | {
            "terms": {
                name: {key: float(values[at]) for key, values in columns.items()} for at, name in enumerate(terms)
            },
            "residual_standard_error": float(np.sqrt(variance)),
            "degrees_of_freedom": freedom,
            "r_squared": float(1 - swept[0, 0] / total),
            "adjusted_r_squared": float(1 - variance / (total / (learned - self._is_centred))),
            "f": float(f),
            "f_p": float(special.fdtrc(len(kept), freedom, f)),
        }
