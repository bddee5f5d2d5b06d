"""The links of `models/`, with their loops over time as fused nodes. They add no parameter of their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from repro.framework import Array, Chain, F, Variable
from repro.models.attention import KeyedMemory, Memory
from repro.models.attentive_decoder import AttentiveDecoder
from repro.models.caption_encoder import CaptionEncoder
from repro.models.decoder import Decoder, State, Stepper, Unrolled
from repro.models.packing import Packing, Sentences
from repro.models.show_and_tell import ShowAndTell
from repro.ops.embedding import embed_and_project
from repro.ops.gru import gru
from repro.ops.lstm import Attended, lstm
from repro.ops.packing import longest_first, unpack
from repro.ops.softmax import word_loss
from repro.ops.stepper import FusedStepper


class FusedDecoder(Decoder):
    def project_words(self, tokens: np.ndarray) -> Variable:
        """The tokens' share of the LSTM's gates, with both biases."""
        raise NotImplementedError

    def sort(self, packing: Packing, source: Any) -> Any:
        """What `start` takes, with the longest caption's first."""
        raise NotImplementedError

    def attended(self, memories: Sequence[KeyedMemory]) -> list[Attended]:
        return []

    def unroll(self, source: Any, captions: Sentences) -> Unrolled:
        packing = Packing.of(captions)
        state, memories = self.start(self.sort(packing, source))
        from_input = self.project_words(packing.pack(captions))
        states, attentions = lstm(packing, from_input, state, self.W_state, self.attended(memories))
        padded = [unpack(packing, rows) for rows in attentions]
        return Unrolled(packing, packing.pack(captions, skip=1), states, padded)

    def cross_entropy(self, states: Variable, targets: np.ndarray, shares: np.ndarray) -> Variable:
        return word_loss(states, self.output, targets, shares)

    def stepper(self, source: Any) -> Stepper:
        state, memories = self.start(source)
        return FusedStepper(self, state, self.attended(memories), self.project_words)


class FusedShowAndTell(FusedDecoder, ShowAndTell):
    def project_words(self, tokens: np.ndarray) -> Variable:
        return embed_and_project(tokens, self.embed_word.W, self.W_input, self.b_input + self.b_state)

    def sort(self, packing: Packing, source: Array) -> Variable:
        return longest_first(packing, source)

    def start(self, source: Array) -> tuple[State, list[KeyedMemory]]:
        """From a zero state there is no recurrent product, and nothing to forget."""
        gates = F.linear(self.embed_image(source), self.W_input, self.b_input + self.b_state)
        input_gate, _, cell_input, output_gate = F.split_axis(gates, 4, axis=1)
        c = F.sigmoid(input_gate) * F.tanh(cell_input)
        return State(F.sigmoid(output_gate) * F.tanh(c), c), []


class FusedAttentiveDecoder(FusedDecoder, AttentiveDecoder):
    def project_words(self, tokens: np.ndarray) -> Variable:
        return embed_and_project(tokens, self.embed.W, self.W_input, self.b_input + self.b_state)

    def sort(self, packing: Packing, source: Sequence[Memory]) -> list[Memory]:
        return [Memory(longest_first(packing, values), real[packing.order]) for values, real in source]

    def attended(self, memories: Sequence[KeyedMemory]) -> list[Attended]:
        return [
            Attended(memory.values, memory.keys, attend.score, attend.query, memory.padding)
            for attend, memory in zip(self.attend, memories, strict=True)
        ]


class FusedCaptionEncoder(CaptionEncoder):
    def forward(self, captions: Sentences) -> Memory:
        packing, states = Packing.of(captions), []
        for weights, backwards in (self.rightwards, False), (self.leftwards, True):
            tokens = packing.pack(captions, skip=1, backwards=backwards)
            from_input = embed_and_project(tokens, self.embed.W, weights.W_input, weights.b_input)
            rows = gru(packing, from_input, weights.W_state, weights.b_state)
            states.append(unpack(packing, rows, backwards))
        return Memory(F.concat(states, axis=2), packing.real)


FUSED = {
    ShowAndTell: FusedShowAndTell,
    AttentiveDecoder: FusedAttentiveDecoder,
    CaptionEncoder: FusedCaptionEncoder,
}


def fuse(network: Chain) -> Chain:
    """Give each link that has a fused subclass that class, in place."""
    for link in network.links():
        link.__class__ = FUSED.get(type(link), type(link))
    return network
