"""Running mean and deviation of each number field, which no single value can spoil.

- The lowest and the highest value so far are held out, so an outlier that comes first, or in a
  field that was constant, never enters.
- Any other value is clamped to `REACH` deviations before it enters. In a field that is nearly constant, the reach
  doubles with each clamped value in a row, or its rare values could never set its scale.
- A field starts over when its scale has changed for good: after a run of clamped values, or when
  it keeps moving, but within a sliver of its old range.
"""

import math
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from stream_learner.core.jit import Array, inline, kernel

Scaling: TypeAlias = Literal["standard", "range", "row", "none"]
_STANDARD, _RANGE, _ROW, _NONE = range(4)
MODES = {"standard": _STANDARD, "range": _RANGE, "row": _ROW, "none": _NONE}  # as kernels take them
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

# The statistics of one field. They are stored as a row of floats, which `named` shows with these names.
_STATISTICS = np.dtype(
    [
        ("mean", "f8"),
        ("deviation", "f8"),
        ("variance", "f8"),
        ("count", "f8"),  # of the values that have entered, up to _MEMORY
        ("held_out", "f8"),  # how many of the next two are set
        ("lowest", "f8"),
        ("highest", "f8"),
        ("clamped_in_a_row", "f8"),
        ("window_age", "f8"),  # the rest describe the latest values, up to _WINDOW of them
        ("window_moves", "f8"),
        ("last", "f8"),
        ("window_min", "f8"),
        ("window_max", "f8"),
    ]
)
STATISTICS_WIDTH = _STATISTICS.itemsize // 8
_NO_STATISTICS = np.zeros(1, _STATISTICS)
Statistics: TypeAlias = Any


def new_statistics(fields: int) -> Array:
    return np.zeros((fields, STATISTICS_WIDTH))


def named(stored: Array) -> Array:
    """View the array of `new_statistics` as one record for each field."""
    return stored.view(_STATISTICS).ravel()


class Scaled(NamedTuple):
    """Scaled numbers, as arrays of [events, number fields]. The statistics are those from before each event."""

    raw: Array  # NaN where missing
    z: Array  # (raw - origin) / unit, within limits; NaN where missing
    means: Array
    deviations: Array
    origins: Array  # with standard scaling, the means and deviations again
    units: Array  # 0 while there is none

    @classmethod
    def empty(cls, numbers: Array, mode: int) -> Self:
        """Allocate what `scale` writes for these numbers."""
        z, means, deviations = np.empty((3, *numbers.shape))
        origins, units = (means, deviations) if mode == _STANDARD else np.empty((2, *numbers.shape))
        return cls(np.empty_like(numbers) if mode == _ROW else numbers, z, means, deviations, origins, units)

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
def _enter(stats: Statistics, value: float, follows_mean: bool) -> None:
    """Move the mean and the deviation by one value, clamped to its reach."""
    step = value - stats.mean
    reach = REACH * stats.deviation
    if follows_mean and abs(step) > reach:
        reach *= 2.0**stats.clamped_in_a_row
    if abs(step) > reach > 0:
        step = math.copysign(reach, step)
        stats.clamped_in_a_row += 1
    elif stats.clamped_in_a_row and abs(step) > _NEAR_MEAN * stats.deviation:  # a sparse field's zeros say nothing
        stats.clamped_in_a_row = 0
    stats.count = min(stats.count + 1, _MEMORY)
    share = 1 / stats.count
    stats.mean += share * step
    stats.variance = (1 - share) * (stats.variance + share * step * step)
    stats.deviation = math.sqrt(stats.variance) if stats.variance > _TINY else 0.0


@inline
def _has_shrunk(stats: Statistics, value: float) -> bool:
    """Add a value to the window, and say whether a full one kept moving within a sliver of the deviation."""
    if stats.window_age == 0:
        stats.window_moves, stats.window_min, stats.window_max = 0, value, value
    stats.window_moves += value != stats.last
    stats.last, stats.window_min, stats.window_max = value, min(stats.window_min, value), max(stats.window_max, value)
    stats.window_age += 1
    if stats.window_age < _WINDOW:
        return False
    stats.window_age = 0
    return stats.window_moves > _WINDOW / 4 and stats.window_max - stats.window_min < _SLIVER * stats.deviation


