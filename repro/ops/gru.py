"""A GRU over whole packed sentences, as one node."""

from collections.abc import Sequence

from repro.framework import Array, Variable, array_module
from repro.models.packing import Packing
from repro.ops.cells import gru_cell, gru_cell_gradient
from repro.ops.node import FusedNode
from repro.ops.products import multiplier, product


class _GRU(FusedNode):
    def __init__(self, packing: Packing) -> None:
        self.packing = packing

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array]:
        from_input, self.weights, bias = inputs
        xp, shape = array_module(bias), (len(from_input), self.weights.shape[1])
        states, self.kept = xp.empty(shape, bias.dtype), xp.empty((4, *shape), bias.dtype)
        h, self.before = xp.zeros((len(self.packing.lengths), shape[1]), bias.dtype), []
        for rows, count in self.packing.steps:
            h = h[:count]
            self.before.append(h)
            gru_cell(from_input[rows], product(h, self.weights.T), bias, h, self.kept[:, rows], states[rows])
            h = states[rows]
        return (states,)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        xp = array_module(self.kept)
        before, d_h = xp.concatenate(self.before), xp.zeros_like(self.before[0])
        d_input, d_state = xp.empty((2, len(before), len(self.weights)), before.dtype)
        through_weights = multiplier(self.weights, len(d_h))
        for rows, count in reversed(self.packing.steps):
            live = d_h[:count]
            outputs = live, d_input[rows], d_state[rows]
            gru_cell_gradient(self.kept[:, rows], before[rows], upstream[0][rows], *outputs)
            live += through_weights(d_state[rows])
        return d_input, d_state.T @ before, d_state.sum(0)


def gru(packing: Packing, from_input: Variable, weights: Variable, bias: Variable) -> Variable:
    """States (rows, H) from a zero start, given the input's share of the gates (rows, 3H)."""
    return _GRU(packing).apply((from_input, weights, bias))[0]
