"""Sending, gathering, joining and summing arrays. These cost the host less than CuPy's own."""

from typing import Any

import numpy as np

from repro.framework import Array, cuda
from repro.ops.gpu.compiling import LANES, THREADS, Kernel
from repro.ops.kernels import parts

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
_sum_groups = Kernel(
    "sum_groups",
    "const T* rows, const int* members, const int* starts, T* totals, int width",
    """
    int column = part * THREADS + threadIdx.x;
    if (column >= width) return;
    T sum = 0;
    for (int k = starts[row]; k < starts[row + 1]; k++) sum += rows[(long long)members[k] * width + column];
    totals[row * width + column] = sum;
    """,
)


def send(like: Array, values: np.ndarray, dtype: Any = None) -> Array:
    """The driver has read pageable memory by the time `set` returns.

    CuPy's `asarray` would stage it in pinned memory and record an event, which takes twice as long.
    """
    pageable = values.astype(dtype or like.dtype, order="C")  # a new array
    if pageable.nbytes > MOST_PAGEABLE_BYTES:
        return cuda.cupy.asarray(pageable)
    sent = cuda.cupy.ndarray(pageable.shape, pageable.dtype)
    sent.set(pageable)
    return sent


def upload(like: Array, *indices: np.ndarray) -> list[Array]:
    """In one copy."""
    joined = send(like, np.concatenate(indices, axis=None), np.int32)
    views = []
    start = 0
    for index in indices:
        views.append(joined[start : start + index.size])
        start += index.size
    return views


def take_rows(x: Array, index: Array, out: Array = None) -> Array:
    width = x.shape[-1]
    x = cuda.cupy.ascontiguousarray(x)
    if out is None:
        out = cuda.cupy.empty((len(index), width), x.dtype)
    _take_rows(len(index), x, index, width, out)
    return out


def join(one: Array, other: Array) -> Array:
    out = cuda.cupy.ndarray((2 * len(one), *one.shape[1:]), one.dtype)
    _join(parts(one.size, THREADS), one, other, one.size, out, parts=2)
    return out


def column_sums(x: Array) -> Array:
    sums = cuda.cupy.ndarray(x.shape[1:], x.dtype)
    _column_sums(parts(sums.size, LANES), cuda.cupy.ascontiguousarray(x), len(x), sums.size, sums)
    return sums


def sum_by_group(rows: Array, members: Array, starts: Array) -> Array:
    width = rows.shape[1]
    rows = cuda.cupy.ascontiguousarray(rows)
    totals = cuda.cupy.empty((len(starts) - 1, width), rows.dtype)
    _sum_groups(len(totals), rows, members, starts, totals, width, parts=parts(width, THREADS))
    return totals


def to_float32(features: Array) -> Array:
    return features.astype(np.float32, copy=False)
