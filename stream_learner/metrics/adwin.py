"""ADWIN (Bifet and Gavaldà, 2007): a window of values from 0 to 1 that drops its older part when the mean changes.

The window is cut where its two parts, of n0 and n1 values, differ in mean by more than

    sqrt(2 * variance * d / m) + 2 * d / (3 * m),  with m = 1 / (1 / n0 + 1 / n1) and d = ln(2 * ln(n0 + n1) / delta)

A window is `SIZE` floats that start at zero. It holds buckets, oldest first, with a few of each power of two in size.
"""

import math

from stream_learner.core.jit import Array, inline

STEP = 32  # values in the smallest bucket, and between two checks
_PER_SIZE, _MOST_BUCKETS = 4, 64  # so a window holds up to about 8,000,000 values
_COUNT, _SUM, _SQUARES = range(3)
_FULL, _FIRST = 0, 1  # how many buckets are full, and where they start; the next one is being filled
SIZE = _FIRST + 3 * (_MOST_BUCKETS + 1)


@inline
def _full(window: Array) -> int:
    return int(min(max(window[_FULL], 0.0), _MOST_BUCKETS - 1.0))


@inline
def _total(window: Array, part: int) -> float:
    total = 0.0
    for bucket in range(_full(window) + 1):
        total += window[_FIRST + 3 * bucket + part]
    return total


@inline
def _remove(window: Array, first: int, count: int) -> None:
    for at in range(_FIRST + 3 * first, SIZE):
        window[at] = window[at + 3 * count] if at + 3 * count < SIZE else 0.0
    window[_FULL] -= count


@inline
def _close_bucket(window: Array) -> None:
    bucket = _full(window)
    window[_FULL] = bucket + 1
    while bucket >= _PER_SIZE and window[_FIRST + 3 * bucket] == window[_FIRST + 3 * (bucket - _PER_SIZE)]:
        bucket -= _PER_SIZE
        for part in range(3):
            window[_FIRST + 3 * bucket + part] += window[_FIRST + 3 * (bucket + 1) + part]
        _remove(window, bucket + 1, 1)
    if window[_FULL] >= _MOST_BUCKETS:
        _remove(window, 0, 1)


@inline
def _cut(window: Array, delta: float, margin: float) -> float:
    count, total = _total(window, _COUNT), _total(window, _SUM)
    variance = max(_total(window, _SQUARES) / count - (total / count) ** 2, 0.0)
    doubt = math.log(2 * math.log(count) / delta)
    older = older_sum = most_excess = change = 0.0
    dropped = 0
    for bucket in range(_full(window) - 1):
        older += window[_FIRST + 3 * bucket + _COUNT]
        older_sum += window[_FIRST + 3 * bucket + _SUM]
        difference = (total - older_sum) / (count - older) - older_sum / older
        spread = doubt * count / (older * (count - older))
        excess = abs(difference) / (math.sqrt(2 * variance * spread) + 2 / 3 * spread + margin)
        if excess > max(most_excess, 1.0):
            most_excess, change, dropped = excess, difference, bucket + 1
    if dropped:
        _remove(window, 0, dropped)
    return change


@inline
def update(window: Array, value: float, delta: float, margin: float) -> float:
    """Add a value. Returns 0, or where the window was cut, the newer part's mean less the older part's.

    `delta` bounds the chance of a false cut at each check. Means must differ by `margin` more than the bound above.
    """
    at = _FIRST + 3 * _full(window)
    window[at + _COUNT] += 1
    window[at + _SUM] += value
    window[at + _SQUARES] += value * value
    if window[at + _COUNT] < STEP:
        return 0.0
    _close_bucket(window)
    return _cut(window, delta, margin)


@inline
def width(window: Array) -> float:
    return _total(window, _COUNT)


@inline
def mean(window: Array) -> float:
    return _total(window, _SUM) / max(width(window), 1.0)


@inline
def clear(window: Array) -> None:
    for at in range(SIZE):
        window[at] = 0.0
