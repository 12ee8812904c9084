"""Random Fourier features (Rahimi and Recht, 2007): those of two points multiply to about exp(-gamma |x - y|^2)."""

import math

import numpy as np

from stream_learner.core.draws import normals, uniforms
from stream_learner.core.jit import Array, inline
from stream_learner.core.simd import add_scaled, fill
from stream_learner.learners.common.folding import Folded

_SINE = np.array([1.5706268, -0.6432292, 0.0727102], np.float32)  # sin(x pi / 2) in odd powers, to 0.0002


def frequencies(columns: int, components: int, gamma: float, seed: int) -> Array:
    """Return a row of random frequencies for each column of a point, and then a row of phases, all in turns."""
    rows = normals(seed, columns, components) * (math.sqrt(2 * gamma) / (2 * math.pi))
    return np.vstack([rows, uniforms(seed + (1 << 32), 1, components)]).astype(np.float32)


@inline
def _cosine(turns: np.float32) -> np.float32:
    """Return a cosine by a polynomial, which LLVM can vectorise, unlike the library's function."""
    x = np.float32(1) - np.float32(4) * abs(turns - np.rint(turns))
    return x * (_SINE[0] + x * x * (_SINE[1] + x * x * _SINE[2]))


@inline
def transform(frequencies: Array, z: Array, limit: float, folded: Folded, out: Array) -> None:
    """Write an event's Fourier features. A missing number counts as zero, and others are clipped at `limit`."""
    fill(out, 0.0)
    for field in range(len(z)):
        if not np.isnan(z[field]):
            add_scaled(out, min(max(z[field], -limit), limit), frequencies[field], len(out))
    for column in folded.columns:
        add_scaled(out, folded.values[column], frequencies[len(z) + column], len(out))
    phases, height = frequencies[-1], np.float32(math.sqrt(2 / len(out)))
    for index in range(len(out)):
        out[index] = height * _cosine(out[index] + phases[index])
