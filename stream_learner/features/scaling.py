"""Running mean and deviation of each number field, which no single value can spoil.

- The lowest and the highest value so far are held out, so an outlier that comes first, or in a
  field that was constant, never enters.
- Any other value is clamped to `REACH` deviations before it enters. In a field that is nearly constant, the reach
  doubles with each clamped value in a row, or its rare values could never set its scale.
- A field starts over when its scale has changed for good: after a run of clamped values, or when
  it keeps moving, but within a sliver of its old range.
"""

import math
import operator
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from stream_learner.jit import Array, Call, inline, kernel

Scaling: TypeAlias = Literal["standard", "range", "row", "none"]
_STANDARD, _RANGE, _UNSCALED = range(3)
_MODES = {"standard": _STANDARD, "range": _RANGE, "row": _UNSCALED, "none": _UNSCALED}

LARGEST = 1e9  # of a feature that is not standardised; its square must suit a float32
REACH = 30.0
CLIP = 6.0  # deviations; what lies beyond is a tail, where no model extends a straight line
FARTHEST = 1e6  # of a z-score
_MEMORY = 50_000.0
_CLAMPED_RUN = 64
_WINDOW = 2048
_SLIVER = 0.02
_NEAR_MEAN = 0.5  # deviations
_TINY = 1e-100

MEAN, DEVIATION, _VARIANCE, _COUNT, _HELD, _LOWEST, _HIGHEST, _RUN, _AGE, _MOVES, _LAST, _MIN, _MAX = range(13)
WIDTH = 13


class Scaled(NamedTuple):
    """Arrays of [events, number fields]. The statistics are those from before each event."""

    raw: Array  # NaN where missing
    z: Array  # (raw - origin) / unit, within limits; NaN where missing
    means: Array
    deviations: Array
    origins: Array  # with standard scaling, the means and deviations again
    units: Array  # 0 while there is none

    def of_event(self, event: int) -> "Scaled":
        return Scaled(*(array[event] for array in self))


@inline
def z_score(value: float, mean: float, deviation: float) -> float:
    if deviation > 0:
        return min(max((value - mean) / deviation, -FARTHEST), FARTHEST)
    return 0.0


@inline
def clipped(z: float) -> float:
    return min(max(z, -CLIP), CLIP)


@inline
def compress(value: float, mean: float, deviation: float, reach: float) -> float:
    """Past `reach` deviations, let a value grow only by its logarithm, so that far values keep their order."""
    limit = reach * deviation
    if not abs(value - mean) > limit > 0:
        return value
    return mean + math.copysign(limit * (1 + math.log(abs(value - mean) / limit)), value - mean)


@inline
def clamp(value: float, mean: float, deviation: float, reach: float) -> float:
    return min(max(value, mean - reach * deviation), mean + reach * deviation)


@inline
def _enter(stats: Array, value: float, follows_mean: bool) -> None:
    step = value - stats[MEAN]
    reach = REACH * stats[DEVIATION]
    if follows_mean and abs(step) > reach:
        reach *= 2.0 ** stats[_RUN]
    if abs(step) > reach > 0:
        step = math.copysign(reach, step)
        stats[_RUN] += 1
    elif stats[_RUN] and abs(step) > _NEAR_MEAN * stats[DEVIATION]:  # a sparse field's zeros say nothing of its scale
        stats[_RUN] = 0
    stats[_COUNT] = min(stats[_COUNT] + 1, _MEMORY)
    share = 1 / stats[_COUNT]
    stats[MEAN] += share * step
    stats[_VARIANCE] = (1 - share) * (stats[_VARIANCE] + share * step * step)
    stats[DEVIATION] = math.sqrt(stats[_VARIANCE]) if stats[_VARIANCE] > _TINY else 0.0


@inline
def _has_shrunk(stats: Array, value: float) -> bool:
    if stats[_AGE] == 0:
        stats[_MOVES], stats[_MIN], stats[_MAX] = 0, value, value
    stats[_MOVES] += value != stats[_LAST]
    stats[_LAST], stats[_MIN], stats[_MAX] = value, min(stats[_MIN], value), max(stats[_MAX], value)
    stats[_AGE] += 1
    if stats[_AGE] < _WINDOW:
        return False
    stats[_AGE] = 0
    return stats[_MOVES] > _WINDOW / 4 and stats[_MAX] - stats[_MIN] < _SLIVER * stats[DEVIATION]


