"""What the fused operations share: a FunctionNode whose gradient is plain array code, and one product."""

from collections.abc import Sequence

import numpy as np

from repro.framework import Array, FunctionNode, Variable, chainer

FEW_ROWS, SOME_ROWS = 3, 64


class FusedNode(FunctionNode):
    """Differentiable once. A subclass keeps what `gradients` needs on itself."""

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        """One entry for each input, which may be None unless its index is in `wanted`."""
        raise NotImplementedError

    def backward(self, wanted: Sequence[int], upstream: Sequence[Variable]) -> list[Variable]:
        arrays = self.gradients(wanted, *(None if grad is None else grad.array for grad in upstream))
        return [chainer.as_variable(arrays[index]) for index in wanted]


def product(x: Array, matrix: Array) -> Array:
    """x @ matrix for one time step, where x has few rows and the matrix is large."""
    if not isinstance(x, np.ndarray) or len(x) > SOME_ROWS:
        return x @ matrix
    # At this shape BLAS spends its time repacking the matrix. Products with vectors skip that, and
    # otherwise it packs a left factor faster than a transposed right one.
    if len(x) <= FEW_ROWS:
        return (x[:, None] @ matrix)[:, 0]
    return np.ascontiguousarray((matrix.T @ x.T).T) if matrix.flags.f_contiguous else x @ matrix
