"""ADWIN (Bifet and Gavaldà, 2007): a window of values from 0 to 1 that drops its older part when the mean changes.

The window is cut where its two parts, of n0 and n1 values, differ in mean by more than

    sqrt(2 * variance * d / m) + 2 * d / (3 * m),  with m = 1 / (1 / n0 + 1 / n1) and d = ln(2 * ln(n0 + n1) / delta)

A window is `SIZE` floats that start at zero. It holds buckets, oldest first, with a few of each power of two in size.
"""

import math

from stream_learner.core.jit import Array, inline

_STEP = 32  # values in the smallest bucket, and between two checks
_PER_SIZE, _MOST_BUCKETS = 4, 64  # so a window holds up to about 8,000,000 values
_COUNT, _SUM, _SQUARES, _BUCKET_WIDTH = range(4)
_FULL, _BUCKETS = 0, 1  # how many buckets are full, and where they start; the next one is being filled
SIZE = _BUCKETS + _BUCKET_WIDTH * (_MOST_BUCKETS + 1)


@inline
def _start(bucket: int) -> int:
    return _BUCKETS + _BUCKET_WIDTH * bucket


@inline
def _full_buckets(window: Array) -> int:
    return int(min(max(window[_FULL], 0.0), _MOST_BUCKETS - 1.0))  # a stored window may hold any finite numbers


@inline
def _total(window: Array, column: int) -> float:
    total = 0.0
    for bucket in range(_full_buckets(window) + 1):
        total += window[_start(bucket) + column]
    return total


@inline
def _remove_buckets(window: Array, first: int, count: int) -> None:
    gap = _BUCKET_WIDTH * count
    for index in range(_start(first), SIZE):
        window[index] = window[index + gap] if index + gap < SIZE else 0.0
    window[_FULL] -= count


@inline
def _close_bucket(window: Array) -> None:
    """Count the newest bucket as full. Wherever that makes too many of one size, merge the oldest two of them."""
    bucket = _full_buckets(window)
    window[_FULL] = bucket + 1
    while bucket >= _PER_SIZE and window[_start(bucket) + _COUNT] == window[_start(bucket - _PER_SIZE) + _COUNT]:
        bucket -= _PER_SIZE
        for column in range(_BUCKET_WIDTH):
            window[_start(bucket) + column] += window[_start(bucket + 1) + column]
        _remove_buckets(window, bucket + 1, 1)
    if window[_FULL] >= _MOST_BUCKETS:
        _remove_buckets(window, 0, 1)


@inline
def _cut(window: Array, delta: float, margin: float) -> float:
    """Cut the window where its parts differ most beyond the bound, if anywhere, and return the change of the mean."""
    count, total = _total(window, _COUNT), _total(window, _SUM)
    variance = max(_total(window, _SQUARES) / count - (total / count) ** 2, 0.0)
    d = math.log(2 * math.log(count) / delta)
    older = older_sum = most_excess = change = 0.0
    dropped = 0
    for bucket in range(_full_buckets(window) - 1):
        older += window[_start(bucket) + _COUNT]
        older_sum += window[_start(bucket) + _SUM]
        difference = (total - older_sum) / (count - older) - older_sum / older
        d_over_m = d * count / (older * (count - older))
        excess = abs(difference) / (math.sqrt(2 * variance * d_over_m) + 2 / 3 * d_over_m + margin)
        if excess > max(most_excess, 1.0):
            most_excess, change, dropped = excess, difference, bucket + 1
    if dropped:
        _remove_buckets(window, 0, dropped)
    return change


@inline
def update(window: Array, value: float, delta: float, margin: float) -> float:
    """Add a value. Return 0 or, if the window was cut, the newer part's mean less the older part's.

    `delta` bounds the chance of a false cut at each check. Means must differ by `margin` more than the bound above.
    """
    newest = _start(_full_buckets(window))
    window[newest + _COUNT] += 1
    window[newest + _SUM] += value
    window[newest + _SQUARES] += value * value
    if window[newest + _COUNT] < _STEP:
        return 0.0
    _close_bucket(window)
    return _cut(window, delta, margin)


@inline
def width(window: Array) -> float:
    """Return how many values the window holds."""
    return _total(window, _COUNT)


@inline
def mean(window: Array) -> float:
    return _total(window, _SUM) / max(width(window), 1.0)
