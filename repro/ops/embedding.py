"""Embedding and input projection in one, computed once for each distinct token."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from repro.framework import Array, Variable, array_module
from repro.ops import cpu
from repro.ops.kernels import elementwise
from repro.ops.node import FusedNode
from repro.ops.products import product
from repro.ops.threads import in_parts

_sum_groups = elementwise(
    "sum_groups",
    "raw T rows, raw int64 members, raw int64 starts, int32 width",
    "T total",
    """
    T sum = 0;
    for (long long k = starts[i / width]; k < starts[i / width + 1]; k++)
        sum += rows[members[k] * width + i % width];
    total = sum;
    """,
)


def _sum_by_group(rows: Array, group: np.ndarray, groups: int) -> Array:
    """(groups, D) sums, each taken in a fixed order."""
    xp, members = array_module(rows), np.argsort(group, kind="stable")
    starts = np.concatenate([[0], np.bincount(group, minlength=groups).cumsum()])
    rows, totals = xp.ascontiguousarray(rows), xp.empty((groups, rows.shape[1]), rows.dtype)
    if xp is np:
        in_parts(partial(cpu.rows.sum_groups, rows, members, starts, totals), groups, rows.size)
    else:
        _sum_groups(rows, xp.asarray(members), xp.asarray(starts), rows.shape[1], totals)
    return totals


class _EmbedAndProject(FusedNode):
    def __init__(self, tokens: np.ndarray) -> None:
        self.distinct, group = np.unique(tokens, return_inverse=True)
        self.blocks = tokens[0].size
        self.group = group.reshape(tokens.shape) * self.blocks + np.arange(self.blocks)

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array]:
        self.table, self.weights, bias = inputs
        xp = array_module(bias)
        self.distinct = xp.asarray(self.distinct)
        self.embedded = self.table[self.distinct]
        projected = product(self.embedded, self.weights.T, bias).reshape(-1, len(bias) // self.blocks)
        return (projected[xp.asarray(self.group)],)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        rows, count = upstream[0].reshape(self.group.size, -1), len(self.distinct)
        d_projected = _sum_by_group(rows, self.group.ravel(), count * self.blocks).reshape(count, -1)
        d_table = array_module(self.table).zeros(self.table.shape, self.table.dtype)
        d_table[self.distinct] = product(d_projected, self.weights)
        return d_table, product(d_projected.T, self.embedded), d_projected.sum(0)


def embed_and_project(tokens: np.ndarray, table: Variable, weights: Variable, bias: Variable) -> Variable:
    """table[tokens] @ weights.T + bias, for tokens (rows,) on the host.

    Given tokens (rows, K), the weights and the bias are K blocks, and column k is projected by block k.
    """
    return _EmbedAndProject(tokens).apply((table, weights, bias))[0]
