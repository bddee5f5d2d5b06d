"""Gathering, joining, summing and converting arrays."""

from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from repro.ops.cpu.compiling import kernel
from repro.ops.cpu.threads import in_parts

# A float16's sign, exponent and fraction, moved to their places in a float32, give 2^-112 of its value.
KEPT_BITS = -0x70002000
RESCALE = np.float32(2.0**112)


def send(like: ndarray, values: ndarray, dtype: Any = None) -> ndarray:
    """Copy an array to the device, in the type of `like` by default."""
    return values.astype(dtype or like.dtype, order="C")


def upload(like: ndarray, *indices: ndarray) -> list[ndarray]:
    """Copy indices to the device, as flat arrays of int32."""
    return [send(like, index, np.int32).ravel() for index in indices]


def take_rows(x: ndarray, index: ndarray, out: ndarray | None = None) -> ndarray:
    """x[index], with a row of zeros for -1. All axes but the last count as one, in `x` and in `out`."""
    width = x.shape[-1]
    if out is None:
        out = np.empty((len(index), width), x.dtype)
    rows = out.reshape(-1, width)
    found = index >= 0
    rows[~found] = 0
    rows[found] = x.reshape(-1, width)[index[found]]
    return out


def join(one: ndarray, other: ndarray) -> ndarray:
    """Concatenate two contiguous arrays of one shape."""
    return np.concatenate([one, other])


def column_sums(x: ndarray) -> ndarray:
    return np.asarray(x.sum(0))


@kernel
def _sum_groups(
    rows: ndarray, members: ndarray, starts: ndarray, totals: ndarray, first: int, last: int
) -> None:
    for group in range(first, last):
        totals[group] = 0
        for member in members[starts[group] : starts[group + 1]]:
            for j in range(rows.shape[1]):
                totals[group, j] += rows[member, j]


def sum_by_group(rows: ndarray, members: ndarray, starts: ndarray) -> ndarray:
    """(groups, D) sums, each in a fixed order. Group g has the rows members[starts[g] : starts[g + 1]]."""
    rows = np.ascontiguousarray(rows)
    totals = np.empty((len(starts) - 1, rows.shape[1]), rows.dtype)
    in_parts(partial(_sum_groups, rows, members, starts, totals), len(totals), rows.size)
    return totals


@kernel
def _widen(halves: ndarray, out: ndarray, first: int, last: int) -> None:
    """From the bits of finite float16s, as int16s."""
    halves = halves[first:last]
    out = out[first:last]
    for j in range(len(out)):
        out[j] = np.int32((halves[j] << 13) & KEPT_BITS).view(np.float32) * RESCALE


def to_float32(features: ndarray) -> ndarray:
    """Exact for finite values, and much faster than NumPy's astype."""
    if features.dtype != np.float16:
        return features.astype(np.float32, copy=False)
    values = np.empty(features.shape, np.float32)
    in_parts(partial(_widen, features.view(np.int16).ravel(), values.ravel()), values.size, values.size)
    return values
