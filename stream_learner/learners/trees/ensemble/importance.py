"""A field's importance: the variance of what it adds to the model's answer, found by answering again without it.

Counting the gains of splits would miss all that the leaves' linear models know.
"""

import numpy as np

from stream_learner.core.jit import Array, inline
from stream_learner.core.state import Table
from stream_learner.learners.trees.ensemble.workspace import CORRECTION, MEANS, SHARED, EventRange, TreeWorkspace
from stream_learner.learners.trees.hoeffding.storage import TreeParameters

_COUNT, _SQUARE, BY_OUTPUT = range(
    3
)  # a field's row: running means of the change's square, and of each output's change
_MEMORY = 500.0  # events, for each field
_GOLDEN = (5**0.5 - 1) / 2


@inline
def _hidden_field(tick: int, fields: int) -> int:
    """Return the field to hide in an event. All are chosen evenly, but in step with no period of the stream."""
    return min(int(tick * _GOLDEN % 1 * fields), fields - 1)


@inline
def _unstacked_answer(params: TreeParameters, margins: Array, event: int, output: int) -> float:
    """Return the trees' own margin or, if they have none, their mean target."""
    margin = margins[SHARED, event, output] + margins[CORRECTION, event, output]
    return float(margin if params.has_margins else margins[MEANS, event, output])


@inline
def hide_fields(params: TreeParameters, work: TreeWorkspace, events: EventRange, means: Array) -> None:
    """Keep each event's answer in `responses`, and hide a field: a number becomes its mean, a namespace empty."""
    inputs, targets, numbers = work.inputs, work.targets, work.inputs.raw.shape[1]
    for event in range(events.first, events.end):
        for output in range(targets.outputs[event]):
            work.responses[event, output] = _unstacked_answer(params, work.margins, event, output)
        field = _hidden_field(targets.ticks[event], params.fields)
        if field < numbers:
            inputs.raw[event, field], inputs.z[event, field] = means[field], 0.0
        else:
            inputs.spans[event, field - numbers, 1] = inputs.spans[event, field - numbers, 0]


@inline
def update(table: Table, params: TreeParameters, work: TreeWorkspace, events: EventRange) -> None:
    """Add to each hidden field's row how far the new margins are from the answer that `hide_fields` kept."""
    for event in range(events.first, events.end):
        field = _hidden_field(work.targets.ticks[event], params.fields)
        row, table.stamps[field], square = table.rows[field], work.targets.ticks[event], 0.0
        row[_COUNT] = min(row[_COUNT] + 1, _MEMORY)
        for output in range(work.targets.outputs[event]):
            change = _unstacked_answer(params, work.margins, event, output) - work.responses[event, output]
            square += change**2
            row[BY_OUTPUT + output] += (change - row[BY_OUTPUT + output]) / row[_COUNT]
        row[_SQUARE] += (square - row[_SQUARE]) / row[_COUNT]


def shares(table: Table, names: list[str]) -> dict[str, float]:
    """Return each field's share, largest first. They add up to 1, once the model uses any field."""
    variances = np.maximum(table.rows[:, _SQUARE] - np.square(table.rows[:, BY_OUTPUT:]).sum(axis=1), 0)
    parts = variances / (variances.sum() or 1)
    return {names[field]: float(parts[field]) for field in np.argsort(-parts, kind="stable")}
