"""The encoder: scales numbers, forms crosses and gives each token its slot in the table."""

import math
import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stream_learner import limits
from stream_learner.features import scaling
from stream_learner.features.hashing import absorb, field_seeds, finish
from stream_learner.features.scaling import CLIP, LARGEST, Scaled, Scaling
from stream_learner.jit import Array, Call, Script, bound, inline, kernel

if TYPE_CHECKING:
    from stream_learner.config import Features
    from stream_learner.events.batch import EventBatch, Tokens

CATEGORY, TEXT, SPARSE, PRODUCT = range(4)  # a cross is a PRODUCT if a number takes part, else a CATEGORY
_MOST_STRETCH = 3.0


class Slots(NamedTuple):
    """The hashed features. Each event has one run for each category, text, sparse field and cross, in that order."""

    starts: Array  # run r of event e is starts[e * runs + r] up to the next start
    slots: Array
    values: Array  # 1; a SPARSE entry's value; in a PRODUCT, that of the scaled numbers
    counts: Array  # as in `Tokens`
    kinds: Array  # of each run


class Encoded(NamedTuple):
    """What every learner reads. Those that want dense rows take `numbers`, and fold `hashed` as they see fit."""

    numbers: Scaled
    hashed: Slots

    def part(self, first: int, end: int) -> "Encoded":
        """A view of these events."""
        runs = len(self.hashed.kinds)
        hashed = self.hashed._replace(starts=self.hashed.starts[first * runs : end * runs + 1])
        return Encoded(Scaled(*(array[first:end] for array in self.numbers)), hashed)


@dataclass(frozen=True)
class Layout:
    """The shape of encoded events, from which a learner sizes its state."""

    numbers: tuple[str, ...]
    runs: tuple[str, ...]
    slots: int
    scaling: Scaling
    has_products: bool
    task: str = "clustering"
    classes: int = 0  # at most


@inline
def event_span(hashed: Slots, event: int) -> tuple[int, int]:
    """Where all the hashed features of an event start and end."""
    runs = len(hashed.kinds)
    return hashed.starts[event * runs], hashed.starts[(event + 1) * runs]


@inline
def _cross(
    tokens: "Tokens", first_run: int, z: Array, members: Array, seed: np.uint64, choice: int, limit: float
) -> tuple[np.uint64, float, float]:
    """The `choice`-th combination of the members' tokens. A member below `len(z)` is a number.

    Numbers and their product are clipped at `limit`. One that lay beyond it stretches the result by its logarithm.
    """
    value, count, stretch = 1.0, 1.0, 1.0
    for member in members:
        if member >= len(z):
            start = tokens.starts[first_run + member - len(z)]
            size = tokens.starts[first_run + member - len(z) + 1] - start
            seed = absorb(finish(seed), tokens.hashes[start + choice % size])
            count = min(count, tokens.counts[start + choice % size])
            choice //= size
        elif member >= 0:
            value *= 0.0 if np.isnan(z[member]) else min(max(z[member], -limit), limit)
            if abs(z[member]) > limit:
                stretch += math.log(abs(z[member]) / limit)
    return finish(seed), min(max(value, -limit), limit) * min(stretch, _MOST_STRETCH), count


@kernel
def _size_crosses(starts: Array, numbers: int, members: Array, sizes: Array) -> int:
    total, fields = 0, (len(starts) - 1) // max(len(sizes), 1)
    for event in range(len(sizes)):
        for cross in range(len(members)):
            size = 1
            for member in members[cross]:
                if member >= numbers:
                    run = event * fields + member - numbers
                    size = min(size * (starts[run + 1] - starts[run]), limits.TOKENS_PER_CROSS)
            sizes[event, cross] = size
            total += size
    return total


