"""Reading checkpoints of format 1, bases and deltas alike, as those of the present format.

The rows that number fields gained for their tails lie after all others, so every stored row keeps its index.
"""

import re
from typing import Any

import numpy as np

from stream_learner.core.jit import Array

# By name. No answer depends on the dropped arrays, nor on the added ones until they have changed.
_DROPPED = re.compile(r"/(far_record|skills)$")
_ADDED = re.compile(r"/(changes|rare/(pace|classes|base_rates))$")

# The fits of `far` never forgot. Their evidence is cut to that of this many events, or one that a past change of
# concept had spoiled would stay so for millions more. By the ending of its name: where an array holds evidence.
_FAR_EVENTS = 100_000
_FAR_EVIDENCE: dict[str, Any] = {
    "/blends": np.s_[2, :6],
    "/far/calibration_slope": np.s_[1:],
    "/far/calibration_offsets": np.s_[:, 1:],
}


def from_format_1(arrays: dict[str, Array], expected: dict[str, Array]) -> dict[str, Array]:
    """Return the arrays in the present format. `expected` has those of the pipeline that they are written into."""
    upgraded = {name: array for name, array in arrays.items() if not _DROPPED.search(name)}
    for name, array in expected.items():
        if _ADDED.search(name):
            upgraded.setdefault(name, array)
        elif name.endswith("/clock") and name in arrays:  # it held the tick alone
            upgraded[name] = np.append(arrays[name], np.zeros_like(array[1:]))
    _lighten_far_fits(upgraded, expected)
    return upgraded


def _lighten_far_fits(arrays: dict[str, Array], expected: dict[str, Array]) -> None:
    """Cut the evidence behind the fits of `far`. An array of the wrong shape is left for the caller to refuse."""
    for name, array in expected.items():
        for ending, evidence in _FAR_EVIDENCE.items():
            clock = arrays.get(name.removesuffix(ending) + "/table/clock")
            if name.endswith(ending) and clock is not None and name in arrays and arrays[name].shape == array.shape:
                shares = np.ones(array.shape, arrays[name].dtype)
                shares[evidence] = _FAR_EVENTS / max(clock[0], _FAR_EVENTS)
                arrays[name] = arrays[name] * shares
