"""Ways to split events into those to learn and those to test on: at random, by place or by time."""

import math
from itertools import pairwise

import numpy as np

from stream_learner.core.errors import ConfigError, DataError
from stream_learner.core.jit import Array
from stream_learner.events.times import milliseconds
from stream_learner.offline.sources.chunks import LEFT_OUT, Choice, Chunk, Source
from stream_learner.offline.sources.facts import labelled, wait_milliseconds
from stream_learner.offline.sources.repeats import without_repeats
from stream_learner.pipeline.config import ModelConfig

_SAMPLED_TIMES = 1 << 18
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


def last(share: float, config: ModelConfig, source: Source) -> list[Choice]:
    """One split that tests on the latest events: by `label.time`, or else by their place."""
    if config.time_field:
        times = _sorted_times(config, source)
        return _by_time(config, times[round((1 - share) * len(times)) :][:1].tolist() or [math.inf])
    first_tested = round((1 - share) * sum(chunk.size for chunk in without_repeats(config, source)()))
    return [lambda _, positions: positions >= first_tested]


def after(time: str, config: ModelConfig) -> list[Choice]:
    """One split that tests on the events from a time on."""
    (start,) = milliseconds([time])
    if config.time_field is None or np.isnan(start):
        raise ConfigError("a split by time needs label.time in the configuration, and a time such as 2031-05-01T12:00Z")
    return _by_time(config, [start])


def time_folds(count: int, config: ModelConfig, source: Source) -> list[Choice]:
    """Splits that each test on a later stretch of `label.time`, and learn what came before it."""
    times = _sorted_times(config, source)
    testable = times[times > times[0] + wait_milliseconds(config)]
    if not len(testable):
        raise DataError("the labelled events span no more than label.wait, so a split by time has none to test on")
    return _by_time(config, np.unique(testable[len(testable) * np.arange(1, count + 1) // (count + 1)]).tolist())


def _by_time(config: ModelConfig, starts: list[float]) -> list[Choice]:
    """Each split tests from its start up to the next. It learns only the events whose wait had ended by then."""

    def split(start: float, end: float) -> Choice:
        def choice(chunk: Chunk, _: Array) -> Array:
            times = chunk.facts["time"]
            is_learned, is_tested = times + wait_milliseconds(config) < start, (start <= times) & (times < end)
            return np.where(is_learned | is_tested, is_tested, LEFT_OUT)

        return choice

    return [split(start, end) for start, end in pairwise([*starts, math.inf])]


def _sorted_times(config: ModelConfig, source: Source) -> Array:
    """Of the labelled events, or where they are many, of every second, fourth or eighth one, and so on."""
    if config.label is None or config.time_field is None:
        raise ConfigError("a split by time needs label.time in the configuration")
    kept, stride, count = np.zeros(0), 1, 0
    for _, times in labelled(config, config.label, without_repeats(config, source)):
        times = times[np.isfinite(times)]
        kept, count = np.r_[kept, times[-count % stride :: stride]], count + len(times)
        while len(kept) > _SAMPLED_TIMES:
            kept, stride = kept[::2], 2 * stride
    if not count:
        raise DataError(f"no event has both a usable label and a usable {config.time_field!r} (label.time)")
    return np.sort(kept)
