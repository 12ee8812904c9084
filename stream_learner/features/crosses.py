"""Crosses: a token for each combination of some fields' tokens, weighted by the product of any numbers among them."""

import math
from typing import NamedTuple, Self

import numpy as np

from stream_learner.config.features import Features
from stream_learner.core import limits
from stream_learner.core.hashing import absorb, field_seeds, finish
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.events.batch import Tokens
from stream_learner.features.scaling import CLIP, LARGEST

_MOST_STRETCH = 3.0


def cross_name(cross: tuple[str, ...]) -> str:
    return '"'.join(cross)  # no field's name holds a quote


class Crosses(NamedTuple):
    """The configured crosses, as kernels take them."""

    numbers: Array  # [crosses, members]: indices among the number fields, padded with -1
    token_fields: Array  # [crosses, members]: indices among the token fields, padded with -1
    seeds: Array
    limit: float  # of a scaled number, and of a product

    @classmethod
    def of(cls, features: Features, token_fields: list[str]) -> Self:
        crosses = features.crosses
        members = np.full((2, len(crosses), limits.CROSS_FIELDS), -1)
        for table, fields in zip(members, (features.number, token_fields), strict=True):
            index_of = {field: index for index, field in enumerate(fields)}
            for row, cross in zip(table, crosses, strict=True):
                indices = [index_of[field] for field in cross if field in index_of]
                row[: len(indices)] = indices
        limit = CLIP if features.scaling == "standard" else LARGEST
        return cls(members[0], members[1], field_seeds(list(map(cross_name, crosses))), limit)


@inline
def combinations(crosses: Crosses, cross: int, starts: Array) -> int:
    """Count the tokens of one cross, given the `Tokens.starts` of one event."""
    count = 1
    for field in crosses.token_fields[cross]:
        if field < 0:
            break
        count = min(count * (starts[field + 1] - starts[field]), limits.TOKENS_PER_CROSS)
    return count


@kernel
def count_tokens(crosses: Crosses, starts: Array, events: int) -> int:
    """Count the tokens of all crosses of a batch."""
    total, fields = 0, (len(starts) - 1) // max(events, 1)
    for event in range(events):
        for cross in range(len(crosses.seeds)):
            total += combinations(crosses, cross, starts[event * fields :])
    return total


@inline
def product(crosses: Crosses, cross: int, z: Array) -> float:
    """Multiply a cross's scaled numbers, within the limit. One beyond it stretches the result by its logarithm."""
    value, stretch, limit = 1.0, 1.0, crosses.limit
    for field in crosses.numbers[cross]:
        if field < 0:
            break
        value *= 0.0 if np.isnan(z[field]) else min(max(z[field], -limit), limit)
        if abs(z[field]) > limit:
            stretch += math.log(abs(z[field]) / limit)
    return min(max(value, -limit), limit) * min(stretch, _MOST_STRETCH)


@inline
def combine(crosses: Crosses, cross: int, tokens: Tokens, starts: Array, choice: int) -> tuple[np.uint64, float]:
    """Return the hash of the `choice`-th combination of the members' tokens, and the least of their counts."""
    state, count = crosses.seeds[cross], 1.0
    for field in crosses.token_fields[cross]:
        if field < 0:
            break
        size = starts[field + 1] - starts[field]
        token = starts[field] + choice % size
        state, count = absorb(finish(state), tokens.hashes[token]), min(count, tokens.counts[token])
        choice //= size
    return finish(state), count