@kernel
def _place(
    tokens: "Tokens", z: Array, members: Array, seeds: Array, sizes: Array, mask: int, limit: float, out: Slots
) -> None:
    fields, run, end = len(out.kinds) - len(seeds), 0, 0
    for event in range(len(z)):
        first, last = tokens.starts[event * fields], tokens.starts[(event + 1) * fields]
        for field in range(fields):
            out.starts[run + field] = tokens.starts[event * fields + field] - first + end
        run += fields
        for index in range(last - first):
            source, target = np.uint64(first + index), np.uint64(end + index)
            out.slots[target] = tokens.hashes[source] & np.uint64(mask)
            out.values[target], out.counts[target] = 1, tokens.counts[source]
        end += last - first
        for field in range(fields if fields and out.kinds[fields - 1] == SPARSE else 0):
            stop = out.starts[run - fields + field + 1] if field + 1 < fields else end
            for at in range(out.starts[run - fields + field], stop if out.kinds[field] == SPARSE else 0):
                out.values[at] = out.counts[at]
        for cross in range(len(seeds)):
            out.starts[run] = end
            run += 1
            for choice in range(sizes[event, cross]):
                token, value, count = _cross(
                    tokens, event * fields, z[event], members[cross], seeds[cross], choice, limit
                )
                out.slots[end], out.values[end], out.counts[end] = token & np.uint64(mask), value, count
                end += 1
    out.starts[run] = end


def cross_name(cross: tuple[str, ...]) -> str:
    return '"'.join(cross)  # no field's name holds a quote


class Encoder:
    def __init__(self, features: "Features") -> None:
        crosses = features.crosses
        cross_names = list(map(cross_name, crosses))
        self.stats = np.zeros((len(features.number), scaling.WIDTH))
        position = {field: index for index, field in enumerate(features.fields)}
        self._members = np.full((len(crosses), limits.CROSS_FIELDS), -1)
        for members, cross in zip(self._members, crosses, strict=True):
            members[: len(cross)] = [position[field] for field in cross]
        self._seeds = field_seeds(cross_names)
        cross_kinds = [CATEGORY if set(cross).isdisjoint(features.number) else PRODUCT for cross in crosses]
        kinds = [CATEGORY] * len(features.category) + [TEXT] * len(features.text) + [SPARSE] * len(features.sparse)
        self._kinds = np.array(kinds + cross_kinds, np.int8)
        self._limit = CLIP if features.scaling == "standard" else LARGEST
        runs = (*features.fields[len(features.number) :], *cross_names)
        self.layout = Layout(features.number, runs, 1 << features.bits, features.scaling, PRODUCT in cross_kinds)

    def current_scale(self) -> Scaled:
        """How the next event's numbers would be scaled."""
        numbers = np.ones((1, len(self.stats)))
        return scaling.scale(self.stats, numbers, np.zeros(1, np.bool_), self.layout.scaling).of_event(0)

    def encode(self, batch: "EventBatch", learned: Array) -> Encoded:
        """Encode each event with the statistics from before it. Those marked in `learned` update them."""
        room, sizes = int(batch.tokens.starts[-1]), np.empty((len(learned), len(self._seeds)), np.int64)
        if len(self._seeds):
            room += _size_crosses(batch.tokens.starts, len(self.stats), self._members, sizes)
        return self._encode(batch, learned, sizes, room, operator.call)

    def bind(self, batch: "EventBatch", learned: Array, checks: Script, script: Script) -> Encoded:
        """As `encode`, for one event each time that `script` runs, which it may only if all `checks` are false."""
        room, sizes = len(batch.tokens.hashes), np.empty((1, len(self._seeds)), np.int64)
        if len(self._seeds):
            size_crosses, spare = (
                bound(_size_crosses, batch.tokens.starts, len(self.stats), self._members, sizes),
                room + sizes.size,
            )
            checks.append(lambda: size_crosses() > spare)
            room += spare
        return self._encode(batch, learned, sizes, room, script.add)

    def _encode(self, batch: "EventBatch", learned: Array, sizes: Array, room: int, call: Call) -> Encoded:
        numbers = scaling.scale(self.stats, batch.numbers, learned, self.layout.scaling, call)
        starts = np.empty(len(learned) * len(self._kinds) + 1, np.int64)
        values, counts = np.empty(room, np.float32), np.empty(room, np.float32)
        hashed = Slots(starts, np.empty(room, np.uint32), values, counts, self._kinds)
        mask = self.layout.slots - 1
        call(_place, batch.tokens, numbers.z, self._members, self._seeds, sizes, mask, self._limit, hashed)
        return Encoded(numbers, hashed)
