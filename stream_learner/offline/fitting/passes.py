"""Learning the same events several times."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from stream_learner.offline.sources.ahead import ahead
from stream_learner.offline.sources.chunks import Chunk, Source, only_chunk
from stream_learner.offline.sources.shuffling import shuffled
from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.pipeline.predictions import Predictions

_EVENTS_A_ROUND = 4096  # passes over less than this are learned together, which spares many small calls
_PATIENCE = 3


class Schedule(NamedTuple):
    passes: int = 1
    shuffle: bool = False
    seed: int = 0
    tolerance: float = 0.0  # stop once no model's loss has fallen by this share, three rounds in a row


def _rounds(source: Source, schedule: Schedule) -> Iterator[tuple[int, int, Iterable[Chunk]]]:
    """The passes done before and after each round, and its chunks. The first round is one pass."""
    random = np.random.default_rng(schedule.seed)
    whole = only_chunk(source) if schedule.shuffle or schedule.passes > 1 else None
    done, order = 0, random.permutation if schedule.shuffle else np.arange
    while done < schedule.passes:
        chunks: Iterable[Chunk]
        if whole is None:
            count, chunks = 1, shuffled(ahead(source()), random) if schedule.shuffle else source()
        else:
            count = min(-(-_EVENTS_A_ROUND // max(whole.size, 1)), -(-(schedule.passes - done) // 8)) if done else 1
            chunks = [whole.take(np.concatenate([order(whole.size) for _ in range(count)]))]
        done += count
        yield done - count, done, chunks


def learned(pipeline: Pipeline, chunks: Iterable[Chunk]) -> Iterator[Predictions]:
    """Learn each chunk, and give what was predicted before."""
    return (pipeline.learn(chunk.events, chunk.labels) for chunk in chunks)


def fit(
    pipeline: Pipeline,
    source: Source,
    schedule: Schedule,
    first_pass: Callable[[Iterable[Chunk]], Iterable[Predictions]] | None = None,
    advance: Callable[[int], None] = lambda passes: None,
) -> int:
    """Returns the number of passes that were made. `first_pass` may take the place of learning each chunk.

    Only its predictions are honest: in later passes, every event has been seen.
    """
    least, stalled, done = dict.fromkeys(pipeline.learners, math.inf), 0, 0
    for before, done, chunks in _rounds(source, schedule):
        _anneal(pipeline, 1 - before / schedule.passes)
        sums = {name: np.zeros(2) for name in least}
        for results in first_pass(chunks) if first_pass and done == 1 else learned(pipeline, chunks):
            for name, output in results.outputs.items() if schedule.tolerance else ():
                found = output.losses(results.targets)
                sums[name] += found.sum(), len(found)
            advance(done)
        means = {name: total / max(events, 1) for name, (total, events) in sums.items()}
        improved = any(means[name] < least[name] * (1 - schedule.tolerance) for name in least)
        least, stalled = {name: min(least[name], means[name]) for name in least}, 0 if improved else stalled + 1
        if schedule.tolerance and stalled == _PATIENCE:
            break
    _anneal(pipeline, 1)
    return done


def _anneal(pipeline: Pipeline, share: float) -> None:
    for learner in pipeline.learners.values():
        learner.anneal(float(share))
