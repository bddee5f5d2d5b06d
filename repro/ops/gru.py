"""A GRU over whole packed sentences, as one node."""

from collections.abc import Sequence

from repro.framework import Array, Variable, array_module
from repro.ops.cells import gru_cell, gru_cell_gradient
from repro.ops.node import FusedNode, product
from repro.ops.packing import Packing


class _GRU(FusedNode):
    def __init__(self, packing: Packing) -> None:
        self.packing = packing

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array]:
        from_input, self.weights, bias = inputs
        xp, shape = array_module(bias), (len(from_input), self.weights.shape[1])
        states, self.before = xp.empty(shape, bias.dtype), xp.empty(shape, bias.dtype)
        self.kept = xp.empty((4, *shape), bias.dtype)
        h = xp.zeros((len(self.packing.lengths), shape[1]), bias.dtype)
        for rows, count in self.packing.steps:
            self.before[rows] = h = h[:count]
            gru_cell(from_input[rows], product(h, self.weights.T), bias, h, self.kept[:, rows], states[rows])
            h = states[rows]
        return (states,)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        xp, dtype = array_module(self.before), self.before.dtype
        d_input, d_state = xp.empty((2, len(self.before), len(self.weights)), dtype)
        d_h = xp.zeros((len(self.packing.lengths), self.before.shape[1]), dtype)
        for rows, count in reversed(self.packing.steps):
            live = d_h[:count]
            outputs = live, d_input[rows], d_state[rows]
            gru_cell_gradient(self.kept[:, rows], self.before[rows], upstream[0][rows], *outputs)
            live += product(d_state[rows], self.weights)
        return d_input, d_state.T @ self.before, d_state.sum(0)


def gru(packing: Packing, from_input: Variable, weights: Variable, bias: Variable) -> Variable:
    """States (rows, H) from a zero start, given the input's share of the gates (rows, 3H)."""
    return _GRU(packing).apply((from_input, weights, bias))[0]
