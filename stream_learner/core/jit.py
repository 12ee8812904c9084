"""How kernels are compiled.

Kernels release the GIL, so Kafka heartbeats go on. They allocate nothing: without Numba's
reference counting, handing arrays to a helper is free. They index unchecked, so whatever
they use as an index is validated first.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numba.core.registry import CPUDispatcher
from numba.extending import is_jitted
from numpy.typing import NDArray

from stream_learner.core.kernel_cache import KernelCache

Array: TypeAlias = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}

# Numba compiles a helper again for each integer literal that it is given, but takes `non_literal(0)` as any integer.
non_literal: Callable[[int], int] = np.int64  # type: ignore[assignment]
# Kernels count with unsigned integers, which spares each index the test for a negative one. This converts one back.
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk."""
    compiled = numba.njit(**_OPTIONS)(function)
    if is_jitted(compiled):  # not under NUMBA_DISABLE_JIT
        compiled._cache = KernelCache(function)
    return compiled


class _Helper(CPUDispatcher):  # type: ignore[misc]
    """A helper has no entry point for Python, which saves compile time. A call from Python goes to a kernel's."""

    @cached_property
    def __call__(self) -> Any:
        return kernel(self.py_func)


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it."""
    compiled = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    if is_jitted(compiled):
        compiled.__class__ = _Helper
    return compiled


def inline_early(function: Function) -> Function:
    """Paste a large helper into its one caller before typing. `inline` would compile all that it calls once more."""
    return numba.njit(inline="always")(function)
