"""Test-then-train as a scorer sees it: from a model that is refreshed only now and then."""

from collections.abc import Iterable, Iterator
from typing import Any

from stream_learner.pipeline import Pipeline, Predictions


def learn_stale(
    pipeline: Pipeline, chunks: Iterable[tuple[Any, list[Any] | None]], staleness: int
) -> Iterator[Predictions]:
    """Learn all events, each chunk with its labels if it has any, from a model refreshed every `staleness` events."""
    unlearned: list[tuple[Any, list[Any] | None]] = []
    room = staleness
    for chunk, labels in chunks:
        first = 0
        while first < len(chunk):
            part, its_labels = chunk[first : first + room], labels and labels[first : first + room]
            yield pipeline.predict(part, pipeline.horizon_for(staleness), its_labels)
            unlearned.append((part, its_labels))
            first, room = first + len(part), room - len(part)
            if room == 0:
                for lesson in unlearned:
                    pipeline.learn(*lesson)
                unlearned, room = [], staleness
    for lesson in unlearned:
        pipeline.learn(*lesson)
