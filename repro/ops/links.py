"""The links of `models/`, with their loops over time as fused nodes. They add no parameter of their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from repro.framework import Array, Chain, F, L, Variable
from repro.models.attention import KeyedMemory, Memory
from repro.models.attentive_decoder import AttentiveDecoder
from repro.models.caption_encoder import CaptionEncoder
from repro.models.decoder import Decoder, State, Stepper, Unrolled
from repro.models.packing import Packing, Sentences
from repro.models.show_and_tell import ShowAndTell
from repro.ops.embedding import embed_and_project
from repro.ops.gru import gru
from repro.ops.linear import linear
from repro.ops.lstm import Attended, lstm
from repro.ops.packing import longest_first, unpack, unpack_both_ways
from repro.ops.softmax import word_loss
from repro.ops.stepper import FusedStepper
from repro.ops.threads import one_blas_thread

Linear: Any = L.Linear


class FusedLinear(Linear):
    def forward(self, x: Variable, n_batch_axes: int = 1) -> Variable:
        return linear(x, self.W, self.b)


class FusedDecoder(Decoder):
    @property
    def embeddings(self) -> Variable:
        raise NotImplementedError

    def attended(self, memories: Sequence[KeyedMemory]) -> list[Attended]:
        return []

    @one_blas_thread()
    def unroll(self, source: Any, captions: Sentences) -> Unrolled:
        packing, ((h, c), memories) = Packing.of(captions), self.start(source)
        state, bias = (longest_first(packing, h), longest_first(packing, c)), self.b_input + self.b_state
        from_input = embed_and_project(packing.pack(captions), self.embeddings, self.W_input, bias)
        states, attentions = lstm(packing, from_input, state, self.W_state, self.attended(memories))
        padded = [unpack(packing, rows) for rows in attentions]
        return Unrolled(packing, packing.pack(captions, skip=1), states, padded)

    def cross_entropy(self, states: Variable, targets: np.ndarray, loss_weights: np.ndarray) -> Variable:
        return word_loss(states, self.output, targets, loss_weights)

    @one_blas_thread()
    def stepper(self, source: Any) -> Stepper:
        state, memories = self.start(source)
        return FusedStepper(self, state, self.attended(memories), self.embeddings.array)


class FusedShowAndTell(FusedDecoder, ShowAndTell):
    @property
    def embeddings(self) -> Variable:
        return self.embed_word.W

    def start(self, source: Array) -> tuple[State, list[KeyedMemory]]:
        """From a zero state there is no recurrent product, and nothing to forget."""
        gates = linear(self.embed_image(source), self.W_input, self.b_input + self.b_state)
        input_gate, _, cell_input, output_gate = F.split_axis(gates, 4, axis=1)
        c = F.sigmoid(input_gate) * F.tanh(cell_input)
        return State(F.sigmoid(output_gate) * F.tanh(c), c), []


class FusedAttentiveDecoder(FusedDecoder, AttentiveDecoder):
    @property
    def embeddings(self) -> Variable:
        return self.embed.W

    def attended(self, memories: Sequence[KeyedMemory]) -> list[Attended]:
        return [
            Attended(memory.values, memory.keys, attend.score, attend.query, memory.padding)
            for attend, memory in zip(self.attend, memories, strict=True)
        ]


class FusedCaptionEncoder(CaptionEncoder):
    def forward(self, captions: Sentences) -> Memory:
        packing, both = Packing.of(captions), (self.gru_forward, self.gru_backward)
        tokens = np.stack([packing.pack(captions, 1, backwards) for backwards in (False, True)], axis=1)
        weights, bias, recurrent_bias = (
            F.concat([direction[name] for direction in both], axis=0)
            for name in ("W_input", "b_input", "b_state")
        )
        from_input = embed_and_project(tokens, self.embed.W, weights, bias)
        rows = gru(packing, from_input, recurrent_bias.reshape(2, -1), *(each.W_state for each in both))
        return Memory(unpack_both_ways(packing, rows), packing.mask)


FUSED = {
    Linear: FusedLinear,
    ShowAndTell: FusedShowAndTell,
    AttentiveDecoder: FusedAttentiveDecoder,
    CaptionEncoder: FusedCaptionEncoder,
}


def fuse(network: Chain) -> Chain:
    """Give each link that has a fused subclass that class, in place."""
    for link in network.links():
        link.__class__ = FUSED.get(type(link), type(link))
    return network
