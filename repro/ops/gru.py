"""GRUs over whole packed sentences, side by side, as one node. A row has one state for each direction."""

from collections.abc import Sequence

from repro.framework import Array, Variable, array_module
from repro.models.packing import Packing
from repro.ops.cells import gru_cell, gru_cell_gradient
from repro.ops.node import FusedNode
from repro.ops.products import BatchedMatmul, product


class _GRU(FusedNode):
    def __init__(self, packing: Packing) -> None:
        self.packing = packing

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array]:
        xp, dtype = array_module(inputs[0]), inputs[0].dtype
        from_input, bias, *self.weights = map(xp.ascontiguousarray, inputs)
        each = len(self.weights), self.weights[0].shape[1]
        states, self.candidates = xp.empty((2, len(from_input), *each), dtype)
        self.gates, self.before = xp.empty_like(from_input), []
        h, recur = (
            xp.zeros((len(self.packing.lengths), *each), dtype),
            BatchedMatmul([w.T for w in self.weights]),
        )
        for rows, count in self.packing.steps:
            self.before.append(h[:count])
            recur(h[:count], self.gates[rows])
            gru_cell(self.gates[rows], from_input[rows], bias, h[:count], self.candidates[rows], states[rows])
            h = states[rows]
        return (states,)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        xp, dtype = array_module(self.gates), self.gates.dtype
        before, d_states = xp.concatenate(self.before), xp.ascontiguousarray(upstream[0])
        d_h, d_direct = xp.zeros((2, *self.before[0].shape), dtype)
        (d_input, d_state), recur = xp.empty((2, *self.gates.shape), dtype), BatchedMatmul(self.weights)
        for rows, count in reversed(self.packing.steps):
            kept = self.gates[rows], self.candidates[rows], before[rows]
            gru_cell_gradient(
                *kept, d_states[rows], d_h[:count], d_direct[:count], d_input[rows], d_state[rows]
            )
            if rows.start:  # the first state is a constant
                recur(d_state[rows], d_h[:count])
        d_weights = (product(d_state[:, k].T, before[:, k]) for k in range(len(self.weights)))
        return d_input, d_state.sum(0), *d_weights


def gru(packing: Packing, from_input: Variable, bias: Variable, *weights: Variable) -> Variable:
    """States (rows, directions, H) from a zero start, given the input's share of the gates.

    That share is (rows, directions, 3H), the bias (directions, 3H), and each direction's weights (3H, H).
    """
    return _GRU(packing).apply((from_input, bias, *weights))[0]
