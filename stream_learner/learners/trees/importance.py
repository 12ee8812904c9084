"""A field's importance: the variance of what it adds to the model's answer, found by answering again without it.

Counting the gains of splits would miss all that the leaves' linear models know.
"""

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.core.state import Table
from stream_learner.learners.trees.inputs import Inputs

_COUNT, _SQUARE, MEANS = range(3)  # a field's row: running means of the change's square, and of the change by output
_MEMORY = 500.0  # events, for each field
_GOLDEN = (5**0.5 - 1) / 2


@inline
def field_to_hide(tick: int, fields: int) -> int:
    """Evenly, but in step with no period of the stream."""
    return min(int(tick * _GOLDEN % 1 * fields), fields - 1)


@inline
def hide(inputs: Inputs, event: int, field: int, means: Array) -> None:
    """A number becomes its mean, and a run loses its tokens."""
    numbers = inputs.raw.shape[1]
    if field < numbers:
        inputs.raw[event, field], inputs.z[event, field] = means[field], 0.0
    else:
        inputs.spans[event, field - numbers, 1] = inputs.spans[event, field - numbers, 0]


@inline
def note(table: Table, field: int, changes: Array, outputs: int, tick: int) -> None:
    row, table.stamps[field], square = table.rows[field], tick, 0.0
    row[_COUNT] = min(row[_COUNT] + 1, _MEMORY)
    for output in range(outputs):
        square += changes[output] ** 2
        row[MEANS + output] += (changes[output] - row[MEANS + output]) / row[_COUNT]
    row[_SQUARE] += (square - row[_SQUARE]) / row[_COUNT]


def shares(table: Table, names: list[str]) -> dict[str, float]:
    """Largest first. They add up to 1, once the model uses any field."""
    variances = np.maximum(table.rows[:, _SQUARE] - np.square(table.rows[:, MEANS:]).sum(axis=1), 0)
    parts = variances / (variances.sum() or 1)
    return {names[field]: float(parts[field]) for field in np.argsort(-parts, kind="stable")}
