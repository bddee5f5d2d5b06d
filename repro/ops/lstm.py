"""An LSTM over whole packed sentences, with attention to any number of memories, as one node.

At each step the gates are `from_input + [context 1, ..., context M, h] @ weights.T`. Only that
product and the attention run inside the loop. Every weight gradient is one product after it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from repro.framework import Array, Variable, array_module, chainer
from repro.models.packing import Packing
from repro.ops.attention import AttentionGradient, Slots, attend
from repro.ops.cells import lstm_cell, lstm_cell_gradient
from repro.ops.node import FusedNode
from repro.ops.products import multiplier, product


class Attended(NamedTuple):
    """A memory, longest sentence first, with the parameters of the attention to it."""

    values: Variable  # (B, S, D)
    keys: Variable  # (B, S, A)
    score: Variable  # (A,)
    query: Variable  # (A, H)
    padding: Array  # (B, S)


def lstm_step(
    memories: Sequence[tuple[Slots, Array]],
    weights: Array,
    from_input: Array,
    before: tuple[Array, Array],
    after: tuple[Array, Array],
    joined: Array,
    attentions: Sequence[Array],
) -> tuple[Array, list[Array]]:
    """Fill `after` and, given memories, `joined` (n, K, width) and `attentions` (n, K, S).

    (h, c) have n * K rows. Each memory comes with its query matrix. Returns the gates, and what each
    attention kept.
    """
    (h, c), kept, column = before, [], 0
    for (slots, query), attention in zip(memories, attentions, strict=True):
        end = column + slots.values.shape[2]
        queries = product(h, query.T).reshape(*joined.shape[:2], -1)
        kept.append(attend(slots, queries, attention, joined[:, :, column:end]))
        column = end
    if memories:
        joined = joined.reshape(len(h), -1)
        joined[:, column:] = h
    gates = product(joined if memories else h, weights.T)
    lstm_cell(gates, from_input, c, after[1], after[0])
    return gates, kept


class _AttentiveLSTM(FusedNode):
    def __init__(self, packing: Packing, paddings: Sequence[Array]) -> None:
        self.packing, self.paddings = packing, paddings

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        xp, dtype = array_module(inputs[0]), inputs[0].dtype
        from_input, h, c, self.weights, *rest = map(xp.ascontiguousarray, inputs)
        self.memories = []
        for m, padding in enumerate(self.paddings):
            values, keys, score, query = rest[4 * m : 4 * m + 4]
            self.memories.append((Slots(values, keys, padding.astype(dtype, copy=False), score), query))
        total = len(from_input)
        states, self.cells = xp.empty((total, h.shape[1]), dtype), xp.empty((total, h.shape[1]), dtype)
        self.joined = xp.empty((total, self.weights.shape[1]), dtype)
        self.attentions = [xp.empty((total, padding.shape[1]), dtype) for padding in self.paddings]
        self.history = []
        for rows, count in self.packing.steps:
            before, (h, c) = (h[:count], c[:count]), (states[rows], self.cells[rows])
            filled = self.joined[rows, None], [attention[rows, None] for attention in self.attentions]
            gates, kept = lstm_step(self.memories, self.weights, from_input[rows], before, (h, c), *filled)
            if chainer.config.enable_backprop:
                self.history.append((*before, gates, kept))
        return states, *self.attentions

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        xp, dtype, (total, units) = array_module(self.cells), self.cells.dtype, self.cells.shape
        d_states, *d_attentions = (
            xp.zeros(like.shape, dtype) if given is None else given.copy()
            for given, like in zip(upstream, [self.cells, *self.attentions], strict=True)
        )
        d_h, d_c = xp.zeros((2, len(self.packing.lengths), units), dtype)
        d_gates, d_joined = xp.empty((total, 4 * units), dtype), []
        d_queries = [xp.empty((total, len(query)), dtype) for _, query in self.memories]
        sums = [AttentionGradient(slots) for slots, _ in self.memories]
        columns = np.cumsum([0, *(slots.values.shape[2] for slots, _ in self.memories)]).tolist()
        d_earlier = [d_h, *(d_states[rows] for rows, _ in self.packing.steps)]  # of the h that each step read
        through_weights = multiplier(self.weights, len(d_h))
        through_queries = [multiplier(query, len(d_h)) for _, query in self.memories]
        for step, (rows, count) in reversed(list(enumerate(self.packing.steps))):
            (_, c_before, gates, kept), d_before = self.history[step], d_earlier[step][:count]
            lstm_cell_gradient(gates, c_before, self.cells[rows], d_states[rows], d_c[:count], d_gates[rows])
            d_inputs = through_weights(d_gates[rows])
            d_joined.append(d_inputs)
            d_before += d_inputs[:, -units:]
            for m, through_query in enumerate(through_queries):
                weights, d_weights = self.attentions[m][rows], d_attentions[m][rows]
                sums[m].step(kept[m], weights, d_weights, d_inputs, columns[m], d_queries[m][rows])
                d_before += through_query(d_queries[m][rows])
        joined = self.joined if self.memories else xp.concatenate([h for h, *_ in self.history])
        gradients = [d_gates, d_h, d_c, d_gates.T @ joined]
        for m, d_query in enumerate(d_queries):
            d_values = None
            if len(gradients) in wanted:  # not for frozen image features
                d_contexts = xp.concatenate([step[:, columns[m] : columns[m + 1]] for step in d_joined[::-1]])
                d_values = self._padded(self.attentions[m]).swapaxes(1, 2) @ self._padded(d_contexts)
            gradients += [d_values, *sums[m].totals(), d_query.T @ self.joined[:, -units:]]
        return gradients

    def _padded(self, rows: Array) -> Array:
        xp, count, longest = array_module(rows), len(self.packing.lengths), len(self.packing.steps)
        padded = xp.zeros((count * longest, rows.shape[1]), rows.dtype)
        padded[xp.asarray(self.packing.rank * longest + self.packing.step)] = rows
        return padded.reshape(count, longest, -1)


def lstm(
    packing: Packing,
    from_input: Variable,
    state: tuple[Variable, Variable],
    weights: Variable,
    memories: Sequence[Attended] = (),
) -> tuple[Variable, list[Variable]]:
    """Hidden states (rows, H) and each attention's weights (rows, S). `state` is (h, c), longest first."""
    node = _AttentiveLSTM(packing, [memory.padding for memory in memories])
    states, *attentions = node.apply((from_input, *state, weights, *(x for m in memories for x in m[:4])))
    return states, attentions
