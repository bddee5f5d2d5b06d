"""Indices on the device, and the lookup of rows by them. It moves between padded arrays and packed rows."""

import numpy as np

from repro.framework import Array, array_module
from repro.ops.kernels import Kernel

_take_rows = Kernel(
    "take_rows",
    "const T* x, const int* index, int width, T* out",
    """
    long long source = index[row];
    EACH(j, width) out[row * width + j] = source < 0 ? (T)0 : x[source * width + j];
    """,
)


def upload(like: Array, *indices: np.ndarray) -> list[Array]:
    """Move indices to the device of `like` in one copy, as flat arrays of int32."""
    joined = array_module(like).asarray(np.concatenate(indices, axis=None, dtype=np.int32))
    views = []
    start = 0
    for index in indices:
        views.append(joined[start : start + index.size])
        start += index.size
    return views


def inverse(index: np.ndarray, size: int) -> np.ndarray:
    """Where each number below `size` is in the flattened index, or -1 if it is not."""
    places = np.full(size, -1, np.int32)
    places[index.ravel()] = np.arange(index.size)
    return places


def take_rows(x: Array, index: Array, out: Array = None) -> Array:
    """x[index], with a row of zeros for -1. All axes but the last count as one, in `x` and in `out`."""
    xp = array_module(x)
    width = x.shape[-1]
    x = xp.ascontiguousarray(x)
    if out is None:
        out = xp.empty((len(index), width), x.dtype)
    if xp is np:
        rows = out.reshape(-1, width)
        found = index >= 0
        rows[~found] = 0
        rows[found] = x.reshape(-1, width)[index[found]]
    else:
        _take_rows(len(index), x, index, width, out)
    return out
