"""The feature hash: seeded 64-bit FNV-1a, finished with SplitMix64's mixer.

Stored models depend on every bit of it, so it never changes under the same `NAME`.
"""

import numpy as np

from stream_learner.core.jit import Array, inline, kernel

NAME = "fnv1a64-splitmix64"
SEED = 0xCBF29CE484222325


@inline
def absorb(state: np.uint64, unit: int | np.uint64) -> np.uint64:
    """Take one byte, or a whole hash, into the state of a hash: one step of FNV-1a."""
    return (state ^ np.uint64(unit)) * np.uint64(0x100000001B3)


@inline
def absorb_bytes(state: np.uint64, data: Array, start: int, end: int) -> np.uint64:
    for at in range(np.uint64(start), np.uint64(end)):  # unsigned, which spares Numba's check for a negative index
        state = absorb(state, data[at])
    return state


@inline
def finish(state: np.uint64) -> np.uint64:
    """Turn a state into a hash, by mixing it so that its low bits depend on all the others."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inline
def uniform(seed: int, draw: int) -> float:
    """Return the `draw`-th number of a seed's random sequence in [0, 1), which needs no stored state."""
    state = finish(np.uint64(seed) + np.uint64(SEED)) + np.uint64(draw) * np.uint64(0x9E3779B97F4A7C15)
    return float(finish(state) >> np.uint64(11)) * 2.0**-53


@kernel
def _hash(data: Array) -> np.uint64:
    return finish(absorb_bytes(np.uint64(SEED), data, 0, len(data)))


def field_seeds(names: list[str]) -> Array:
    """Return one seed for each field, from its name alone, so that fields can be added or reordered."""
    return np.array([_hash(np.frombuffer(name.encode(), np.uint8)) for name in names], np.uint64)
