"""The recurrences over whole packed sentences: an LSTM with attention, and a bidirectional GRU.

An LSTM's step has two products: of h, for its share of the gates and for every query, and of the contexts.
The GRU's two directions step together. The weights' gradients are products over all rows, after the loop.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from repro.framework import Array, Variable
from repro.models.packing import Packing
from repro.ops.kernels import Kernels, Slots, StepFunction, inverse
from repro.ops.node import Operation


class Attended(NamedTuple):
    """A memory, with the parameters of the attention to it."""

    values: Variable  # (B, S, D)
    keys: Variable  # (B, S, A)
    score: Variable  # (A,)
    query: Variable  # (A, H)
    padding: Array  # (B, S)


class Workspace(NamedTuple):
    """The arrays that the steps fill, with one row for each word."""

    before: Array  # (2, rows, H): h and c, as the step reads them
    after: Array  # and as it leaves them
    from_state: Array  # the activated gates, and then each memory's query
    contexts: Array
    attentions: list[Array]


class Recurrence:
    """The step, for training and for decoding. `weights` (4H, width) reads [context 1, ..., context M, h]."""

    def __init__(self, kernels: Kernels, weights: Array, memories: Sequence[Attended]) -> None:
        self.kernels = kernels
        self.xp = kernels.xp
        self.dtype = weights.dtype
        self.units = len(weights) // 4
        self.slots = []
        self.channels = 0
        query_at = len(weights)
        for values, keys, score, _, padding in memories:
            arrays = values, keys, padding.astype(self.dtype, copy=False), score
            self.slots.append(Slots._make([*map(self.xp.ascontiguousarray, arrays), query_at, self.channels]))
            query_at += len(score)
            self.channels += values.shape[2]
        self.of_contexts = weights[:, : self.channels]
        self.of_state = weights[:, self.channels :]
        if memories:
            self.of_state = self.xp.concatenate([self.of_state, *(memory.query for memory in memories)])
            self.read_contexts = kernels.PackedMatmul(self.of_contexts.T)
        self.read_state = kernels.PackedMatmul(self.of_state.T)

    def workspace(self, rows: int) -> Workspace:
        before, after = self.xp.empty((2, 2, rows, self.units), self.dtype)
        from_state = self.xp.empty((rows, len(self.of_state)), self.dtype)
        contexts = self.xp.empty((rows, self.channels), self.dtype)
        attentions = [self.xp.empty((rows, slots.keys.shape[1]), self.dtype) for slots in self.slots]
        return Workspace(before, after, from_state, contexts, attentions)

    def bind(self, work: Workspace, from_input: Array, order: Array, beams: int = 1) -> list[StepFunction]:
        """The functions of a step. `order` names the memories' sentences, each with `beams` rows."""
        h_before, c_before = work.before
        h, c = work.after
        functions = [self.read_state.bind(h_before, work.from_state)]
        for slots, weights in zip(self.slots, work.attentions, strict=True):
            functions += self.kernels.attend(slots, order, beams, work.from_state, weights, work.contexts)
        from_contexts = None
        if self.slots:
            from_contexts = self.xp.empty(from_input.shape, self.dtype)
            functions.append(self.read_contexts.bind(work.contexts, from_contexts))
        return [
            *functions,
            self.kernels.lstm_cell(work.from_state, from_input, from_contexts, c_before, h_before, c, h),
        ]


