"""What a scorer can tell without labels: drift in its inputs and scores, and which fields weigh most."""

import math
import random
import time
from collections import deque

import numpy as np

from consumers.kafka.interface import Records
from consumers.monitoring.metrics import Metrics
from stream_learner.checkpoints.follower import Follower
from stream_learner.config import Config
from stream_learner.metrics.drift import SHIFT_LIMIT, InputDrift
from stream_learner.predictions import Output, Predictions

_SETTLED_EVENTS = 5000  # until then, scores change because the model is learning
_SAMPLED_A_SECOND, _LARGEST_BYTES = 2500, 1 << 16
_WEIGHED_EVENTS, _REASONS, _TOP_FIELDS = 200, 30, 10


class Traffic:
    def __init__(self, config: Config, metrics: Metrics) -> None:
        self._metrics = metrics
        self._drift = InputDrift(config) if config.service.drift else None
        self._recent: deque[bytes] = deque(maxlen=_WEIGHED_EVENTS)
        self._random = random.Random(0)
        self._spent_until = 0.0  # each sampled event uses up a share of the time that has passed

    def add(self, records: Records, predictions: Predictions, events_learned: int) -> None:
        """Looks at a sample of the batch, so that its cost does not grow with the load."""
        sample = self._sample(len(predictions.accepted))
        values = records.only(predictions.accepted[sample].tolist()).column("value")
        events = [value for value in values if len(value) <= _LARGEST_BYTES]
        self._recent.extend(events)
        if self._drift is None:
            return
        shifts = {("input", field): index for field, index in self._drift.of_inputs(events).items()}
        model, output = next(iter(predictions.outputs.items()))
        sampled = Output(output.task, output.rows[sample])
        if events_learned >= _SETTLED_EVENTS and (index := self._drift.of_scores(sampled)) is not None:
            shifts["score", model] = index
        for (kind, subject), index in shifts.items():
            self._metrics.set("shift_index", index, kind, subject)
            if index > SHIFT_LIMIT:
                self._metrics.flag_drift(kind, subject)

    def model_changed(self) -> None:
        """Another model's scores differ without any drift."""
        if self._drift:
            self._drift.forget_scores()

    def _sample(self, size: int) -> slice:
        now = time.monotonic()
        start = max(self._spent_until, now - 1)
        step = max(math.ceil(size / max((now - start) * _SAMPLED_A_SECOND, 1)), 1)
        self._spent_until = min(start + size / step / _SAMPLED_A_SECOND, now)
        return slice(self._random.randrange(step), None, step)

    def weigh_fields(self, follower: Follower) -> None:
        """A field's influence is the deviation of what it adds: one that adds the same to all decides nothing."""
        records = follower.predict(list(self._recent), reasons=_REASONS).to_dicts() if self._recent else []
        reasons = [record.get("reasons", {}) for record in records]
        influences = {field: np.std([found.get(field, 0) for found in reasons]) for field in set().union(*reasons)}
        top = sorted(influences, key=lambda field: -influences[field])[:_TOP_FIELDS]
        self._metrics.set_only("field_influence", {field: influences[field] for field in top})
