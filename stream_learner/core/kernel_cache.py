"""Compiled kernels on disk.

Numba's own cache notices a change only in a kernel's own file, although helpers and constants from other files are
compiled into it. It also fails on a folder that it cannot write, and on a damaged file. This one is valid for one
state of the whole package's source, and whatever cannot be read or written is just compiled again.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

from stream_learner.core.atomic import replacing

_DIGEST_BYTES = hashlib.sha256().digest_size


@cache
def source_digest() -> bytes:
    """A hash of every source file of this package."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths if path.is_file())).digest()


class _Files:
    """One file for each signature of a kernel: a checksum that also covers the source, and then the compiled code."""

    def __init__(self, folder: str, kernel: str) -> None:
        self._folder, self._kernel = Path(folder), kernel
        self._stamp = source_digest() + numba.__version__.encode()

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            content = self._path(key).read_bytes()
            if content[:_DIGEST_BYTES] == self._checksum(key, content[_DIGEST_BYTES:]):
                return pickle.loads(content[_DIGEST_BYTES:])
        return None

    def save(self, key: Any, compiled: Any) -> None:
        body = serialize.dumps(compiled)
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._path(key)) as file:
                file.write(self._checksum(key, body) + body)

    def _checksum(self, key: Any, body: bytes) -> bytes:
        return hashlib.sha256(self._stamp + repr(key).encode() + body).digest()

    def _path(self, key: Any) -> Path:
        """The name does not depend on the source, so an upgrade overwrites old files instead of adding to them."""
        signature, machine, *_ = key
        variant = hashlib.sha256(repr((signature, machine, numba.config.BOUNDSCHECK)).encode()).hexdigest()
        return self._folder / f"{self._kernel}.{variant[:16]}.nbc"


class _ReadOnly:
    """For a locator whose folder may hold kernels that were compiled before it became read-only."""

    def ensure_cache_path(self) -> None:
        pass


class _ReadOnlyGivenFolder(_ReadOnly, caching.UserProvidedCacheLocator):  # type: ignore[misc]
    pass


class _ReadOnlyPackageFolder(_ReadOnly, caching.InTreeCacheLocator):  # type: ignore[misc]
    pass


class _Places(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (*caching.CacheImpl._locator_classes, _ReadOnlyGivenFolder, _ReadOnlyPackageFolder)


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Places

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(self.cache_path, f"{function.__module__}.{function.__qualname__}")
