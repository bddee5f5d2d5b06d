"""Embedding and input projection in one, computed once for each distinct token."""

from collections.abc import Sequence

import numpy as np

from repro.framework import Array, Variable, array_module
from repro.ops.kernels import elementwise
from repro.ops.node import FusedNode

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


def _sum_by_group(rows: Array, group: np.ndarray) -> Array:
    """(groups, D) sums, each taken in a fixed order."""
    xp, members, counts = array_module(rows), np.argsort(group, kind="stable"), np.bincount(group)
    starts = np.concatenate([[0], counts.cumsum()])
    if xp is not np:
        totals = xp.empty((len(counts), rows.shape[1]), rows.dtype)
        return _sum_groups(rows, xp.asarray(members), xp.asarray(starts), rows.shape[1], totals)
    totals = rows[members[starts[:-1]]]
    for repeated in np.flatnonzero(counts > 1):  # several times faster than add.at or add.reduceat
        rows[members[starts[repeated] : starts[repeated + 1]]].sum(0, out=totals[repeated])
    return totals


class _EmbedAndProject(FusedNode):
    def __init__(self, tokens: np.ndarray) -> None:
        self.distinct, self.group = np.unique(tokens, return_inverse=True)

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array]:
        self.table, self.weights, bias = inputs
        xp = array_module(bias)
        self.distinct = xp.asarray(self.distinct)
        self.embedded = self.table[self.distinct]
        projected = self.embedded @ self.weights.T
        projected += bias
        return (projected[xp.asarray(self.group)],)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        d_projected = _sum_by_group(upstream[0], self.group)
        d_table = array_module(self.table).zeros(self.table.shape, self.table.dtype)
        d_table[self.distinct] = d_projected @ self.weights
        return d_table, d_projected.T @ self.embedded, d_projected.sum(0)


def embed_and_project(tokens: np.ndarray, table: Variable, weights: Variable, bias: Variable) -> Variable:
    """table[tokens] @ weights.T + bias, for tokens (rows,) on the host."""
    return _EmbedAndProject(tokens).apply((table, weights, bias))[0]