@inline
def _observe(stats: Array, value: float) -> None:
    follows_mean = abs(stats[_LAST] - stats[MEAN]) < _NEAR_MEAN * stats[DEVIATION]
    if _has_shrunk(stats, value) or stats[_RUN] >= _CLAMPED_RUN:
        for index in range(WIDTH):
            stats[index] = 0
    if stats[_HELD] < 2:
        first = stats[_LOWEST] if stats[_HELD] else value
        stats[_LOWEST], stats[_HIGHEST] = min(first, value), max(first, value)
        stats[_HELD] += 1
        return
    distance = abs(value - stats[MEAN])
    if value > stats[_HIGHEST]:
        value, stats[_HIGHEST] = stats[_HIGHEST], value
    elif value < stats[_LOWEST]:
        value, stats[_LOWEST] = stats[_LOWEST], value
    if stats[DEVIATION] == 0 and stats[_COUNT] and distance > REACH * abs(value - stats[MEAN]):
        value = stats[MEAN]  # or a speck in a constant field would set its scale
    _enter(stats, value, follows_mean)


@inline
def _rescale(stats: Array, mode: int, out: Scaled, event: int, field: int) -> None:
    mean, deviation, value = stats[MEAN], stats[DEVIATION], out.raw[event, field]
    origin, end = 0.0, 1.0
    if mode == _RANGE:
        origin, end = clamp(stats[_LOWEST], mean, deviation, REACH), clamp(stats[_HIGHEST], mean, deviation, REACH)
    out.origins[event, field], out.units[event, field] = origin, end - origin
    if not np.isnan(value):
        value = clamp(value, mean, deviation, REACH) if deviation > 0 else value
        out.z[event, field] = min(max((value - origin) / (end - origin), -LARGEST), LARGEST) if end > origin else 0.0


@kernel
def _scale(stats: Array, mode: int, learned: Array, out: Scaled) -> None:
    for event in range(out.raw.shape[0]):
        for field in range(out.raw.shape[1]):
            value, mean, deviation = out.raw[event, field], stats[field, MEAN], stats[field, DEVIATION]
            out.means[event, field], out.deviations[event, field] = mean, deviation
            out.z[event, field] = value if np.isnan(value) else z_score(value, mean, deviation)
            if mode != _STANDARD:
                _rescale(stats[field], mode, out, event, field)
            if learned[event] and not np.isnan(value):
                _observe(stats[field], value)


def _to_length_one(numbers: Array, out: Array) -> None:
    lengths = np.sqrt(np.nansum(np.square(numbers), axis=1, keepdims=True))
    np.divide(numbers, np.where(lengths > 0, lengths, 1), out)


def scale(
    stats: Array, numbers: Array, learned: Array, scaling: Scaling = "standard", call: Call = operator.call
) -> Scaled:
    """Scale each event, then update `stats` with it where `learned` says so."""
    if scaling == "row":
        given, numbers = numbers, np.empty_like(numbers)
        call(_to_length_one, given, numbers)
    z, means, deviations, *others = np.empty((3 if scaling == "standard" else 5, *numbers.shape))
    out = Scaled(numbers, z, means, deviations, *others or (means, deviations))
    call(_scale, stats, _MODES[scaling], learned, out)
    return out


def merge(stored: Array, own: Array, base: Array, share: float) -> None:
    """Pool a trainer's statistics into `stored`. Where others changed them too, its own weigh by its `share`."""
    is_changed, is_alone = (own != base).any(axis=1), (stored == base).all(axis=1) | (stored[:, _COUNT] == 0)
    pooled = is_changed & ~is_alone & (own[:, _COUNT] > 0)
    ours, theirs = own[pooled].T.copy(), stored[pooled].T
    weight = share * ours[_COUNT] / (share * ours[_COUNT] + (1 - share) * theirs[_COUNT])
    step = ours[MEAN] - theirs[MEAN]
    ours[_VARIANCE] = weight * ours[_VARIANCE] + (1 - weight) * (theirs[_VARIANCE] + weight * step * step)
    ours[MEAN], ours[DEVIATION] = theirs[MEAN] + weight * step, np.sqrt(ours[_VARIANCE]) * (ours[_VARIANCE] > _TINY)
    ours[_COUNT] = np.minimum(theirs[_COUNT] + np.maximum(ours[_COUNT] - base[pooled, _COUNT], 0), _MEMORY)
    ours[_LOWEST], ours[_HIGHEST] = (
        np.minimum(ours[_LOWEST], theirs[_LOWEST]),
        np.maximum(ours[_HIGHEST], theirs[_HIGHEST]),
    )
    stored[pooled], stored[is_changed & is_alone] = ours.T, own[is_changed & is_alone]
