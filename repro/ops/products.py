"""Matrix products. On the CPU they run on our threads, and their results do not depend on how many."""

from collections.abc import Sequence
from itertools import product as pairs

import numpy as np

from repro.framework import Array, array_module
from repro.ops import cpu
from repro.ops.threads import in_parts, one_blas_thread

BLAS_BLOCK = 512  # rows and columns of the result, for one call


def _compiled(matrix: Array) -> bool:
    return isinstance(matrix, np.ndarray) and matrix.dtype == np.float32


class PackedMatmul:
    """x -> x @ matrix + bias, for many x. The matrix is put in the order that its device wants, once."""

    def __init__(self, matrix: Array, bias: Array = None) -> None:
        self.xp, self.width, self.bias, self.packed = (
            array_module(matrix),
            matrix.shape[1],
            bias,
            _compiled(matrix),
        )
        if self.packed:
            matrix = cpu.products.pack(matrix)
        elif not (matrix.flags.c_contiguous or matrix.flags.f_contiguous):
            matrix = matrix.copy()
        self.matrix = matrix

    def __call__(self, x: Array, out: Array = None) -> Array:
        if out is None:
            out = self.xp.empty((len(x), self.width), x.dtype)
        if self.packed:
            cpu.products.multiply(x, self.matrix, out, self.bias)
            return out
        self.xp.dot(x, self.matrix, out=out)
        if self.bias is not None:
            out += self.bias
        return out


class BatchedMatmul:
    """[x1, x2, ...] -> [x1 @ matrix 1, x2 @ matrix 2, ...], for matrices of one shape."""

    def __init__(self, matrices: Sequence[Array]) -> None:
        first, count = matrices[0], len(matrices)
        if not _compiled(first):  # one launch costs a GPU more than the zeros do
            diagonal = array_module(first).zeros((count, len(first), count, first.shape[1]), first.dtype)
            for k, matrix in enumerate(matrices):
                diagonal[k, :, k] = matrix
            matrices = [diagonal.reshape(count * len(first), -1)]
        self.parts = [PackedMatmul(matrix) for matrix in matrices]

    def __call__(self, x: Array, out: Array) -> None:
        x, out = (array.reshape(len(x), len(self.parts), -1) for array in (x, out))
        for k, multiply in enumerate(self.parts):
            multiply(x[:, k], out[:, k])


def product(x: Array, matrix: Array, bias: Array = None) -> Array:
    """x @ matrix + bias, once. Our kernel is ahead of BLAS at that only with AVX-512."""
    if not _compiled(matrix) or cpu.vectors.AVX_512:
        return PackedMatmul(matrix, bias)(x)
    out = np.empty((len(x), matrix.shape[1]), x.dtype)
    corners = list(pairs(*(range(0, size, BLAS_BLOCK) for size in out.shape)))

    def work(first: int, last: int) -> None:
        for top, left in corners[first:last]:
            rows, columns = slice(top, top + BLAS_BLOCK), slice(left, left + BLAS_BLOCK)
            with np.errstate(all="ignore"):  # as in the kernels
                np.matmul(x[rows], matrix[:, columns], out=out[rows, columns])
                if bias is not None:
                    out[rows, columns] += bias[columns]

    with one_blas_thread():
        in_parts(work, len(corners), out.size * len(matrix) // 64)
    return out
