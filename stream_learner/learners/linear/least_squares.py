"""Exact least squares for narrow data, from running means and co-moments (Welford, 1962), as R's `lm` would fit it.

Each number is a column, and each hashed slot gets one when it first appears. An event with a missing value is
left out. The fit sweeps the co-moments (Goodnight, 1979), and drops a column that those before it explain,
such as a category's last value.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from stream_learner.core.errors import ConfigError
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.features.encoded import PRODUCT, Encoded, Layout
from stream_learner.learners.base import DescribeContext, Horizon, Learner
from stream_learner.learners.inheritance import LayoutChange
from stream_learner.learners.linear.model import LinearSettings
from stream_learner.tasks.labels import Targets

_MOST_COLUMNS = 200
_ALIASED = 1e-11  # a column is dropped if those before it leave only this share of its variance
_LEARNED, _INCOMPLETE, _TOO_WIDE, _SLOTS, _SOLVED_AT = range(5)  # in `counts`; the first three are an event's outcomes


class _CoMoments(NamedTuple):
    """The running statistics of the columns: the target, then the numbers, then the hashed slots."""

    counts: Array
    slots: Array  # for each hashed column: its slot, and its namespace
    weight: Array  # of all learned events
    means: Array
    moments: Array  # only the lower triangle is kept
    coefficients: Array  # as of the last solve, with the intercept in the target's column
    is_centred: bool  # whether there is an intercept


@inline
def _width(model: _CoMoments) -> int:
    """Return how many columns are in use."""
    return len(model.means) - len(model.slots) + min(max(model.counts[_SLOTS], 0), len(model.slots))


@kernel
def _solve(model: _CoMoments, swept: Array, coefficients: Array) -> None:
    """Write the coefficients, by sweeping the co-moments on each column in turn.

    `swept` is left with minus the kept columns' inverse, 0 on the others' diagonal, and the residual sum of squares
    in its corner.
    """
    width, is_centred = _width(model), model.is_centred
    for row in range(width):
        for column in range(width):
            uncentred = 0.0 if is_centred else model.weight[0] * model.means[row] * model.means[column]
            swept[row, column] = model.moments[max(row, column), min(row, column)] + uncentred
        coefficients[row] = swept[row, row]  # for now, each column's own variation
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
    coefficients[0] = model.means[0] if is_centred else 0.0
    for column in range(1, width):
        coefficients[column] = swept[column, 0]
        coefficients[0] -= coefficients[column] * model.means[column] if is_centred else 0.0


@inline
def _dense_row(model: _CoMoments, events: Encoded, event: int, adds_columns: bool, row: Array) -> int:
    """Fill `row`, with means for what is missing or unknown. Return _LEARNED if it is whole, and otherwise why not."""
    hashed, first, outcome = events.hashed, len(model.means) - len(model.slots), _LEARNED
    for column in range(1, len(row)):
        row[column] = events.numbers.raw[event, column - 1] if column < first else 0.0
        if np.isnan(row[column]):
            row[column], outcome = model.means[column], _INCOMPLETE
    for namespace in range(len(hashed.kinds)):
        at = event * len(hashed.kinds) + namespace
        start, end = hashed.starts[at], hashed.starts[at + 1]
        for token in range(start, end):
            column = first
            while column < _width(model) and model.slots[column - first, 0] != hashed.slots[token]:
                column += 1
            if hashed.counts[token] == 0:  # the token of a missing value
                outcome = _INCOMPLETE
            elif column == len(row):
                outcome = max(outcome, _TOO_WIDE)
            elif column == _width(model) and adds_columns:  # a new slot takes the next column
                model.slots[column - first, 0], model.slots[column - first, 1] = hashed.slots[token], namespace
                model.counts[_SLOTS] = column - first + 1
            if column < _width(model):
                row[column] += hashed.values[token]
            elif end - start == 1 and hashed.kinds[namespace] != PRODUCT:  # an unknown category
                for column in range(first, _width(model)):
                    row[column] += model.means[column] if model.slots[column - first, 1] == namespace else 0.0
    return outcome


@inline
def _add(model: _CoMoments, row: Array, weight: float) -> None:
    """Add an event to the means and the co-moments."""
    model.weight[0] += weight
    share = weight / model.weight[0]
    for column in range(_width(model)):
        row[column] -= model.means[column]
        model.means[column] += share * row[column]
        factor, moments = weight * (1 - share) * row[column], model.moments[column]
        for other in range(column + 1):
            moments[other] += factor * row[other]


@kernel
def _run(model: _CoMoments, events: Encoded, targets: Targets, row: Array, swept: Array, out: Array) -> None:
    """Answer each event, and then learn it if it has a target. A solve is costly, so it follows only a few."""
    counts, coefficients = model.counts, model.coefficients
    for event in range(len(out)):
        _dense_row(model, events, event, False, row)
        total = coefficients[0]
        for column in range(1, _width(model)):
            total += coefficients[column] * row[column]
        out[event, 0] = model.means[0] if np.isnan(total) else min(max(total, -1e100), 1e100)
        if not np.isfinite(targets.values[event]):
            continue
        outcome = _dense_row(model, events, event, True, row)
        counts[outcome] += 1
        if outcome == _LEARNED:
            row[0] = targets.values[event]
            _add(model, row, targets.weights[event])
            if counts[_LEARNED] - counts[_SOLVED_AT] > min(counts[_SOLVED_AT] // 20, 4 * _width(model)):
                counts[_SOLVED_AT] = counts[_LEARNED]
                _solve(model, swept, coefficients)


def _answer(model: _CoMoments, events: Encoded, targets: Targets) -> Array:
    out = np.empty((events.size, 1))
    _run(model, events, targets, np.empty_like(model.means), np.empty_like(model.moments), out)
    return out


def _fit(model: _CoMoments) -> tuple[Array, Array]:
    """Return the coefficients of all events so far, and the swept co-moments."""
    coefficients, swept = np.zeros_like(model.means), np.zeros_like(model.moments)
    _solve(model, swept, coefficients)
    return coefficients, swept


def _inference(model: _CoMoments, coefficients: Array, swept: Array, kept: Array, names: list[str]) -> dict[str, Any]:
    """Return the tests and the measures of fit of R's `summary.lm`, or nothing while they are undefined."""
    observations, residual = int(model.counts[_LEARNED]) - model.is_centred, swept[0, 0]
    total = model.moments[0, 0] + (0 if model.is_centred else model.weight[0] * model.means[0] ** 2)
    if (freedom := observations - len(kept)) <= 0 or not len(kept) or not 0 < residual <= total:
        return {}
    from scipy import special  # slow to import

    inverse, variance, means = -swept[np.ix_(kept, kept)], residual / freedom, model.means[kept]
    variance_factors = {0: 1 / model.weight[0] + means @ inverse @ means} if model.is_centred else {}
    terms = {}
    for column, factor in (variance_factors | dict(zip(kept, inverse.diagonal(), strict=True))).items():
        estimate, error = coefficients[column], np.sqrt(variance * factor)
        t = estimate / error
        term = {"estimate": estimate, "standard_error": error, "t": t, "p": 2 * special.stdtr(freedom, -abs(t))}
        terms[names[column]] = {key: float(value) for key, value in term.items()}
    f = (total - residual) / len(kept) / variance
    return {
        "terms": terms,
        "residual_standard_error": float(np.sqrt(variance)),
        "degrees_of_freedom": freedom,
        "r_squared": float(1 - residual / total),
        "adjusted_r_squared": float(1 - variance / (total / observations)),
        "f": float(f),
        "f_p": float(special.fdtrc(len(kept), freedom, f)),
    }


