"""A linear layer whose products are ours."""

from collections.abc import Sequence

from repro.framework import Array, Variable
from repro.ops.node import FusedNode
from repro.ops.products import product


class _Linear(FusedNode):
    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array]:
        x, self.weights, bias = inputs
        self.shape = x.shape
        self.rows = x.reshape(-1, x.shape[-1])
        return (product(self.rows, self.weights.T, bias).reshape(*x.shape[:-1], -1),)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        d_y = upstream[0].reshape(len(self.rows), -1)
        d_x = product(d_y, self.weights).reshape(self.shape) if 0 in wanted else None
        return d_x, product(d_y.T, self.rows), d_y.sum(0)


def linear(x: Variable, weights: Variable, bias: Variable) -> Variable:
    """x @ weights.T + bias, along the last axis."""
    return _Linear().apply((x, weights, bias))[0]
