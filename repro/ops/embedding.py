"""Embedding and input projection in one, computed once for each distinct token."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from repro.framework import Array, array_module
from repro.ops import cpu
from repro.ops.arrays import column_sums, inverse, join, take_rows, upload
from repro.ops.kernels import THREADS, Kernel, parts
from repro.ops.node import Operation
from repro.ops.products import product
from repro.ops.threads import in_parts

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


def _sum_by_group(rows: Array, members: Array, starts: Array) -> Array:
    """(groups, D) sums, each in a fixed order. Group g has the rows members[starts[g] : starts[g + 1]]."""
    xp = array_module(rows)
    width = rows.shape[1]
    rows = xp.ascontiguousarray(rows)
    totals = xp.empty((len(starts) - 1, width), rows.dtype)
    if xp is np:
        in_parts(partial(cpu.rows.sum_groups, rows, members, starts, totals), len(totals), rows.size)
    else:
        _sum_groups(len(totals), rows, members, starts, totals, width, parts=parts(width, THREADS))
    return totals


class EmbedAndProject(Operation):
    """table[tokens] @ weights.T + bias, for tokens (rows,) on the host.

    Its inputs are the table, and then the weights and the biases of one projection or two. Given
    tokens (rows, 2), column k goes through projection k.
    """

    def __init__(self, tokens: np.ndarray) -> None:
        self.tokens = tokens
        self.count = tokens[0].size  # of projections

    def forward(self, *inputs: Array) -> Sequence[Array]:
        table, *layers = inputs
        count = self.count
        if count == 1:
            self.weights, bias = layers
        else:
            self.weights = join(*layers[:2])
            bias = join(*layers[2:])
        occurs = np.zeros(len(table), bool)
        occurs[self.tokens] = True
        (distinct,) = occurs.nonzero()
        places = inverse(distinct, len(table))
        # A group is a distinct token under one projection.
        groups = (places[self.tokens] * count + np.arange(count)).ravel()
        starts = np.bincount(groups + 1, minlength=len(distinct) * count + 1).cumsum()
        members = groups.astype(np.min_scalar_type(len(starts))).argsort(kind="stable")  # by radix sort
        distinct, groups, self.places, self.members, self.starts = upload(
            table, distinct, groups, places, members, starts
        )
        self.embedded = take_rows(table, distinct)
        projected = product(self.embedded, self.weights.T, bias).reshape(-1, len(bias) // count)
        return (take_rows(projected, groups).reshape(*self.tokens.shape, -1),)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        rows = upstream[0].reshape(self.tokens.size, -1)
        d_projected = _sum_by_group(rows, self.members, self.starts).reshape(len(self.embedded), -1)
        d_table = take_rows(product(d_projected, self.weights), self.places)
        d_weights = product(d_projected.T, self.embedded)
        d_bias = column_sums(d_projected)
        if self.count == 1:
            return d_table, d_weights, d_bias
        half = rows.shape[1]
        return d_table, d_weights[:half], d_weights[half:], d_bias[:half], d_bias[half:]
