"""What a leaf remembers of each field that it watches: a few keys, with the weight and the targets that each drew.

The first distinct values become the keys, so bins follow the leaf's own data at any scale. A number counts for its
nearest key, and a token only for itself. Keys that draw little are given up, which makes room for others.
"""

from typing import NamedTuple

import numpy as np

from stream_learner.core.hashing import uniform
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.learners.trees import keys
from stream_learner.learners.trees import storage as at
from stream_learner.learners.trees.inputs import Inputs
from stream_learner.learners.trees.storage import BINS, Plan, below

_LIGHT = 0.25  # of an even share of the leaf's weight


class Note(NamedTuple):
    """What to count of an event. Its targets are zero outside of `first` to `end`."""

    targets: Array
    first: int
    end: int
    weight: float


@inline
def block_at(watch: int) -> int:
    """In `tallies`."""
    return at.BLOCKS + watch * at.BLOCK_WIDTH


@inline
def column_of(watch: int, place: int) -> np.uint64:
    """In `sums`."""
    return np.uint64(at.BY_BIN + watch * (BINS + 1) + place)


@kernel
def restart(tally: Array, sums: Array, plan: Plan, kept: int, seed: int) -> None:
    """Forget all. Watch the field `kept`, if there is such a field, and others by selection sampling."""
    for column in range(at.EVENTS, len(tally)):
        tally[column] = 0.0
    for output in range(len(sums)):
        for column in range(sums.shape[1]):
            sums[output, column] = 0.0
    tally[at.REVIEW_AT], watch = plan.grace, 0
    for field in range(plan.fields):
        owed = int(field < kept < plan.fields)
        if field == kept or uniform(seed, field) * (plan.fields - field - owed) < plan.watched - watch - owed:
            tally[block_at(watch) + at.WATCHED] = field
            watch += 1


@inline
def _bin(tally: Array, watch: int, value: float) -> tuple[int, float]:
    """The bin for a value, which becomes a key if there is room, and how far that bin's key is."""
    used = below(tally[np.uint64(block_at(watch) + at.USED)], BINS + 1)
    place, least = keys.nearest(tally, block_at(watch) + at.KEYS, used, value)
    if (used < BINS) & (least > 0):
        tally[block_at(watch) + at.KEYS + used], tally[block_at(watch) + at.USED] = value, used + 1
        return used, 0.0
    return place, least


@inline
def _count(tally: Array, sums: Array, watch: int, place: int, note: Note) -> None:
    tally[np.uint64(block_at(watch) + at.MASSES + place)] += note.weight
    sums[np.uint64(note.first), column_of(watch, place)] += note.weight * note.targets[np.uint64(note.first)]
    for output in range(np.uint64(note.first + 1), np.uint64(note.end)):
        sums[output, column_of(watch, place)] += note.weight * note.targets[output]


@inline
def _observe_tokens(tally: Array, sums: Array, watch: int, inputs: Inputs, span: Array, note: Note) -> None:
    counted = 0  # a bit for each bin, since two of an event's tokens can share a slot
    if span[1] - span[0] > 1:
        tally[block_at(watch) + at.IS_SET] = 1.0
    for token in range(span[0], span[1]):
        if inputs.values[token] > 0:
            place, distance = _bin(tally, watch, float(inputs.slots[token]))
            if distance == 0 and not counted >> place & 1:
                counted |= 1 << place
                _count(tally, sums, watch, place, note)


@inline
def observe(tally: Array, sums: Array, plan: Plan, inputs: Inputs, event: int, note: Note) -> None:
    raw, weight = inputs.raw[event], note.weight
    tally[at.EVENTS] += 1
    tally[at.WEIGHT] += weight
    tally[at.WEIGHT_SQUARES] += weight * weight
    for output in range(np.uint64(note.first), np.uint64(note.end)):
        sums[output, at.TOTAL] += weight * note.targets[output]
        sums[output, at.SQUARES] += weight * note.targets[output] ** 2
    for watch in range(plan.watched):
        field = below(tally[np.uint64(block_at(watch) + at.WATCHED)], plan.fields)
        if field < len(raw):
            value = raw[np.uint64(field)]
            _count(tally, sums, watch, BINS if np.isnan(value) else _bin(tally, watch, value)[0], note)
        else:
            _observe_tokens(tally, sums, watch, inputs, inputs.spans[event, field - len(raw)], note)


@inline
def _move(block: Array, sums: Array, watch: int, source: int, place: int, is_kept: bool) -> None:
    block[at.MASSES + place] += is_kept * block[at.MASSES + source]
    block[at.MASSES + source] = 0.0
    for output in range(len(sums)):
        sums[output, column_of(watch, place)] += is_kept * sums[output, column_of(watch, source)]
        sums[output, column_of(watch, source)] = 0.0


@kernel
def thin(tally: Array, sums: Array, plan: Plan, numbers: int) -> None:
    """In each full histogram, give up the light keys. A number's nearest key inherits."""
    for watch in range(plan.watched):
        block = tally[block_at(watch) :]
        used = below(block[at.USED], BINS + 1)
        for key in range(BINS - 1 if used == BINS else -1, -1, -1):
            if used > BINS // 2 and block[at.MASSES + key] < _LIGHT * tally[at.WEIGHT] / BINS:
                used -= 1
                heir, least = key, np.inf
                for other in range(used + 1):
                    distance = abs(block[at.KEYS + other] - block[at.KEYS + key])
                    if other != key and distance < least:
                        heir, least = other, distance
                _move(block, sums, watch, key, heir, block[at.WATCHED] < numbers)
                _move(block, sums, watch, used, key, True)
                block[at.KEYS + key], block[at.USED] = block[at.KEYS + used], used
