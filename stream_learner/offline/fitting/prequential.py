"""Test-then-train (prequential) evaluation: each event is predicted by a model that has not yet learned it."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.offline.sources.chunks import Chunk, Source
from stream_learner.offline.sources.prefetching import prefetch_decoded
from stream_learner.pipeline.models import ALL, LABELLED
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.pipeline.predictions import Predictions

# A replay refreshes its model in steps, which adds a little to its age, and spares a call for each event.
_STEPS_PER_WAIT, _STEPS_PER_STREAM, _EFFICIENT_STEP = 16, 1024, 1024


def prequential(pipeline: Pipeline, chunks: Iterable[Chunk], staleness: int = 1) -> Iterator[tuple[Predictions, Array]]:
    """Learn all events, and yield the predictions of a model refreshed every `staleness` events, with the metadata."""
    if staleness == 1:
        for chunk in prefetch_decoded(pipeline.config, chunks):
            yield pipeline.learn(chunk.events, chunk.labels), chunk.metadata
        return
    for step in _in_steps(chunks, staleness):
        stale = [pipeline.predict(part.events, pipeline.horizon_for(staleness), part.labels) for part in step]
        for predictions, part in zip(stale, step, strict=True):
            yield predictions.with_targets_of(pipeline.learn(part.events, part.labels)), part.metadata


def _in_steps(chunks: Iterable[Chunk], size: int) -> Iterator[list[Chunk]]:
    """Cut the chunks into steps of `size` events. A step has a part of each chunk that it reaches into."""
    step, lacking = [], size
    for chunk in chunks:
        first = 0
        while first < chunk.size:
            step.append(part := chunk.between(first, first + lacking))
            first, lacking = first + part.size, lacking - part.size
            if lacking == 0:
                yield step
                step, lacking = [], size
    yield step


class _TrainerCursor:
    """Learns a source in order. Like the service's trainer, it stops at the first event whose label has not come."""

    def __init__(self, pipeline: Pipeline, source: Source, on_learned: Callable[[Predictions, Array], None]) -> None:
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
            self._on_learned(self._pipeline.learn(part.events, part.labels), part.metadata)
            self._done, self.position = end, self.position + part.size

    def _next_chunk(self) -> bool:
        self._chunk = next(self._chunks, Chunk([]))
        self._ready_at, self._done = np.maximum.accumulate(self._chunk.metadata["known_at"]), 0
        return self._chunk.size > 0


def replay(
    pipeline: Pipeline, source: Source, staleness: int, on_learned: Callable[[Predictions, Array], None] | None
) -> Iterator[tuple[Predictions, Array]]:
    """Yield what a scorer would have answered, from only the labels known at each event's time, with the metadata.

    The source must be in the order of time. It is read twice at once: for the scorer, and behind that for the trainer.
    With `on_learned`, which gets the trainer's predictions, the events that still wait at the end are learned too.
    """
    trainer = _TrainerCursor(pipeline.part(LABELLED), source, on_learned or (lambda predictions, metadata: None))
    clusterings = pipeline.part(ALL) if ALL in pipeline.encoders else None
    truth = pipeline.config.task.labels()  # apart from the model's, which must not hear of a class early
    scored = step_end = 0
    for chunk in source():
        first = 0
        while first < chunk.size:
            if scored == step_end:
                trainer.learn_before(chunk.metadata["time"][first])
                waiting = scored - trainer.position
                step = max(staleness, waiting // _STEPS_PER_WAIT, min(scored // _STEPS_PER_STREAM, _EFFICIENT_STEP))
                step_end, horizon = scored + step, pipeline.horizon_for(max(waiting + step, 2))
            part = chunk.between(first, first + step_end - scored)
            yield pipeline.predict(part.events, horizon, part.labels).with_labels_read_by(truth, None), part.metadata
            if clusterings:
                clusterings.learn(part.events)
            first, scored = first + part.size, scored + part.size
    if on_learned:
        trainer.learn_before(math.nan)
