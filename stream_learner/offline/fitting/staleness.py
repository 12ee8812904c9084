"""Test-then-train as a scorer sees it: from a model that is refreshed only now and then."""

from collections.abc import Iterable, Iterator
from typing import Any

from stream_learner.pipeline.pipeline import Pipeline
from stream_learner.pipeline.predictions import Predictions


def learn_stale(
    pipeline: Pipeline, chunks: Iterable[tuple[Any, list[Any] | None]], staleness: int
) -> Iterator[Predictions]:
    """Learn all events, each chunk with its labels if it has any, from a model refreshed every `staleness` events."""
    unlearned: list[tuple[Predictions, Any, list[Any] | None]] = []

    def refresh() -> list[Predictions]:
        results = [stale.with_targets_of(pipeline.learn(part, labels)) for stale, part, labels in unlearned]
        unlearned.clear()
        return results

    room = staleness
    for chunk, labels in chunks:
        first = 0
        while first < len(chunk):
            part, its_labels = chunk[first : first + room], labels and labels[first : first + room]
            unlearned.append((pipeline.predict(part, pipeline.horizon_for(staleness), its_labels), part, its_labels))
            first, room = first + len(part), room - len(part)
            if room == 0:
                yield from refresh()
                room = staleness
    yield from refresh()