class AttentiveLSTM(Operation):
    """Hidden states (rows, H), and each attention's weights (B, T, S) with 0 at padding.

    Its inputs are the words' share of the gates, h, c, the recurrent weights, and each `Attended`'s fields.
    """

    def __init__(self, packing: Packing) -> None:
        self.packing = packing

    def forward(self, *inputs: Array) -> Sequence[Array]:
        kernels = self.kernels
        from_input, h, c, weights, *rest = inputs
        packing = self.packing
        fields = len(Attended._fields)
        memories = [Attended._make(rest[at : at + fields]) for at in range(0, len(rest), fields)]
        recurrence = Recurrence(kernels, weights, memories)
        self.slots = recurrence.slots
        self.of_state = recurrence.of_state
        self.of_contexts = recurrence.of_contexts
        places = packing.places()
        self.order, self.ranks, self.places, self.rows = kernels.upload(
            h, packing.order, inverse(packing.order, len(h)), places, inverse(places, packing.mask.size)
        )
        self.work = work = recurrence.workspace(len(from_input))
        kernels.take_rows(h, self.order, out=work.before[0, : len(h)])
        kernels.take_rows(c, self.order, out=work.before[1, : len(c)])
        functions = recurrence.bind(work, recurrence.xp.ascontiguousarray(from_input), self.order)
        for step in packing.steps:
            for function in functions:
                function(step)
        self.attentions = [self._padded(rows) for rows in work.attentions]
        return work.after[0], *self.attentions

    def _padded(self, rows: Array) -> Array:
        return self.kernels.take_rows(rows, self.rows).reshape(*self.packing.mask.shape, -1)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        kernels = self.kernels
        work = self.work
        h_before, c_before = work.before
        xp = kernels.xp
        dtype = h_before.dtype
        total, units = h_before.shape
        d_states = (
            xp.zeros(h_before.shape, dtype) if upstream[0] is None else xp.ascontiguousarray(upstream[0])
        )
        d_h, d_c = xp.zeros((2, len(self.order), units), dtype)
        d_from_state = xp.empty(work.from_state.shape, dtype)
        d_contexts = xp.empty(work.contexts.shape, dtype)
        d_gates = xp.empty((total, 4 * units), dtype) if self.slots else d_from_state

        saved = work.from_state, c_before, work.after[1]
        functions = [kernels.lstm_cell_gradient(*saved, d_states, d_h, d_c, d_gates, d_from_state)]
        if self.slots:
            functions.append(kernels.PackedMatmul(self.of_contexts).bind(d_gates, d_contexts))
        sums = []  # over the steps, for each memory
        for slots, weights, given in zip(self.slots, work.attentions, upstream[1:], strict=True):
            d_keys = xp.zeros(slots.keys.shape, dtype)
            d_scores = xp.zeros((len(self.order), len(slots.score)), dtype)
            d_weights = (
                xp.zeros(weights.shape, dtype) if given is None else kernels.take_rows(given, self.places)
            )
            inputs = slots, self.order, work.from_state, weights, d_weights, d_contexts
            functions += kernels.attend_gradient(*inputs, d_scores, d_from_state, d_keys)
            sums.append((d_keys, d_scores))
        functions.append(kernels.PackedMatmul(self.of_state).bind(d_from_state, d_h, carried=True))
        for step in reversed(self.packing.steps):
            for function in functions:
                function(step)

        channels = d_contexts.shape[1]
        d_weights = xp.empty((4 * units, channels + units), dtype)
        kernels.product(d_gates.T, h_before, out=d_weights[:, channels:])
        gradients = [
            d_gates,
            kernels.take_rows(d_h, self.ranks),
            kernels.take_rows(d_c, self.ranks),
            d_weights,
        ]
        if self.slots:
            kernels.product(d_gates.T, work.contexts, out=d_weights[:, :channels])
        for slots, (d_keys, d_scores), weights in zip(self.slots, sums, self.attentions, strict=True):
            values, _, _, score, query_at, context_at = slots
            d_query = kernels.product(d_from_state[:, query_at : query_at + len(score)].T, h_before)
            d_values = None
            if len(gradients) in wanted:  # not for frozen image features
                d_context = self._padded(d_contexts[:, context_at : context_at + values.shape[2]])
                d_values = kernels.batched_product(weights.swapaxes(1, 2), d_context)
            gradients += [d_values, d_keys, kernels.column_sums(d_scores), d_query, None]
        return gradients


class ImageStep(Operation):
    """h and c after an LSTM's first step, from the gates' inputs. A zero state has nothing to forget."""

    def forward(self, *inputs: Array) -> Sequence[Array]:
        h, c, self.gradient = self.kernels.first_lstm_cell(inputs[0])
        return h, c

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        return (self.gradient(*upstream),)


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
