"""Telling a file that is sorted or grouped by its label from one whose labels merely drift or come in spells.

In such a file the last label gives the next one away, so test-then-train looks perfect, and the model that is left
knows only the last class.
"""

import math

import numpy as np

from stream_learner.core.jit import Array
from stream_learner.offline.sources.chunks import Source
from stream_learner.offline.sources.metadata import targets_and_times
from stream_learner.pipeline.config import ModelConfig

_CHANGES_TO_JUDGE_BY = 1000  # the reading stops there, which in most files is within the first chunk
_LONG_RUN, _LEAST_CLASS, _LEAST_EVENTS = 100, 3, 10
_STEPS_AGAINST = 0.02  # the share of a sorted target's steps that may go the other way, as between sorted groups
_TIME_DISORDER = 0.1  # how far back the times of a time series may go, as a share of their span


class _TimeOrder:
    """Tracks how far a sequence of times is from being in order."""

    def __init__(self) -> None:
        self._oldest, self._newest, self._largest_fall = math.inf, -math.inf, 0.0

    def add(self, times: Array) -> None:
        if len(times := times[np.isfinite(times)]):
            newest = np.maximum.accumulate(times).clip(self._newest)
            self._largest_fall = max(self._largest_fall, (newest - times).max())
            self._oldest, self._newest = min(self._oldest, times.min()), newest[-1]

    @property
    def are_in_order(self) -> bool:
        return bool(self._largest_fall < _TIME_DISORDER * (self._newest - self._oldest))


def _runs(values: Array, lengths: Array) -> tuple[Array, Array]:
    """Shorten a run-length encoding, by joining neighbouring runs of one value."""
    starts = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)
    return values[starts], np.add.reduceat(lengths, starts)


def _is_monotone(values: Array) -> bool:
    rises = np.diff(values) > 0
    return len(rises) >= _LEAST_EVENTS and min(rises.sum(), (~rises).sum()) <= _STEPS_AGAINST * len(rises)


def _is_in_long_runs(values: Array, lengths: Array) -> bool:
    """Say whether most events are in a long run, or in one that holds their whole class.

    The commonest class does not count: beside a rare one, it has long runs in any order.
    """
    classes = np.unique(values, return_inverse=True)[1]
    sizes = np.bincount(classes, lengths)
    is_long = (lengths >= _LONG_RUN) | ((lengths == sizes[classes]) & (lengths >= _LEAST_CLASS))
    is_counted = classes != sizes.argmax()
    return bool(lengths[is_long & is_counted].sum() >= max(lengths[is_counted].sum() / 2, _LEAST_EVENTS))


def is_grouped_by_label(config: ModelConfig, source: Source) -> bool:
    """Say whether the events are sorted or grouped by their label.

    Events in the order of `label.time` never are: that order is real, whatever their labels do.
    """
    if config.label is None or not config.supervised_models:
        return False
    values, lengths, times = np.zeros(0), np.zeros(0, np.int64), _TimeOrder()
    for targets, its_times in targets_and_times(config, config.label, source):
        values, lengths = _runs(np.r_[values, targets], np.r_[lengths, np.ones(len(targets), np.int64)])
        times.add(its_times)
        if len(values) > _CHANGES_TO_JUDGE_BY:
            break
    if len(values) < 2 or times.are_in_order:
        return False
    return _is_in_long_runs(values, lengths) or _is_monotone(values)