class LeastSquares(Learner):
    """The solver `exact` of the kind `linear`."""

    def __init__(self, settings: LinearSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        if (numbers := len(layout.numbers)) > _MOST_COLUMNS:
            raise ConfigError(f"solver: exact takes up to {_MOST_COLUMNS} columns, and there are {numbers:,} numbers")
        if layout.has_products and layout.scaling != "none":
            raise ConfigError("solver: exact needs features.scaling: none for a polynomial, or a cross with a number")
        slots = _MOST_COLUMNS - numbers if layout.namespaces else 0
        state, width = self.state, 1 + numbers + slots
        self._model = _CoMoments(
            counts=state.zeros("counts", 5, dtype=np.int64),
            slots=state.zeros("slots", slots, 2, dtype=np.int64),
            weight=state.zeros("mass", 1),
            means=state.zeros("means", width),
            moments=state.zeros("moments", width, width),
            coefficients=state.zeros("coefficients", width),
            is_centred=settings.intercept,
        )

    def learn(self, events: Encoded, targets: Targets) -> Array:
        return _answer(self._model, events, targets)

    def predict(self, events: Encoded, horizon: Horizon) -> Array:
        """Answer `next` from the last solve, as `learn` would, and the other horizons from all events so far."""
        model = self._model if horizon == "next" else self._model._replace(coefficients=_fit(self._model)[0])
        return _answer(model, events, Targets.none(events.size, 0))

    def inherit(self, old: Self, change: LayoutChange) -> bool:
        """Inherit only the same columns: co-moments need each from the first event on, and know it by its slot."""
        has_same_columns = change.has_same_features and (not change.has_tokens or change.old.slots == change.new.slots)
        is_alike = has_same_columns and self.settings.intercept == old.settings.intercept
        return is_alike and self.state.carry_over(old.state)

    def describe(self, context: DescribeContext) -> dict[str, Any]:
        model, (coefficients, swept) = self._model, _fit(self._model)
        learned, incomplete, too_wide, slots, _ = model.counts.tolist()
        by_slot = {slot: name for name, slot in context.slots.items()}
        tokens = [by_slot.get(slot, f"slot {slot}") for slot in model.slots[:slots, 0].tolist()]
        names, kept = ["(intercept)", *self.layout.numbers, *tokens], np.flatnonzero(swept.diagonal()[1:]) + 1
        spreads = np.sqrt(model.moments.diagonal())
        scaled = coefficients * spreads / (spreads[0] or 1)
        return {
            "solver": "exact",
            "events_learned": learned,
            "left_out": {"incomplete": incomplete, "past_the_last_column": too_wide},
            "intercept": float(coefficients[0]),
            "coefficients": {names[column]: float(coefficients[column]) for column in kept},
            "scaled_coefficients": {names[column]: float(scaled[column]) for column in kept},
            "baseline_or_aliased": [name for column, name in enumerate(names) if column and column not in kept],
            **_inference(model, coefficients, swept, kept, names),
        }
