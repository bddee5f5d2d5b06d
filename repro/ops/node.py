"""What the fused operations share: a FunctionNode whose gradient is plain array code."""

from collections.abc import Sequence

from repro.framework import Array, FunctionNode, Variable, chainer


class FusedNode(FunctionNode):
    """Differentiable once. A subclass keeps what `gradients` needs on itself."""

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        """One entry for each input, which may be None unless its index is in `wanted`."""
        raise NotImplementedError

    def backward(self, wanted: Sequence[int], upstream: Sequence[Variable]) -> list[Variable]:
        arrays = self.gradients(wanted, *(None if grad is None else grad.array for grad in upstream))
        return [chainer.as_variable(arrays[index]) for index in wanted]
