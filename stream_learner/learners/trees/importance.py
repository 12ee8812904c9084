"""A field's importance: the variance of what it adds to the model's answer, found by answering again without it.

Counting the gains of splits would miss all that the leaves' linear models know.
"""

import numpy as np

from stream_learner.jit import Array, kernel
from stream_learner.learners.trees.inputs import Aims
from stream_learner.state import Table

_COUNT, _SQUARE, MEANS = range(3)  # a field's row: running means of the change's square, and of the change by output
_MEMORY = 1000.0  # events, for each field
_PROBE_ALL_UNTIL, _PROBED_SHARE = 1000, 0.25
_GOLDEN, _ROOT_2 = (
    (5**0.5 - 1) / 2,
    2**0.5,
)  # their multiples keep step with no period of the stream, nor with each other


def is_probed(aims: Aims) -> Array:
    return np.asarray(
        np.isfinite(aims.targets) & ((aims.ticks <= _PROBE_ALL_UNTIL) | (aims.ticks * _ROOT_2 % 1 < _PROBED_SHARE))
    )


def fields_to_hide(ticks: Array, fields: int) -> Array:
    return np.asarray(ticks * _GOLDEN % 1 * fields, np.int64)


@kernel
def note(table: Table, fields: Array, aims: Aims, changes: Array) -> None:
    for event in range(len(fields)):
        row, table.stamps[fields[event]] = table.rows[fields[event]], aims.ticks[event]
        row[_COUNT] = min(row[_COUNT] + 1, _MEMORY)
        square = 0.0
        for output in range(aims.outputs[event]):
            square += changes[event, output] ** 2
            row[MEANS + output] += (changes[event, output] - row[MEANS + output]) / row[_COUNT]
        row[_SQUARE] += (square - row[_SQUARE]) / row[_COUNT]


def shares(table: Table, names: list[str]) -> dict[str, float]:
    """Largest first. They add up to 1, once the model uses any field."""
    variances = np.maximum(table.rows[:, _SQUARE] - np.square(table.rows[:, MEANS:]).sum(axis=1), 0)
    parts = variances / (variances.sum() or 1)
    return {names[field]: float(parts[field]) for field in np.argsort(-parts, kind="stable")}
