"""The service's past, replayed: each event is scored by a model that has only the labels known at its time.

Two cursors go over the same events in the order of their times. The scorer's leads. The trainer's follows, and as in
the service it stops at the first event whose label has not come.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.offline.sources.chunks import Chunk, Source
from stream_learner.pipeline.models import ALL, LABELLED
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.pipeline.predictions import Predictions

# The model is refreshed in steps, which adds a little to its age, and spares a call for each event.
_STEPS_A_WAIT, _STEPS_A_STREAM, _EFFICIENT_STEP = 16, 1024, 1024


class _Trainer:
    def __init__(self, pipeline: Pipeline, source: Source, on_learned: Callable[[Predictions], None]) -> None:
        self._pipeline, self._chunks, self._on_learned = pipeline, iter(source()), on_learned
        self._chunk, self._ready_at, self._done = Chunk([]), np.zeros(0), 0
        self.position = 0

    def learn_before(self, time: float) -> None:
        """Learn on, up to the first event whose label is not known before this time. NaN is after all times."""
        while self._done < len(self._ready_at) or self._next_chunk():
            end = int(self._ready_at.searchsorted(time))
            if end <= self._done:
                return
            part = self._chunk.between(self._done, end)
            self._on_learned(self._pipeline.learn(part.events, part.labels))
            self._done, self.position = end, self.position + part.size

    def _next_chunk(self) -> bool:
        self._chunk = next(self._chunks, Chunk([]))
        self._ready_at, self._done = np.maximum.accumulate(self._chunk.facts["known_at"]), 0
        return self._chunk.size > 0


def replay(
    pipeline: Pipeline, source: Source, staleness: int, on_learned: Callable[[Predictions], None] | None = None
) -> Iterator[tuple[Predictions, Array]]:
    """What a scorer would have answered, with the events' facts. The source must be in the order of time.

    With `on_learned`, which gets the trainer's results, the events that still wait at the end are learned too.
    """
    trainer = _Trainer(pipeline.part(LABELLED), source, on_learned or (lambda results: None))
    clusterings = pipeline.part(ALL) if ALL in pipeline.encoders else None
    truth = pipeline.config.task.labels()  # apart from the model's, which must not hear of a class early
    scored = step_end = 0
    for chunk in source():
        first = 0
        while first < chunk.size:
            if scored == step_end:
                trainer.learn_before(chunk.facts["time"][first])
                waiting = scored - trainer.position
                step = max(staleness, waiting // _STEPS_A_WAIT, min(scored // _STEPS_A_STREAM, _EFFICIENT_STEP))
                step_end, horizon = scored + step, pipeline.horizon_for(max(waiting + step, 2))
            part = chunk.between(first, first + step_end - scored)
            yield pipeline.predict(part.events, horizon, part.labels).with_labels_read_by(truth, None), part.facts
            if clusterings:
                clusterings.learn(part.events)
            first, scored = first + part.size, scored + part.size
    if on_learned:
        trainer.learn_before(math.nan)