@inline
def observe(statistics: Array, field: int, value: float) -> None:
    """Update a field's `named` statistics with its next value."""
    stats = statistics[field]
    follows_mean = abs(stats.last - stats.mean) < _NEAR_MEAN * stats.deviation
    if _has_shrunk(stats, value) or stats.clamped_in_a_row >= _CLAMPED_RUN:
        statistics[field] = _NO_STATISTICS[0]
    if stats.held_out < 2:
        first = stats.lowest if stats.held_out else value
        stats.lowest, stats.highest = min(first, value), max(first, value)
        stats.held_out += 1
        return
    distance = abs(value - stats.mean)
    if value > stats.highest:  # a new extreme is held out, and the old one enters in its place
        value, stats.highest = stats.highest, value
    elif value < stats.lowest:
        value, stats.lowest = stats.lowest, value
    if stats.deviation == 0 and stats.count and distance > REACH * abs(value - stats.mean):
        value = stats.mean  # or a speck in a constant field would set its scale
    _enter(stats, value, follows_mean)


@inline
def value_range(stats: Statistics) -> tuple[float, float]:
    """Return the lowest and the highest value so far, each within reach of the mean."""
    mean, deviation = stats.mean, stats.deviation
    return clamp(stats.lowest, mean, deviation, REACH), clamp(stats.highest, mean, deviation, REACH)


@inline
def _to_range(stats: Statistics, mode: int, out: Scaled, event: int, field: int) -> None:
    """Map a value from its range onto 0 to 1, or in the modes without a range only clamp it."""
    origin, end = value_range(stats) if mode == _RANGE else (0.0, 1.0)
    value, out.origins[event, field], out.units[event, field] = out.raw[event, field], origin, end - origin
    if not np.isnan(value):
        value = clamp(value, stats.mean, stats.deviation, REACH) if stats.deviation > 0 else value
        out.z[event, field] = min(max((value - origin) / (end - origin), -LARGEST), LARGEST) if end > origin else 0.0


@inline
def _to_length_one(numbers: Array, out: Array) -> None:
    squares = 0.0
    for value in numbers:
        squares += 0.0 if np.isnan(value) else value * value
    for field in range(len(numbers)):
        out[field] = numbers[field] / math.sqrt(squares) if squares > 0 else numbers[field]


@kernel
def scale(statistics: Array, mode: int, numbers: Array, is_learned: Array, out: Scaled) -> None:
    """Scale each event, and then update the `named` statistics with it if it is learned."""
    for event in range(numbers.shape[0]):
        if mode == _ROW:
            _to_length_one(numbers[event], out.raw[event])
        for field in range(numbers.shape[1]):
            value, stats = out.raw[event, field], statistics[field]
            out.means[event, field], out.deviations[event, field] = stats.mean, stats.deviation
            out.z[event, field] = value if np.isnan(value) else z_score(value, stats.mean, stats.deviation)
            if mode != _STANDARD:
                _to_range(stats, mode, out, event, field)
            if is_learned[event] and not np.isnan(value):
                observe(statistics, field, value)


def merge(stored: Array, own: Array, base: Array, share: float) -> None:
    """Pool a trainer's statistics into `stored`. Where others changed them too, its own weigh by its `share`."""
    is_changed, is_alone = (own != base).any(axis=1), (stored == base).all(axis=1) | (named(stored)["count"] == 0)
    is_pooled = is_changed & ~is_alone & (named(own)["count"] > 0)
    ours, theirs, before = (named(side)[is_pooled] for side in (own, stored, base))
    weight = share * ours["count"] / (share * ours["count"] + (1 - share) * theirs["count"])
    step = ours["mean"] - theirs["mean"]
    ours["mean"] = theirs["mean"] + weight * step
    ours["variance"] = weight * ours["variance"] + (1 - weight) * (theirs["variance"] + weight * step * step)
    ours["deviation"] = np.sqrt(ours["variance"]) * (ours["variance"] > _TINY)
    ours["count"] = np.minimum(theirs["count"] + np.maximum(ours["count"] - before["count"], 0), _MEMORY)
    ours["lowest"] = np.minimum(ours["lowest"], theirs["lowest"])
    ours["highest"] = np.maximum(ours["highest"], theirs["highest"])
    named(stored)[is_pooled], stored[is_changed & is_alone] = ours, own[is_changed & is_alone]
