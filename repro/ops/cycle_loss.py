"""Eq. 12 with its gradient, as `cycle_loss` in `models/cycle_attn.py` defines it."""

from collections.abc import Sequence

import numpy as np

from repro.framework import Array, cuda
from repro.ops.arrays import column_sums
from repro.ops.kernels import Kernel
from repro.ops.node import Operation
from repro.ops.products import batched_product

# In both kernels, a block has one caption. `shares` are the captions' shares of the loss.
_distance = Kernel(
    "cycle_distance",
    "const T* direct, T* errors, T* shares, int size, int squared",
    """
    T sum = 0;
    EACH(j, size) {
        T error = errors[row * size + j] = direct[row * size + j] - errors[row * size + j];
        sum += error * error;
    }
    sum = BLOCK_SUM(sum);
    if (threadIdx.x == 0) shares[row] = (squared ? sum : sqrt(sum + (T)1e-16)) / gridDim.x;
    """,
)
_gradient = Kernel(
    "cycle_gradient",
    "const T* errors, const T* shares, const T* d_loss, T* d_direct, T* d_indirect, int size, int squared",
    """
    T scale = d_loss[0] / gridDim.x * (squared ? 2 : 1 / (shares[row] * gridDim.x));
    EACH(j, size) d_indirect[row * size + j] = -(d_direct[row * size + j] = scale * errors[row * size + j]);
    """,
)


class CycleLoss(Operation):
    def __init__(self, squared: bool) -> None:
        self.squared = squared

    def forward(self, *inputs: Array) -> Sequence[Array]:
        direct, self.over_words, self.word_regions = inputs
        self.errors = batched_product(self.over_words, self.word_regions)
        count = len(direct)
        if isinstance(direct, np.ndarray):
            self.errors = direct - self.errors
            squares = np.square(self.errors).sum((1, 2))
            self.distances = squares if self.squared else np.sqrt(squares + 1e-16)
            return (np.asarray(self.distances.mean()),)
        direct = cuda.cupy.ascontiguousarray(direct)
        self.shares = cuda.cupy.empty(count, direct.dtype)
        _distance(count, direct, self.errors, self.shares, direct.size // count, self.squared)
        return (column_sums(self.shares),)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        errors = self.errors
        count = len(errors)
        if isinstance(errors, np.ndarray):
            scale = upstream[0] * (1 / count)
            d_direct = (2 * scale if self.squared else (scale / self.distances)[:, None, None]) * errors
            d_indirect = -d_direct
        else:
            d_direct, d_indirect = cuda.cupy.empty_like(errors), cuda.cupy.empty_like(errors)
            _gradient(
                count,
                errors,
                self.shares,
                *upstream,
                d_direct,
                d_indirect,
                errors.size // count,
                self.squared,
            )
        d_regions = batched_product(self.over_words.swapaxes(1, 2), d_indirect) if 2 in wanted else None
        return d_direct, batched_product(d_indirect, self.word_regions.swapaxes(1, 2)), d_regions
