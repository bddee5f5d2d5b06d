"""Sending, gathering, joining and summing arrays. On a GPU, these cost the host less than CuPy's own."""

from typing import Any

import numpy as np

from repro.framework import Array, array_module, cuda
from repro.ops.kernels import LANES, THREADS, Kernel, parts

MOST_PAGEABLE_BYTES = 64_000  # a larger copy from pageable memory waits for the device

_take_rows = Kernel(
    "take_rows",
    "const T* x, const int* index, int width, T* out",
    """
    long long source = index[row];
    EACH(j, width) out[row * width + j] = source < 0 ? (T)0 : x[source * width + j];
    """,
)
_join = Kernel(
    "join",
    "const T* one, const T* other, int size, T* out",
    """
    int j = rank * THREADS + threadIdx.x;
    if (j < size) out[part * (long long)size + j] = (part ? other : one)[j];
    """,
)
# A block has one column for each lane, and its warps share the rows.
_column_sums = Kernel(
    "column_sums",
    "const T* x, int rows, int width, T* sums",
    """
    const int LOADS = 16;
    int column = rank * LANES + LANE;
    T sum = 0;
    for (int start = WARP; start < rows && column < width; start += LOADS * WARPS) {
        T loaded[LOADS];
        UNROLLED(k, LOADS) {
            long long i = start + k * WARPS;
            loaded[k] = i < rows ? x[i * width + column] : (T)0;
        }
        UNROLLED(k, LOADS) sum += loaded[k];
    }
    sum = LANE_SUM(sum);
    if (WARP == 0 && column < width) sums[column] = sum;
    """,
)


def send(like: Array, values: np.ndarray, dtype: Any = None) -> Array:
    """Copy an array to the device of `like`, in its type by default.

    The driver has read pageable memory by the time `set` returns. CuPy's `asarray` would stage it in
    pinned memory and record an event, which takes twice as long.
    """
    pageable = values.astype(dtype or like.dtype, order="C")  # a new array
    if isinstance(like, np.ndarray) or pageable.nbytes > MOST_PAGEABLE_BYTES:
        return array_module(like).asarray(pageable)
    sent = cuda.cupy.ndarray(pageable.shape, pageable.dtype)
    sent.set(pageable)
    return sent


def upload(like: Array, *indices: np.ndarray) -> list[Array]:
    """Move indices to the device of `like` in one copy, as flat arrays of int32."""
    joined = send(like, np.concatenate(indices, axis=None), np.int32)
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


def join(one: Array, other: Array) -> Array:
    """Concatenate two contiguous arrays of one shape."""
    if isinstance(one, np.ndarray):
        return np.concatenate([one, other])
    out = cuda.cupy.ndarray((2 * len(one), *one.shape[1:]), one.dtype)
    _join(parts(one.size, THREADS), one, other, one.size, out, parts=2)
    return out


def column_sums(x: Array) -> Array:
    """x.sum(0)."""
    if isinstance(x, np.ndarray):
        return np.asarray(x.sum(0))
    sums = cuda.cupy.ndarray(x.shape[1:], x.dtype)
    _column_sums(parts(sums.size, LANES), cuda.cupy.ascontiguousarray(x), len(x), sums.size, sums)
    return sums
