"""Learning the same events several times."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from stream_learner.offline.sources.chunks import Chunk, Source, only_chunk
from stream_learner.offline.sources.prefetching import prefetch
from stream_learner.offline.sources.reordering import shuffled
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.pipeline.predictions import Predictions

_EVENTS_PER_STEP = 4096  # passes over fewer events than this are learned together, which spares many small calls
_LEAST_STEPS = 8  # but the remaining passes take at least so many steps, so that annealing stays gradual
_PATIENCE = 3


class Schedule(NamedTuple):
    """How often to learn the events, and in what order."""

    passes: int = 1
    shuffle: bool = False
    seed: int = 0
    tolerance: float = 0.0  # stop once no model's loss has fallen by this share, at three checks in a row


def _steps(source: Source, schedule: Schedule) -> Iterator[tuple[int, Iterable[Chunk]]]:
    """Yield the number of passes in each step, and its chunks. A step is one pass, or several over a small source."""
    random = np.random.default_rng(schedule.seed)
    whole = only_chunk(source) if schedule.shuffle or schedule.passes > 1 else None
    if whole is None:
        for _ in range(schedule.passes):
            yield 1, shuffled(prefetch(source()), random) if schedule.shuffle else source()
        return
    order = random.permutation if schedule.shuffle else np.arange
    remaining, passes = schedule.passes, 1  # the first pass stands alone, to be measured
    while remaining > 0:
        yield passes, [whole.take(np.concatenate([order(whole.size) for _ in range(passes)]))]
        remaining -= passes
        passes = math.ceil(min(_EVENTS_PER_STEP / max(whole.size, 1), remaining / _LEAST_STEPS))


def learn_each(pipeline: Pipeline, chunks: Iterable[Chunk]) -> Iterator[Predictions]:
    """Learn each chunk, and yield what was predicted before."""
    return (pipeline.learn(chunk.events, chunk.labels) for chunk in chunks)


def fit(
    pipeline: Pipeline,
    source: Source,
    schedule: Schedule,
    first_pass: Callable[[Iterable[Chunk]], Iterable[Predictions]] | None = None,
    advance: Callable[[int], None] = lambda passes: None,
) -> int:
    """Learn the source as the schedule says, and return the number of passes that were made.

    `first_pass` may take the place of `learn_each` in that pass, the only one whose events have not been seen.
    `advance` is called after each chunk, with the number of the pass.
    """
    best_losses, stalled, done = [math.inf] * len(pipeline.learners), 0, 0
    for passes, chunks in _steps(source, schedule):
        _anneal(pipeline, 1 - done / schedule.passes)
        done += passes
        sums, counts = np.zeros((2, len(best_losses)))
        for predictions in first_pass(chunks) if first_pass and done == 1 else learn_each(pipeline, chunks):
            if schedule.tolerance:
                losses = [output.losses(predictions.targets) for output in predictions.outputs.values()]
                sums += [each.sum() for each in losses]
                counts += [len(each) for each in losses]
            advance(done)
        means = sums / np.maximum(counts, 1)
        has_improved = any(means < [best * (1 - schedule.tolerance) for best in best_losses])
        best_losses, stalled = list(map(min, best_losses, means)), 0 if has_improved else stalled + 1
        if schedule.tolerance and stalled == _PATIENCE:
            break
    _anneal(pipeline, 1)
    return done


def _anneal(pipeline: Pipeline, share: float) -> None:
    for learner in pipeline.learners.values():
        learner.anneal(float(share))
