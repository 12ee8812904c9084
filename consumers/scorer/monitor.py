"""What a scorer can tell without labels: drift in its inputs and scores, and which fields weigh most."""

import math
import random
import time
from collections import defaultdict, deque
from collections.abc import Iterator

import numpy as np

from consumers.monitoring.metrics import set_only
from consumers.runtime.role import Role
from stream_learner.core.jit import Array
from stream_learner.events.batch import Columns, EventBatch
from stream_learner.events.decoder import Decoder
from stream_learner.events.fields import Field, Fields
from stream_learner.metrics.drift import SHIFT_LIMIT, Shift
from stream_learner.pipeline.predictions import Output, Predictions
from stream_learner.store.follower import Follower

_SETTLED_EVENTS = 5000  # until then, scores change because the model is learning
_SAMPLED_A_SECOND, _LARGEST_BYTES = 2500, 1 << 16
_INFLUENCE_EVENTS, _REASONS, _TOP_FIELDS = 200, 30, 10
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


class ScoringMonitor:
    """Watches a sample of a scorer's events and answers, and exports what it finds as metrics."""

    def __init__(self, role: Role) -> None:
        self._metrics, self._role = role.metrics, role.name
        self._drift = InputDrift() if role.config.service.drift else None
        self._recent: deque[bytes] = deque(maxlen=_INFLUENCE_EVENTS)
        self._random = random.Random(0)
        self._spent_until = 0.0  # each sampled event uses up a share of the time that has passed

    def decode_and_watch(self, decoder: Decoder, events: list[bytes]) -> Iterator[EventBatch]:
        """Decode events for predicting, and look at a sample on the way, whose cost does not grow with the load."""
        sample = self._sampled = self._sample(len(events))
        self._recent.extend(event for event in events[sample] if event and len(event) <= _LARGEST_BYTES)
        is_sampled, first = np.zeros(len(events), np.bool_), 0
        is_sampled[sample] = True
        for batch in decoder.decode(events):
            rows, first = np.flatnonzero(is_sampled[first : first + len(batch.labels)]), first + len(batch.labels)
            if self._drift and len(rows):
                self._report("input", self._drift.of_inputs(decoder.column_reader.fields, batch.columns, rows))
            yield batch

    def watch_scores(self, predictions: Predictions, events_learned: int) -> None:
        """Look at the champion's answers for the events that `decode_and_watch` last sampled."""
        model, output = next(iter(predictions.outputs.items()))
        if self._drift and events_learned >= _SETTLED_EVENTS:
            index = self._drift.of_scores(Output(output.task, output.rows[self._sampled]))
            self._report("score", {} if index is None else {model: index})

    def _report(self, kind: str, indices: dict[str, float]) -> None:
        for subject, index in indices.items():
            self._metrics.shift_index.labels(self._role, kind, subject).set(index)
            if index > SHIFT_LIMIT:
                self._metrics.flag_drift(self._role, kind, subject)

    def model_changed(self) -> None:
        """Forget the reference scores, since another model's differ without any drift."""
        if self._drift:
            self._drift.forget_scores()

    def _sample(self, size: int) -> slice:
        now = time.monotonic()
        start = max(self._spent_until, now - 1)
        step = max(math.ceil(size / max((now - start) * _SAMPLED_A_SECOND, 1)), 1)
        self._spent_until = min(start + size / step / _SAMPLED_A_SECOND, now)
        return slice(self._random.randrange(step), None, step)

    def measure_influence(self, follower: Follower) -> None:
        """Export the deviation of what each top field adds to recent answers. One that adds a constant has none."""
        records = follower.predict(list(self._recent), reasons=_REASONS).to_dicts() if self._recent else []
        reasons = [record.get("reasons", {}) for record in records if "error" not in record]
        influences = {field: np.std([found.get(field, 0) for found in reasons]) for field in set().union(*reasons)}
        top = sorted(influences, key=lambda field: -influences[field])[:_TOP_FIELDS]
        set_only(self._metrics.field_influence, self._role, {field: influences[field] for field in top})
