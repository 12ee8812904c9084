"""Ids as 64-bit keys. As with categories, 17 and "17" are the same."""

import numpy as np

from stream_learner.core.hashing import SEED
from stream_learner.core.jit import Array, kernel
from stream_learner.events.cells import FLOAT, STRING, pack, read, skip, unpack
from stream_learner.events.tokens import ABSENT, UNUSUAL, hash_scalar, hash_text
from stream_learner.events.values import as_text


@kernel
def _hash_ids(data: Array, keys: Array) -> bool:
    """Write each id's key, and say whether any id is a float that must first be spelled as text."""
    at, found = read(data, 0)[2], False
    for index in range(len(keys)):
        kind, content, start = read(data, at)
        seed = np.uint64(SEED)
        keys[index] = hash_text(seed, data, start, content) if kind == STRING else hash_scalar(seed, kind, content)
        if keys[index] == UNUSUAL:
            keys[index], found = ABSENT, found or kind == FLOAT
        at = skip(data, at)
    return found


def id_keys(packed: Array) -> Array:
    """Hash each id of a list from `Cells.gather`. The key is 0 for an id that is missing, a list or an object."""
    packed.flags.writeable = False
    keys = np.empty(int.from_bytes(packed[1:5].tobytes()), np.uint64)
    if _hash_ids(packed, keys):
        spelled = pack([as_text(value) if isinstance(value, float) else value for value in unpack(packed)])
        _hash_ids(np.frombuffer(spelled, np.uint8), keys)
    return keys
