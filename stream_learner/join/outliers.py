"""Telling a few wrong times from the right ones around them, in records that are about in time order."""

import numpy as np

from stream_learner.core.jit import Array

MOST_WRONG = 100  # so many wrong times among their neighbours are outvoted
WINDOW = 2 * MOST_WRONG + 1
_DISORDER_WINDOW, _DISORDER_FACTOR = 1001, 3
CONTEXT = WINDOW + _DISORDER_WINDOW // 2  # how many records on each side of a time bear on whether it is an outlier


def _running_rank(values: Array, rank: int, window: int) -> Array:
    """Return the value of a rank in each `window` values in a row."""
    from scipy.ndimage import rank_filter  # it is slow to import, and most commands never come here

    return rank_filter(values, rank, window)[window // 2 : -(window // 2)]


def running_median(times: Array) -> Array:
    """Return the median of each `WINDOW` times in a row. There must be at least that many."""
    return _running_rank(times, MOST_WRONG, WINDOW)


def without_outliers(times: Array, ahead_ms: float, behind_ms: float, now: float) -> Array:
    """Replace a time that is far ahead of its neighbours by NaN, and one that is far behind them by -inf.

    An outlier is beyond both the median before it and the median after it, so a pause or a step back is none.
    Where many times are out of order, that is the stream's nature, and the tolerances widen.

    >>> times = np.arange(1000.0)
    >>> times[[300, 600]] = 9000, -9000
    >>> without_outliers(times, 10, 10, now=10_000)[[299, 300, 600]].tolist()
    [299.0, nan, -inf]
    """
    known = np.flatnonzero(~np.isnan(times))
    given = times[known]
    if (np.maximum.accumulate(given) - given).max(initial=0) <= min(ahead_ms, behind_ms):
        return times
    # Records that are yet to come will be dated about now.
    medians = running_median(np.r_[np.full(WINDOW, -np.inf), given, np.full(WINDOW, now)])
    before, after = medians[: len(given)], medians[WINDOW + 1 :]
    excess = given - given.clip(np.minimum(before, after), np.maximum(before, after))
    disorder = _running_rank(np.pad(np.abs(excess), _DISORDER_WINDOW // 2), -MOST_WRONG - 1, _DISORDER_WINDOW)
    is_contradicted = given - ahead_ms > np.minimum.accumulate(given[::-1])[::-1]
    checked = times.copy()
    checked[known[is_contradicted & (excess > ahead_ms + _DISORDER_FACTOR * disorder)]] = np.nan
    checked[known[-excess > behind_ms + _DISORDER_FACTOR * disorder]] = -np.inf
    return checked
