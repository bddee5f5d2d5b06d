"""A linear layer whose products are ours, and the pointwise operations around it."""

from collections.abc import Sequence

import numpy as np

from repro.framework import Array, array_module, cuda
from repro.ops.arrays import column_sums
from repro.ops.kernels import Kernel
from repro.ops.node import Operation
from repro.ops.products import batched_product, product

_tanh_gradient = Kernel(
    "tanh_gradient",
    "const T* y, const T* d_y, T* d_x, int width",
    "EACH(j, width) { long long i = row * width + j; d_x[i] = d_y[i] * (1 - y[i] * y[i]); }",
)


class Linear(Operation):
    """x @ weights.T + bias, along the last axis."""

    def forward(self, *inputs: Array) -> Sequence[Array]:
        x, self.weights, bias = inputs
        self.shape = x.shape
        self.rows = x.reshape(-1, x.shape[-1])
        return (product(self.rows, self.weights.T, bias).reshape(*x.shape[:-1], -1),)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        d_y = upstream[0].reshape(len(self.rows), -1)
        d_x = product(d_y, self.weights).reshape(self.shape) if 0 in wanted else None
        return d_x, product(d_y.T, self.rows), column_sums(d_y)


class Add(Operation):
    def forward(self, *inputs: Array) -> Sequence[Array]:
        return (inputs[0] + inputs[1],)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        return upstream[0], upstream[0]


class Tanh(Operation):
    """Of a matrix."""

    def forward(self, *inputs: Array) -> Sequence[Array]:
        self.y = array_module(inputs[0]).tanh(inputs[0])
        return (self.y,)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        y, (d_y,) = self.y, upstream
        if isinstance(y, np.ndarray):
            return (d_y * (1 - y * y),)
        d_x = cuda.cupy.empty(y.shape, y.dtype)
        _tanh_gradient(len(y), y, cuda.cupy.ascontiguousarray(d_y), d_x, y.shape[1])
        return (d_x,)


class Masked(Operation):
    """x * mask, for a constant mask."""

    def forward(self, *inputs: Array) -> Sequence[Array]:
        x, self.mask = inputs
        return (x * self.mask,)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        return upstream[0] * self.mask, None


class WeightedMean(Operation):
    """Of each memory's slots (B, S, D), by constant weights (B, S)."""

    def forward(self, *inputs: Array) -> Sequence[Array]:
        values, self.weights = inputs
        return (batched_product(self.weights[:, None], values).reshape(len(values), -1),)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        return self.weights[:, :, None] * upstream[0][:, None], None
