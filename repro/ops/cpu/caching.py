"""Keeps compiled kernels between runs. A cache that is damaged or cannot be written only costs time."""

import os
import pickle
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from numba.core import caching, registry, serialize

from repro.files import cache_folder, file_digest, value_digest

# numba notices a change to a kernel's own file, but not to one that it calls.
_SOURCES = [file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
_PROCESSOR = list(registry.cpu_target.target_context.codegen().magic_tuple())
_ROOT = os.environ.get("NUMBA_CACHE_DIR") or cache_folder() / "kernels"
numba.config.CACHE_DIR = str(Path(_ROOT, value_digest([_SOURCES, _PROCESSOR])[:16]))


class _Checksummed(caching.CompileResultCacheImpl):
    """numba itself would run damaged machine code."""

    def reduce(self, compiled: Any) -> tuple[bytes, int]:
        data = serialize.dumps(super().reduce(compiled))
        return data, zlib.crc32(data)

    def rebuild(self, context: Any, payload: tuple[bytes, int]) -> Any:
        data, checksum = payload
        return super().rebuild(context, pickle.loads(data)) if zlib.crc32(data) == checksum else None


class _Cache(caching.FunctionCache):
    """Without the lock, two processes can give one file's number to different kernels."""

    _impl_class = _Checksummed

    def _lock(self) -> FileLock:
        return FileLock(Path(self.cache_path, ".lock"))

    def load_overload(self, signature: Any, context: Any) -> Any:
        """None has the kernel compiled, and saved anew."""
        with suppress(OSError), self._lock():
            try:
                return super().load_overload(signature, context)
            except Exception:  # a damaged pickle can raise anything
                self.flush()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError), self._lock():
            super().save_overload(signature, compiled)


def cached(dispatcher: Any) -> Any:
    """In place of numba's `cache=True`."""
    with suppress(RuntimeError):  # numba has found no folder that it can write
        dispatcher._cache = _Cache(dispatcher.py_func)
    return dispatcher
