"""How kernels are compiled and cached, and elementary functions in a form that the compiler vectorises."""

import math
import os
import pickle
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from filelock import FileLock
from numba.core import caching, cgutils, registry, serialize
from numba.extending import intrinsic, overload

from repro.files import cache_folder, file_digest, value_digest

# A literal would be a float64, and would widen all that it touches.
ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE = np.float32(1)
MINUS_INFINITY = np.float32(-np.inf)

# numba notices a change to a kernel's own file, but not to one that it calls.
_SOURCES = [file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
_PROCESSOR = list(registry.cpu_target.target_context.codegen().magic_tuple())
_ROOT = os.environ.get("NUMBA_CACHE_DIR") or cache_folder() / "kernels"
numba.config.CACHE_DIR = str(Path(_ROOT, value_digest([_SOURCES, _PROCESSOR])[:16]))


class _Checksummed(caching.CompileResultCacheImpl):
    """Stores a checksum with each kernel, since numba itself would run damaged machine code."""

    def reduce(self, compiled: Any) -> tuple[bytes, int]:
        data = serialize.dumps(super().reduce(compiled))
        return data, zlib.crc32(data)

    def rebuild(self, context: Any, payload: tuple[bytes, int]) -> Any:
        data, checksum = payload
        return super().rebuild(context, pickle.loads(data)) if zlib.crc32(data) == checksum else None


class _Cache(caching.FunctionCache):
    """numba's cache, such that one that is damaged or cannot be written only costs time."""

    _impl_class = _Checksummed

    def _lock(self) -> FileLock:
        """Without it, two processes can give one file's number to different kernels."""
        return FileLock(Path(self.cache_path, ".lock"))

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached kernel, or None to have it compiled and saved anew."""
        with suppress(OSError), self._lock():
            try:
                return super().load_overload(signature, context)
            except Exception:  # a damaged pickle can raise anything
                self.flush()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError), self._lock():
            super().save_overload(signature, compiled)


# Kernels allocate nothing, so arrays need no reference counts, which would cost more than a small tile.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_INLINED = _OPTIONS | {"forceinline": True, "fastmath": {"contract"}}
inlined: Any = numba.njit(**_INLINED)


def kernel(function: Any) -> Any:
    """Compile on first use. Sums may be reordered, but infinity and NaN stay, so that divergence shows."""
    dispatcher = numba.njit(function, nogil=True, fastmath={"contract", "reassoc", "nsz"}, **_OPTIONS)
    with suppress(RuntimeError):  # numba has found no folder that it can write
        dispatcher._cache = _Cache(function)
    return dispatcher


# The rational approximation that Eigen uses. It reaches 1 at the limit, and is off by under 4e-7.
_TANH_LIMIT = np.float32(7.99881172180175781)
_TANH_ABOVE = (
    -2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11, 5.12229709037114e-08,
    1.48572235717979e-05, 6.37261928875436e-04, 4.89352455891786e-03,
)  # fmt: skip
_TANH_BELOW = 1.19825839466702e-06, 1.18534705686654e-04, 2.268434632439e-03, 4.89352518554385e-03
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(7, -1, -1))
_LN2_HIGH = np.float32(355 / 512)
_LN2_LOW = np.float32(math.log(2) - 355 / 512)
_LOG2_E = np.float32(1 / math.log(2))
_EXP_FLOOR = np.float32(-60)


@intrinsic
def _polynomial(_: Any, coefficients: Any, x: Any) -> Any:
    """Horner's rule, written out: a loop here would keep the loop around it from being vectorised."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        given, x = arguments
        total, *rest = (builder.fptrunc(each, x.type) for each in cgutils.unpack_tuple(builder, given))
        for each in rest:
            total = builder.fadd(builder.fmul(total, x, flags=["contract"]), each, flags=["contract"])
        return total

    return numba.float32(coefficients, numba.float32), code


def _tanh32(x: Any) -> Any:
    x = _TANH_LIMIT if x > _TANH_LIMIT else x
    x = -_TANH_LIMIT if x < -_TANH_LIMIT else x
    return x * _polynomial(_TANH_ABOVE, x * x) / _polynomial(_TANH_BELOW, x * x)


def _exp32(x: Any) -> Any:
    """For x <= 0. Below the floor it gives 0, since subnormal numbers are slow."""
    twos = np.rint((x if x > _EXP_FLOOR else _EXP_FLOOR) * _LOG2_E)
    power = np.int32((np.int32(twos) + 127) << 23).view(np.float32)
    value = power * _polynomial(_EXP_SERIES, x - twos * _LN2_HIGH - twos * _LN2_LOW)
    return ZERO if x < _EXP_FLOOR else value


def _by_type(single: Any, double: Any) -> Any:
    """float64 is only for the tests' numerical gradients."""

    def function(x: Any) -> Any:
        raise NotImplementedError

    def choose(x: Any) -> Any:
        return single if x == numba.float32 else double

    overload(function, strict=False, jit_options=_INLINED)(choose)
    return function


tanh = _by_type(_tanh32, lambda x: math.tanh(x))
exp = _by_type(_exp32, lambda x: math.exp(x))


@inlined
def sigmoid(x: Any) -> Any:
    return tanh(x * HALF) * HALF + HALF


@inlined
def largest(x: np.ndarray) -> Any:
    """Four at a time, since a comparison takes four cycles."""
    a = b = c = d = x[-1]
    for j in range(0, len(x) - 3, 4):
        a, b, c, d = max(a, x[j]), max(b, x[j + 1]), max(c, x[j + 2]), max(d, x[j + 3])
    for j in range(len(x) - len(x) % 4, len(x)):
        a = max(a, x[j])
    return max(a, b, c, d)
