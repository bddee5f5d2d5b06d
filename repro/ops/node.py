"""Several fused operations as one FunctionNode. On a GPU, Chainer's cost for a node exceeds most kernels'."""

from collections.abc import Sequence
from typing import NamedTuple

from repro.framework import Array, FunctionNode, Variable, chainer
from repro.ops.kernels import Kernels


class Operation:
    """Plain array code, differentiable once. A subclass keeps what `gradients` needs on itself."""

    kernels: Kernels  # those of the node that calls it

    def forward(self, *inputs: Array) -> Sequence[Array]:
        raise NotImplementedError

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        """One entry for each input, which may be None unless its index is in `wanted`.

        An output that nothing has read has None as its `upstream`.
        """
        raise NotImplementedError


class _Call(NamedTuple):
    operation: Operation
    wanted: dict[int, Variable | Array]  # the inputs that need a gradient, by their index
    outputs: Sequence[Array]


class FusedNode(FunctionNode):
    """Call it on each operation in turn, and then ask for the `variables` that Chainer's graph goes on from.

    Between the operations, results are bare arrays. Pass them on as they are: a view would be a constant.
    """

    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels
        self.calls: list[_Call] = []
        self.sources: dict[int, Variable] = {}  # by their id
        self.computed: set[int] = set()  # the ids of the calls' outputs

    def __call__(self, operation: Operation, *inputs: Variable | Array) -> Sequence[Array]:
        arrays = list(inputs)
        wanted = {}
        for index, x in enumerate(inputs):
            if isinstance(x, chainer.Variable):
                arrays[index] = x.raw_array
                if x.requires_grad:
                    wanted[index] = self.sources[id(x)] = x
            elif id(x) in self.computed:
                wanted[index] = x
        operation.kernels = self.kernels
        outputs = operation.forward(*arrays)
        if wanted:
            self.calls.append(_Call(operation, wanted, outputs))
            self.computed.update(map(id, outputs))
        return outputs

    def variables(self, *results: Array) -> tuple[Variable, ...]:
        self.results = results
        return self.apply(tuple(self.sources.values()))

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        return self.results

    def backward(self, wanted: Sequence[int], upstream: Sequence[Variable]) -> list[Variable]:
        given = zip(self.results, upstream, strict=True)
        sums = {id(result): gradient.raw_array for result, gradient in given if gradient is not None}
        for operation, inputs, outputs in reversed(self.calls):
            d_outputs = [sums.pop(id(output), None) for output in outputs]
            if all(gradient is None for gradient in d_outputs):
                continue
            gradients = operation.gradients(list(inputs), *d_outputs)
            for index, x in inputs.items():
                sums[id(x)] = sums[id(x)] + gradients[index] if id(x) in sums else gradients[index]
        return [chainer.Variable(sums[key]) if key in sums else None for key in self.sources]
