"""Drift in inputs and in scores, which needs no labels."""

from collections import defaultdict

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.events.batch import Columns
from stream_learner.events.fields import Field, Fields
from stream_learner.metrics.drift import Shift
from stream_learner.pipeline.predictions import Output

_BLOCK = 1000  # events that are compared with the reference at a time
_MOST_FIELDS = 256


class InputDrift:
    """Gathers events into blocks, and gives each field's and the scores' population stability index for each."""

    def __init__(self) -> None:
        self._shifts: dict[Field, Shift] = defaultdict(Shift)
        self._score_shift, self._random = Shift(), np.random.default_rng(0)
        self._fields: list[Field] = []
        self._inputs: list[tuple[Array, Array]] = []  # numbers and token hashes
        self._scores: list[Array] = []

    def of_inputs(self, fields: Fields, columns: Columns, rows: Array) -> dict[str, float]:
        """Take some rows of a batch, and return each field's index if that fills a block."""
        if (watched := fields.all[:_MOST_FIELDS]) != self._fields:  # a pinned version may have others
            self._fields, self._inputs = watched, []
        self._inputs.append((columns.numbers[rows, :_MOST_FIELDS], self._one_token(columns, rows, len(fields.tokens))))
        if sum(len(numbers) for numbers, _ in self._inputs) < _BLOCK:
            return {}
        (numbers, hashes), self._inputs = map(np.vstack, zip(*self._inputs, strict=True)), []
        by_field = zip(watched, [*numbers.T, *hashes.T], strict=False)
        indices = {field.name: self._shifts[field].of_block(values) for field, values in by_field}
        return {field: index for field, index in indices.items() if index is not None}

    def of_scores(self, output: Output) -> float | None:
        """Take some answers, and return their index if that fills a block."""
        self._scores.append(output.task.drift_values(output.rows, self._random))
        if sum(map(len, self._scores)) < _BLOCK:
            return None
        scores, self._scores = np.concatenate(self._scores), []
        return self._score_shift.of_block(scores)

    def forget_scores(self) -> None:
        self._score_shift, self._scores = Shift(), []

    def _one_token(self, columns: Columns, rows: Array, fields: int) -> Array:
        """Draw one of the hashes of each token field. Even a missing value has one."""
        cells = rows[:, None] * fields + np.arange(min(fields, _MOST_FIELDS))
        starts = columns.tokens.starts
        return columns.tokens.hashes[self._random.integers(starts[cells], starts[cells + 1])]
