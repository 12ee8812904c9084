"""Test-then-train as a scorer sees it: from a model that is refreshed only now and then."""

from collections.abc import Iterable, Iterator
from typing import Any

from stream_learner.pipeline import Pipeline, Predictions


def learn_stale(pipeline: Pipeline, chunks: Iterable[Any], staleness: int) -> Iterator[Predictions]:
    """Learn every event, but predict as a scorer would whose model is refreshed every `staleness` events."""
    unlearned: list[Any] = []
    room = staleness
    for chunk in chunks:
        first = 0
        while first < len(chunk):
            part = chunk[first : first + room]
            yield pipeline.predict(part, pipeline.horizon_for(staleness))
            unlearned.append(part)
            first, room = first + len(part), room - len(part)
            if room == 0:
                for part in unlearned:
                    pipeline.learn(part)
                unlearned, room = [], staleness
    for part in unlearned:
        pipeline.learn(part)
