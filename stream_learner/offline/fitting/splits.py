"""Ways to split events into those to learn and those to test on: at random, by position or by time."""

import math
from functools import partial
from itertools import pairwise

import numpy as np

from stream_learner.core.errors import ConfigError, DataError
from stream_learner.core.jit import Array
from stream_learner.events.times import milliseconds
from stream_learner.offline.sources.chunks import LEFT_OUT, Chunk, Source, Split
from stream_learner.offline.sources.metadata import targets_and_times, wait_milliseconds, without_repeats
from stream_learner.pipeline.config import ModelConfig

_SAMPLED_TIMES = 1 << 18
_BLOCKS_PER_DRAW = 1024


def _random_groups(positions: Array, block: int, seed: int) -> Array:
    """Give each position a random number below `block`, by block randomisation, so that groups come out even."""
    draws, offsets = np.divmod(positions, block * _BLOCKS_PER_DRAW)
    groups = np.empty_like(positions)
    for draw in np.unique(draws).tolist():
        orders = np.random.default_rng([seed, draw]).random((_BLOCKS_PER_DRAW, block)).argsort(axis=1)
        groups[draws == draw] = orders.ravel()[offsets[draws == draw]]
    return groups


def holdout(share: float, seed: int = 0) -> list[Split]:
    """Make one random split, which tests on this share of the events, to the nearest hundredth."""
    return [lambda _, positions: _random_groups(positions, 100, seed) < round(100 * share)]


def folds(count: int, seed: int = 0) -> list[Split]:
    """Make the random splits of k-fold cross-validation."""

    def is_tested(fold: int, _: Chunk, positions: Array) -> Array:
        return _random_groups(positions, count, seed) == fold

    return [partial(is_tested, fold) for fold in range(count)]


def last(share: float, config: ModelConfig, source: Source) -> list[Split]:
    """Make one split that tests on the latest events: by `label.time`, or else by their position."""
    if config.time_field:
        times = _sorted_times(config, source)
        return _by_time(config, times[round((1 - share) * len(times)) :][:1].tolist() or [math.inf])
    first_tested = round((1 - share) * sum(chunk.size for chunk in without_repeats(config, source)()))
    return [lambda _, positions: positions >= first_tested]


def after(time: str, config: ModelConfig) -> list[Split]:
    """Make one split that tests on the events from a time on."""
    (start,) = milliseconds([time])
    if config.time_field is None or np.isnan(start):
        raise ConfigError("a split by time needs label.time in the configuration, and a time such as 2031-05-01T12:00Z")
    return _by_time(config, [start])


def time_folds(count: int, config: ModelConfig, source: Source) -> list[Split]:
    """Make splits that each test on a later stretch of `label.time`, and learn what came before it."""
    times = _sorted_times(config, source)
    testable = times[times > times[0] + wait_milliseconds(config)]
    if not len(testable):
        raise DataError("the labelled events span no more than label.wait, so a split by time has none to test on")
    return _by_time(config, np.unique(testable[len(testable) * np.arange(1, count + 1) // (count + 1)]).tolist())


def _by_time(config: ModelConfig, starts: list[float]) -> list[Split]:
    """Make splits that each test from one start up to the next, and learn the events whose wait had ended by then."""

    def split(start: float, end: float, chunk: Chunk, _: Array) -> Array:
        times = chunk.metadata["time"]
        is_learned, is_tested = times + wait_milliseconds(config) < start, (start <= times) & (times < end)
        return np.where(is_learned | is_tested, is_tested, LEFT_OUT)

    return [partial(split, start, end) for start, end in pairwise([*starts, math.inf])]


def _sorted_times(config: ModelConfig, source: Source) -> Array:
    """Return the times of the labelled events. Where they are many, take every second one, or fourth, and so on."""
    if config.label is None or config.time_field is None:
        raise ConfigError("a split by time needs label.time in the configuration")
    kept, stride, count = np.zeros(0), 1, 0
    for _, times in targets_and_times(config, config.label, without_repeats(config, source)):
        times = times[np.isfinite(times)]
        kept, count = np.r_[kept, times[-count % stride :: stride]], count + len(times)
        while len(kept) > _SAMPLED_TIMES:
            kept, stride = kept[::2], 2 * stride
    if not count:
        raise DataError(f"no event has both a usable label and a usable {config.time_field!r} (label.time)")
    return np.sort(kept)
