"""Reading checkpoints of format 1, bases and deltas alike, as those of the present format.

The rows that number fields gained for their tails lie after all others, so every stored row keeps its index.
"""

import re

import numpy as np

from stream_learner.jit import Array

# By name. No answer depends on the dropped arrays, nor on the added ones until they have changed.
_DROPPED = re.compile(r"/(far_record|skills)$")
_ADDED = re.compile(r"/(changes|rare/(pace|classes|base_rates))$")


def from_format_1(arrays: dict[str, Array], expected: dict[str, Array]) -> dict[str, Array]:
    """The arrays in the present format. `expected` has those of the pipeline that they are written into."""
    upgraded = {name: array for name, array in arrays.items() if not _DROPPED.search(name)}
    for name, array in expected.items():
        if _ADDED.search(name):
            upgraded.setdefault(name, array)
        elif name.endswith("/clock") and name in arrays:  # it held the tick alone
            upgraded[name] = np.append(arrays[name], np.zeros_like(array[1:]))
    return upgraded
