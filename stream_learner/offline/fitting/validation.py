"""Judging models on events that they did not learn."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from stream_learner.config.base import LearnerSettings
from stream_learner.core import limits
from stream_learner.core.errors import DataError
from stream_learner.metrics.scorecard import Scorecard
from stream_learner.offline.fitting.evaluation import Evaluation
from stream_learner.offline.fitting.passes import Schedule, fit
from stream_learner.offline.sources.chunks import Source, Split, only_chunk, subset
from stream_learner.offline.sources.metadata import with_metadata, without_repeats
from stream_learner.pipeline.config import ModelConfig
from stream_learner.pipeline.pipeline import Pipeline

_SLOTS_PER_PIPELINE = 1 << 23  # of all its models together


def pipelines(config: ModelConfig, models: dict[str, LearnerSettings]) -> Iterator[Pipeline]:
    """Yield as few pipelines as will hold all these models, so that events are decoded once for many."""
    remaining = iter(models.items())
    size = max(1, min(limits.MODELS, _SLOTS_PER_PIPELINE >> config.features.bits))
    while group := dict(islice(remaining, size)):
        yield Pipeline(config.model_copy(update={"models": group}))


def validate(
    config: ModelConfig,
    source: Source,
    splits: list[Split],
    schedule: Schedule,
    models: dict[str, LearnerSettings] | None = None,
    advance: Callable[[float], None] = lambda fraction: None,
    on_fitted: Callable[[Pipeline], None] = lambda pipeline: None,
) -> dict[str, list[Scorecard]]:
    """Return, for each of `models` (by default the configured ones), a scorecard on each split's test set.

    A record that was sent again counts once.
    """
    models, source = models or dict(config.models), without_repeats(config, source)
    whole = only_chunk(source)
    source = source if whole is None else lambda: [whole]
    scorecards: dict[str, list[Scorecard]] = {name: [] for name in models}
    for split in splits:
        for pipeline in pipelines(config, models):
            fit(pipeline, subset(source, split, keep=False), schedule)
            on_fitted(pipeline)
            test = Evaluation(pipeline.config)
            for chunk in subset(source, split, keep=True)():
                test.measure(pipeline.judge(chunk.events, chunk.labels))
            for name, card in test.scorecards.items():
                if not (pipeline.events_learned and card.events):
                    raise DataError("a split has no labelled event to learn from, or none to test on")
                scorecards[name].append(card)
            advance(sum(map(len, scorecards.values())) / (len(splits) * len(models)))
    return scorecards


def summary(scorecards: dict[str, list[Scorecard]]) -> dict[str, Any]:
    """Return each metric's mean over the splits, if all of them have it."""
    models = {}
    for name, cards in scorecards.items():
        found = [card.metrics() for card in cards]
        shared = [key for key in found[0] if all(key in metrics for metrics in found)]
        models[name] = {key: float(np.mean([metrics[key] for metrics in found])) for key in shared}
    return {"splits": len(cards), "events_tested": sum(card.events for card in cards), "models": models}


def diagnose(config: ModelConfig, source: Source) -> Evaluation:
    """Count the repeats and the problems of the events, once each and not once a split."""
    counts = Evaluation(config, is_measured=False)
    counts.judge(Pipeline(config), with_metadata(config, source()), advance=lambda events: None)
    if counts.timeless:
        counts.notes.append(f"{counts.timeless:,} events have no usable label.time, so no split by time has them")
    return counts
