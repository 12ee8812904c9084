"""The encoder, which scales numbers, forms crosses and gives each token its slot in the hash table."""

from typing import NamedTuple

import numpy as np

from stream_learner.config.features import Features
from stream_learner.core.jit import Array, inline, kernel
from stream_learner.core.state import DeclaredState
from stream_learner.events.batch import Columns, Tokens
from stream_learner.events.fields import CATEGORY, SPARSE, Fields
from stream_learner.features import crosses, scaling
from stream_learner.features.crosses import Crosses, cross_name
from stream_learner.features.encoded import PRODUCT, Encoded, Hashed, Layout
from stream_learner.features.scaling import Scaled
from stream_learner.tasks.base import Task


class EncoderParameters(NamedTuple):
    """The encoder's settings, as its kernel takes them."""

    scaling_mode: int
    slot_mask: np.uint64
    token_fields: int
    has_sparse_fields: bool
    crosses: Crosses


@inline
def _add_token_fields(parameters: EncoderParameters, tokens: Tokens, event: int, out: Hashed, end: int) -> int:
    """Append one event's tokens to `out`, which ends at `end`, and return the new end."""
    fields, first_namespace = parameters.token_fields, event * len(out.kinds)
    first, last = tokens.starts[event * fields], tokens.starts[(event + 1) * fields]
    for field in range(fields):
        out.starts[first_namespace + field] = tokens.starts[event * fields + field] - first + end
    for index in range(last - first):
        source, target = np.uint64(first + index), np.uint64(end + index)
        out.slots[target] = tokens.hashes[source] & parameters.slot_mask
        out.values[target], out.counts[target] = 1, tokens.counts[source]
    if parameters.has_sparse_fields:
        for field in range(fields):
            if out.kinds[field] == SPARSE:
                for at in range(tokens.starts[event * fields + field], tokens.starts[event * fields + field + 1]):
                    out.values[at - first + end] = tokens.counts[at]
    return end + last - first


@inline
def _add_crosses(parameters: EncoderParameters, tokens: Tokens, z: Array, event: int, out: Hashed, end: int) -> int:
    """Append the tokens of one event's crosses to `out`, which ends at `end`, and return the new end."""
    starts = tokens.starts[event * parameters.token_fields :]
    for cross in range(len(parameters.crosses.seeds)):
        out.starts[event * len(out.kinds) + parameters.token_fields + cross] = end
        value = crosses.product(parameters.crosses, cross, z)
        for choice in range(crosses.combinations(parameters.crosses, cross, starts)):
            token, count = crosses.combine(parameters.crosses, cross, tokens, starts, choice)
            out.slots[end], out.values[end], out.counts[end] = token & parameters.slot_mask, value, count
            end += 1
    return end


@kernel
def encode(
    parameters: EncoderParameters, statistics: Array, numbers: Array, tokens: Tokens, is_learned: Array, out: Encoded
) -> None:
    """Encode each event with the statistics from before it. Those that are learned update them."""
    scaling.scale(statistics, parameters.scaling_mode, numbers, is_learned, out.numbers)
    end = 0
    for event in range(len(is_learned)):
        end = _add_token_fields(parameters, tokens, event, out.hashed, end)
        end = _add_crosses(parameters, tokens, out.numbers.z[event], event, out.hashed, end)
    out.hashed.starts[-1] = end


class Encoder:
    """Turns columns into encoded events. Its only state is the running `statistics` of the numbers."""

    def __init__(self, features: Features, task: Task) -> None:
        fields, slots = Fields(features), 1 << features.bits
        token_fields = [field.name for field in fields.tokens]
        of_crosses = Crosses.of(features, token_fields)
        self._kinds = np.r_[fields.codes, np.where(of_crosses.numbers[:, 0] < 0, CATEGORY, PRODUCT)].astype(np.int8)
        self.state = DeclaredState()
        self.statistics = self.state.zeros("statistics", features.number, scaling.STATISTICS_WIDTH)
        mode, slot_mask = scaling.MODES[features.scaling], np.uint64(slots - 1)
        self.parameters = EncoderParameters(mode, slot_mask, len(token_fields), SPARSE in fields.codes, of_crosses)
        self.layout = Layout(
            numbers=features.number,
            namespaces=(*token_fields, *map(cross_name, features.crosses)),
            slots=slots,
            scaling=features.scaling,
            has_products=PRODUCT in self._kinds,
            task=task.name,
            link=task.link,
            classes=task.max_classes,
        )

    def encode(self, columns: Columns, is_learned: Array) -> Encoded:
        """Encode each event with the statistics from before it. Those marked in `is_learned` update them."""
        capacity = int(columns.tokens.starts[-1])
        if len(self.parameters.crosses.seeds):
            capacity += crosses.count_tokens(self.parameters.crosses, columns.tokens.starts, len(is_learned))
        out = self.allocate(columns, capacity)
        encode(self.parameters, scaling.named(self.statistics), columns.numbers, columns.tokens, is_learned, out)
        return out

    def allocate(self, columns: Columns, capacity: int) -> Encoded:
        """Make what the kernel `encode` writes for these columns, with space for `capacity` hashed features."""
        starts = np.empty(len(columns.numbers) * len(self._kinds) + 1, np.int64)
        values, counts = np.empty((2, capacity), np.float32)
        hashed = Hashed(starts, np.empty(capacity, np.uint32), values, counts, self._kinds)
        return Encoded(Scaled.empty(columns.numbers, self.parameters.scaling_mode), hashed)

    def current_scale(self) -> Scaled:
        """Return how the next event would be scaled if all its numbers were 1."""
        ones, mode = np.ones((1, len(self.statistics))), self.parameters.scaling_mode
        scaled = Scaled.empty(ones, mode)
        scaling.scale(scaling.named(self.statistics), mode, ones, np.zeros(1, np.bool_), scaled)
        return scaled.of_event(0)
