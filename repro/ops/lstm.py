"""An LSTM over whole packed sentences, with attention to any number of memories, as one node.

A step has two products: of h, for its share of the gates and for every query, and of the contexts. Each
weight's gradient is one product after the loop.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from repro.framework import Array, Variable, array_module
from repro.models.packing import Packing
from repro.ops.attention import AttentionGradient, Slots, attend
from repro.ops.cells import lstm_cell, lstm_cell_gradient
from repro.ops.node import FusedNode
from repro.ops.packing import padded
from repro.ops.products import PackedMatmul, product


class Attended(NamedTuple):
    """A memory, with the parameters of the attention to it."""

    values: Variable  # (B, S, D)
    keys: Variable  # (B, S, A)
    score: Variable  # (A,)
    query: Variable  # (A, H)
    padding: Array  # (B, S)


class Workspace(NamedTuple):
    """What a step fills, for each of its rows."""

    h: Array
    c: Array
    from_state: Array  # the activated gates, and then each memory's query
    contexts: Array
    attentions: list[Array]

    def rows(self, rows: slice) -> "Workspace":
        h, c, from_state, contexts, attentions = self
        return Workspace(
            h[rows], c[rows], from_state[rows], contexts[rows], [each[rows] for each in attentions]
        )


class Recurrence:
    """The step, for training and for decoding. `weights` (4H, width) reads [context 1, ..., context M, h]."""

    def __init__(self, weights: Array, memories: Sequence[Attended]) -> None:
        self.xp, self.dtype, self.units = array_module(weights), weights.dtype, len(weights) // 4
        self.slots, query_at, self.channels = [], len(weights), 0
        for values, keys, score, _, padding in memories:
            arrays = values, keys, padding.astype(self.dtype, copy=False), score
            self.slots.append(Slots._make([*map(self.xp.ascontiguousarray, arrays), query_at, self.channels]))
            query_at, self.channels = query_at + len(score), self.channels + values.shape[2]
        self.of_state, self.of_contexts = weights[:, self.channels :], weights[:, : self.channels]
        if memories:
            self.of_state = self.xp.concatenate([self.of_state, *(memory.query for memory in memories)])
            self.read_contexts = PackedMatmul(self.of_contexts.T)
        self.read_state = PackedMatmul(self.of_state.T)

    def empty(self, rows: int) -> Workspace:
        widths = self.units, self.units, len(self.of_state), self.channels
        h, c, from_state, contexts = (self.xp.empty((rows, width), self.dtype) for width in widths)
        attentions = [self.xp.empty((rows, slots.keys.shape[1]), self.dtype) for slots in self.slots]
        return Workspace(h, c, from_state, contexts, attentions)

    def step(self, order: Array, from_input: Array, h: Array, c: Array, out: Workspace) -> None:
        """`order` names the memories' sentences that the rows belong to, each with equally many rows."""
        self.read_state(h, out.from_state)
        for slots, weights in zip(self.slots, out.attentions, strict=True):
            attend(slots, order, out.from_state, weights, out.contexts)
        from_contexts = self.read_contexts(out.contexts) if self.slots else None
        lstm_cell(out.from_state, from_input, from_contexts, c, out.c, out.h)


class _AttentiveLSTM(FusedNode):
    def __init__(self, packing: Packing, paddings: Sequence[Array]) -> None:
        self.packing, self.paddings = packing, paddings

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        xp = array_module(inputs[0])
        from_input, h, c, weights, *rest = map(xp.ascontiguousarray, inputs)
        memories = [
            Attended._make([*rest[4 * m : 4 * m + 4], padding]) for m, padding in enumerate(self.paddings)
        ]
        recurrence, self.order = (
            Recurrence(weights, memories),
            xp.asarray(self.packing.order.astype(np.int32)),
        )
        self.slots, self.weights = recurrence.slots, (recurrence.of_state, recurrence.of_contexts)
        self.work, self.before = recurrence.empty(len(from_input)), []
        for rows, count in self.packing.steps:
            self.before.append((h[:count], c[:count]))
            out = self.work.rows(rows)
            recurrence.step(self.order[:count], from_input[rows], h[:count], c[:count], out)
            h, c = out.h, out.c
        return self.work.h, *self.work.attentions

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        work, xp, dtype = self.work, array_module(self.work.h), self.work.h.dtype
        d_states, *d_attentions = (
            xp.zeros_like(like) if given is None else given.copy()
            for given, like in zip(upstream, [work.h, *work.attentions], strict=True)
        )
        (total, units), sums = work.h.shape, [AttentionGradient(slots, self.order) for slots in self.slots]
        d_h, d_c = xp.zeros((2, len(self.order), units), dtype)
        d_from_state, d_contexts = xp.empty_like(work.from_state), xp.empty_like(work.contexts)
        d_gates = xp.empty((total, 4 * units), dtype) if sums else d_from_state
        through = [
            PackedMatmul(weights) for weights in self.weights if weights.size
        ]  # to h, and to the contexts
        for (rows, count), (_, c_before) in reversed(list(zip(self.packing.steps, self.before, strict=True))):
            from_state, d_gates_now, d_now = work.from_state[rows], d_gates[rows], d_from_state[rows]
            carried = d_h[:count], d_c[:count]
            lstm_cell_gradient(
                from_state, c_before, work.c[rows], d_states[rows], *carried, d_gates_now, d_now
            )
            if sums:
                through[1](d_gates_now, d_contexts[rows])
            for summed, weights, d_weights in zip(sums, work.attentions, d_attentions, strict=True):
                summed.step(from_state, weights[rows], d_weights[rows], d_contexts[rows], d_now)
            through[0](d_now, d_h[:count])
        before = xp.concatenate([h for h, _ in self.before])
        joined = xp.concatenate([work.contexts, before], axis=1) if sums else before
        gradients = [d_gates, d_h, d_c, product(d_gates.T, joined)]
        d_queries: Array = product(d_from_state[:, 4 * units :].T, before) if sums else None
        for summed, weights in zip(sums, work.attentions, strict=True):
            values, _, _, score, query_at, context_at = summed.slots
            d_values, d_query = None, d_queries[query_at - 4 * units :][: len(score)]
            if len(gradients) in wanted:  # not for frozen image features
                d_context = d_contexts[:, context_at : context_at + values.shape[2]]
                d_values = padded(self.packing, weights).swapaxes(1, 2) @ padded(self.packing, d_context)
            gradients += [d_values, summed.d_keys, summed.d_scores.sum(0), d_query]
        return gradients


def lstm(
    packing: Packing,
    from_input: Variable,
    state: tuple[Variable, Variable],
    weights: Variable,
    memories: Sequence[Attended] = (),
) -> tuple[Variable, list[Variable]]:
    """Hidden states (rows, H) and each attention's weights (rows, S).

    `state` is (h, c) with the longest sentence first. The memories are in the sentences' own order.
    """
    node = _AttentiveLSTM(packing, [memory.padding for memory in memories])
    states, *attentions = node.apply((from_input, *state, weights, *(x for m in memories for x in m[:4])))
    return states, attentions
