"""The cache of compiled kernels on disk.

Numba's own cache notices a change only in a kernel's own file, although helpers and constants from other files are
compiled into it. It also fails on a folder that it cannot write, and on a damaged file. This one is valid for one
state of the source of this package and of the kernel's own, and whatever cannot be read or written is compiled again.
"""

import hashlib
import pickle
import sys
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
def _source_digest(name: str) -> bytes:
    """Return a hash of all the source of a top-level package or module that has been imported."""
    module = sys.modules.get(name)
    paths = [path for folder in getattr(module, "__path__", []) for path in sorted(Path(folder).rglob("*.py"))]
    paths = paths or [Path(getattr(module, "__file__", None) or "")]
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths if path.is_file())).digest()


class _Files:
    """One file for each signature of a kernel: a checksum that also covers the source, and then the compiled code."""

    def __init__(self, folder: str, kernel: str) -> None:
        self._folder, self._kernel = Path(folder), kernel
        self._stamp = (
            _source_digest("stream_learner") + _source_digest(kernel.partition(".")[0]) + numba.__version__.encode()
        )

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
        """Return a path that does not depend on the source, so that an upgrade overwrites the old files."""
        signature, machine, *_ = key
        variant = hashlib.sha256(repr((signature, machine, numba.config.BOUNDSCHECK)).encode()).hexdigest()
        return self._folder / f"{self._kernel}.{variant[:16]}.nbc"


class _ReadOnly:
    """Lets one of Numba's locators accept a read-only folder, which may hold kernels from when it was writable."""

    def ensure_cache_path(self) -> None:
        pass


class _ReadOnlyGivenFolder(_ReadOnly, caching.UserProvidedCacheLocator):  # type: ignore[misc]
    pass


class _ReadOnlyPackageFolder(_ReadOnly, caching.InTreeCacheLocator):  # type: ignore[misc]
    pass


class _Locators(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (*caching.CacheImpl._locator_classes, _ReadOnlyGivenFolder, _ReadOnlyPackageFolder)


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's cache of one function, with the files and the folders of this module."""

    _impl_class = _Locators

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Files(self.cache_path, f"{function.__module__}.{function.__qualname__}")
