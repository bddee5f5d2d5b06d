"""What the fused operations share: a FunctionNode whose gradient is plain array code, and one product."""

from collections.abc import Sequence

import numpy as np

from repro.framework import Array, FunctionNode, Variable, chainer
from repro.ops.threads import in_parts, multiplies_small_matrices_in_place

FEW_ROWS, SOME_ROWS = 3, 64
SMALL_MATRIX, SMALL_PRODUCT, BAND = 1 << 16, 10**6, 8  # in numbers, multiplications and rows


class FusedNode(FunctionNode):
    """Differentiable once. A subclass keeps what `gradients` needs on itself."""

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        """One entry for each input, which may be None unless its index is in `wanted`."""
        raise NotImplementedError

    def backward(self, wanted: Sequence[int], upstream: Sequence[Variable]) -> list[Variable]:
        arrays = self.gradients(wanted, *(None if grad is None else grad.array for grad in upstream))
        return [chainer.as_variable(arrays[index]) for index in wanted]


def _by_bands(x: np.ndarray, bands: np.ndarray) -> np.ndarray:
    columns, out = np.ascontiguousarray(x.T), np.empty((len(bands), BAND, len(x)), x.dtype)
    in_parts(lambda part: np.matmul(bands[part], columns, out=out[part]), len(bands), bands.size)
    return np.ascontiguousarray(out.reshape(-1, len(x)).T)


def product(x: Array, matrix: Array) -> Array:
    """x @ matrix for one time step, where x has few rows and the matrix is large.

    At this shape OpenBLAS spends its time repacking the matrix. It skips that for vectors and, with
    AVX-512, for products that are small enough; otherwise it packs a left factor faster than a right one.
    """
    if not isinstance(x, np.ndarray) or len(x) > SOME_ROWS or matrix.size < SMALL_MATRIX:
        return x @ matrix
    transposed = matrix.flags.f_contiguous
    in_place = multiplies_small_matrices_in_place() and BAND * x.size <= SMALL_PRODUCT
    if transposed and in_place and matrix.shape[1] % BAND == 0:
        return _by_bands(x, matrix.T.reshape(-1, BAND, len(matrix)))
    if len(x) <= FEW_ROWS:
        return (x[:, None] @ matrix)[:, 0]
    return np.ascontiguousarray((matrix.T @ x.T).T) if transposed else x @ matrix
