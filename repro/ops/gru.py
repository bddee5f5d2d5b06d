"""A bidirectional GRU over whole packed sentences. Its two directions step together."""

from collections.abc import Sequence

import numpy as np

from repro.framework import Array
from repro.models.packing import Packing
from repro.ops.kernels import inverse
from repro.ops.node import Operation


class BidirectionalGRU(Operation):
    """States (B, T, 2H) from a zero start, with 0 at padding.

    Its first input (rows, 2, 3H) is the words' share of the gates, for the sentences read forwards and
    backwards. The two directions' recurrent weights (3H, H) follow, and then their biases.
    """

    def __init__(self, packing: Packing) -> None:
        self.packing = packing

    def forward(self, *inputs: Array) -> Sequence[Array]:
        kernels = self.kernels
        xp = kernels.xp
        dtype = inputs[0].dtype
        packing = self.packing
        from_input = xp.ascontiguousarray(inputs[0])
        units = inputs[1].shape[1]
        self.weights = kernels.join(*inputs[1:3]).reshape(2, 3 * units, units)
        bias = kernels.join(*inputs[3:]).reshape(2, 3 * units)
        self.h_before = xp.zeros((len(from_input), 2, units), dtype)
        self.candidates = xp.empty(self.h_before.shape, dtype)
        self.gates = xp.empty(from_input.shape, dtype)
        states = xp.empty(self.h_before.shape, dtype)

        read_state = kernels.bind_batched(self.h_before, self.weights.swapaxes(1, 2), self.gates)
        cell = kernels.gru_cell(self.gates, from_input, bias, self.h_before, self.candidates, states)
        for step in packing.steps:
            read_state(step)
            cell(step)

        places = np.stack([2 * packing.places(), 2 * packing.places(backwards=True) + 1], axis=1)
        self.places, rows = kernels.upload(states, places, inverse(places, 2 * packing.mask.size))
        return (kernels.take_rows(states, rows).reshape(*packing.mask.shape, 2 * units),)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        kernels = self.kernels
        xp = kernels.xp
        dtype = self.gates.dtype
        units = self.weights.shape[2]
        d_states = kernels.take_rows(
            upstream[0].reshape(-1, units), self.places, out=xp.empty_like(self.h_before)
        )
        d_h, d_direct = xp.zeros((2, len(self.packing.lengths), 2, units), dtype)
        d_input, d_state = xp.empty((2, *self.gates.shape), dtype)

        saved = self.gates, self.candidates, self.h_before
        cell = kernels.gru_cell_gradient(*saved, d_states, d_h, d_direct, d_input, d_state)
        to_state = kernels.bind_batched(d_state, self.weights, d_h, carried=True)
        for step in reversed(self.packing.steps):
            cell(step)
            if step.first:  # the first state is a constant
                to_state(step)

        d_weights = [kernels.product(d_state[:, k].T, self.h_before[:, k]) for k in range(2)]
        return d_input, *d_weights, *kernels.column_sums(d_state)
