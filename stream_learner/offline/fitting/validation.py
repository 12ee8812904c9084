"""Judging models on events that they did not learn."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from stream_learner.config.base import LearnerSettings
from stream_learner.core import limits
from stream_learner.core.errors import DataError
from stream_learner.metrics.scorecard import Scorecard
from stream_learner.offline.fitting.passes import Schedule, fit
from stream_learner.offline.sources.chunks import Choice, Chunk, Source, only_chunk, part
from stream_learner.offline.sources.facts import with_facts
from stream_learner.offline.sources.repeats import without_repeats
from stream_learner.pipeline.config import ModelConfig
from stream_learner.pipeline.diagnostics import Diagnostics
from stream_learner.pipeline.pipeline import Pipeline


def pipelines(config: ModelConfig, models: dict[str, LearnerSettings]) -> Iterator[Pipeline]:
    """As few as will hold all these models, so that events are decoded once for many."""
    remaining = iter(models.items())
    size = max(1, min(limits.MODELS, (1 << 23) >> config.features.bits))
    while group := dict(islice(remaining, size)):
        yield Pipeline(config.model_copy(update={"models": group}))


def validate(
    config: ModelConfig,
    source: Source,
    splits: list[Choice],
    schedule: Schedule,
    models: dict[str, LearnerSettings] | None = None,
    advance: Callable[[float], None] = lambda fraction: None,
    on_fitted: Callable[[Pipeline], None] = lambda pipeline: None,
) -> dict[str, list[Scorecard]]:
    """For each of `models`, by default the configured ones, a scorecard on each split's test part.

    A record that was sent again counts once.
    """
    models, source = models or dict(config.models), without_repeats(config, source)
    whole: Chunk | None = only_chunk(source)
    source = source if whole is None else lambda: [whole]
    scorecards: dict[str, list[Scorecard]] = {name: [] for name in models}
    for is_tested in splits:
        for pipeline in pipelines(config, models):
            fit(pipeline, part(source, is_tested, keep=False), schedule)
            on_fitted(pipeline)
            for name in pipeline.learners:
                scorecards[name].append(pipeline.tasks[name].scorecard())
            for chunk in part(source, is_tested, keep=True)():
                results = pipeline.judge(chunk.events, chunk.labels)
                for name, output in results.outputs.items():
                    scorecards[name][-1].add(output.judged(results.targets))
            if not (pipeline.events_learned and all(scorecards[name][-1].events for name in pipeline.learners)):
                raise DataError("a split has no labelled event to learn from, or none to test on")
            advance(sum(map(len, scorecards.values())) / (len(splits) * len(models)))
    return scorecards


def summary(scorecards: dict[str, list[Scorecard]]) -> dict[str, Any]:
    """Each metric's mean over the splits, if all of them have it."""
    models = {}
    for name, cards in scorecards.items():
        found = [card.metrics() for card in cards]
        models[name] = {
            key: float(np.mean([m[key] for m in found])) for key in found[0] if all(key in m for m in found)
        }
    return {"splits": len(cards), "events_tested": sum(card.events for card in cards), "models": models}


def survey(config: ModelConfig, source: Source) -> tuple[int, list[str]]:
    """How many records were sent again, and what is wrong with the events: counted once each, not once a split."""
    pipeline, diagnostics, repeats, timeless = Pipeline(config), Diagnostics(config), 0, 0
    for chunk in with_facts(config, source()):
        diagnostics.add(results := pipeline.judge(chunk.events, chunk.labels))
        facts = chunk.facts[results.accepted]
        repeats += int(np.count_nonzero(facts["is_repeat"]))
        timeless += int(np.count_nonzero(facts["time"] == np.inf))
    notes = [f"{timeless:,} events have no usable label.time, so no split by time has them"] if timeless else []
    return repeats, [*notes, *diagnostics.warnings(), *diagnostics.label_warnings(is_whole=True)]
