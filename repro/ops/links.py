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
from repro.models.parameters import Random
from repro.models.show_and_tell import ShowAndTell
from repro.ops.dropout import dropout_mask
from repro.ops.embedding import embed_and_project
from repro.ops.gru import bidirectional_gru
from repro.ops.linear import linear
from repro.ops.lstm import Attended, lstm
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
        packing = Packing.of(captions)
        state, memories = self.start(source)
        bias = self.b_input + self.b_state
        from_input = embed_and_project(packing.pack(captions), self.embeddings, [self.W_input], [bias])
        states, attentions = lstm(packing, from_input, state, self.W_state, self.attended(memories))
        return Unrolled(packing, packing.pack(captions, skip=1), states, attentions)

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

    def dropout_mask(self, shape: tuple[int, ...], ratio: float, random: Random) -> Array:
        if self.xp is np:
            return super().dropout_mask(shape, ratio, random)
        return dropout_mask(shape, ratio, random)


class FusedCaptionEncoder(CaptionEncoder):
    def forward(self, captions: Sentences) -> Memory:
        packing = Packing.of(captions)
        both = self.rightwards, self.leftwards
        tokens = np.stack([packing.pack(captions, 1, backwards) for backwards in (False, True)], axis=1)
        from_input = embed_and_project(
            tokens, self.embed.W, [gru.W_input for gru in both], [gru.b_input for gru in both]
        )
        states = bidirectional_gru(
            packing, from_input, [gru.W_state for gru in both], [gru.b_state for gru in both]
        )
        return Memory(states, packing.mask)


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
