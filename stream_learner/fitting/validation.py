"""Judging models on events that they did not learn."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from stream_learner import limits
from stream_learner.account import Account
from stream_learner.config import ModelConfig
from stream_learner.errors import ConfigError, DataError
from stream_learner.fitting.passes import Schedule, fit
from stream_learner.fitting.sources import Choice, Chunk, Source, only_chunk, part
from stream_learner.jit import Array
from stream_learner.join.stamps import Stamper, milliseconds
from stream_learner.learners import LearnerSettings
from stream_learner.metrics.measures import judged
from stream_learner.metrics.scorecard import Scorecard
from stream_learner.pipeline import Pipeline

_BLOCKS_A_DRAW = 1024


def _dealt(positions: Array, block: int, seed: int) -> Array:
    """A number below `block` for each position, each once in every block, so that parts come out even."""
    draws, offsets = np.divmod(positions, block * _BLOCKS_A_DRAW)
    dealt = np.empty_like(positions)
    for draw in np.unique(draws).tolist():
        orders = np.random.default_rng([seed, draw]).random((_BLOCKS_A_DRAW, block)).argsort(axis=1)
        dealt[draws == draw] = orders.ravel()[offsets[draws == draw]]
    return dealt


def holdout(share: float, seed: int = 0) -> list[Choice]:
    """One random split, which tests on this share of the events, to the nearest hundredth."""
    return [lambda _, positions: _dealt(positions, 100, seed) < round(100 * share)]


def folds(count: int, seed: int = 0) -> list[Choice]:
    def fold(index: int) -> Choice:
        return lambda _, positions: _dealt(positions, count, seed) == index

    return list(map(fold, range(count)))


def last(share: float, source: Source) -> list[Choice]:
    """One split that tests on the end of the source."""
    first_tested = round((1 - share) * sum(chunk.size for chunk in source()))
    return [lambda _, positions: positions >= first_tested]


def after(time: str, config: ModelConfig) -> list[Choice]:
    """One split that tests on the events from a time on."""
    (start,) = milliseconds([time])
    if config.time_field is None or np.isnan(start):
        raise ConfigError("a split by time needs label.time in the configuration, and a time such as 2031-05-01T12:00Z")
    stamper = Stamper(config.id, config.time_field)
    return [lambda chunk, _: stamper.stamp(chunk.events).times >= start]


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
) -> dict[str, list[Scorecard]]:
    """For each of `models`, by default the configured ones, a scorecard on each split's test part."""
    models = models or dict(config.models)
    whole: Chunk | None = only_chunk(source)
    source = source if whole is None else lambda: [whole]
    scorecards: dict[str, list[Scorecard]] = {name: [] for name in models}
    for is_tested in splits:
        for pipeline in pipelines(config, models):
            fit(pipeline, part(source, is_tested, keep=False), schedule)
            for name in pipeline.learners:
                scorecards[name].append(Scorecard(pipeline.config.task_of(name)))
            for chunk in part(source, is_tested, keep=True)():
                results = pipeline.judge(*chunk)
                for name, output in results.outputs.items():
                    scorecards[name][-1].add(judged(output, results.targets))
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


def problems(config: ModelConfig, source: Source) -> list[str]:
    """What is wrong with the events, counted once each and not once a split."""
    pipeline, account = Pipeline(config), Account(config)
    for chunk in source():
        account.add(pipeline.judge(*chunk))
    return [*account.warnings(), *account.label_warnings()]
