"""The links of `models/`, with each of their passes as one fused node. They add no parameter of their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from repro.framework import Array, Chain, L, Variable, chainer
from repro.models.attention import Attention, Memory
from repro.models.attentive_decoder import AttentiveDecoder
from repro.models.caption_encoder import CaptionEncoder, GRUWeights
from repro.models.cycle_attn import CycleAttn
from repro.models.decoder import Decoder, State, Stepper, Unrolled
from repro.models.packing import Packing, Sentences
from repro.models.parameters import Random
from repro.models.show_and_tell import ShowAndTell
from repro.ops.kernels import kernels_for
from repro.ops.layers import Add, CycleLoss, EmbedAndProject, Linear, Masked, Tanh, WeightedMean, WordLoss
from repro.ops.node import FusedNode
from repro.ops.recurrent import Attended, AttentiveLSTM, BidirectionalGRU, ImageStep


def _linear(node: FusedNode, link: Chain, x: Variable) -> Array:
    return node(Linear(), x, link.W, link.b)[0]


class FusedDecoder(Decoder):
    @property
    def embeddings(self) -> Variable:
        raise NotImplementedError

    def fused_start(self, node: FusedNode, source: Any, bias: Array) -> tuple[State, list[Attended]]:
        """As `start`. `bias` is the sum of the LSTM's two."""
        raise NotImplementedError

    def unroll(self, source: Any, captions: Sentences) -> Unrolled:
        node = FusedNode(kernels_for(self.xp))
        packing = Packing.of(captions)
        (bias,) = node(Add(), self.b_input, self.b_state)
        tokens, targets = packing.pack(captions, skip=np.array([[0], [1]]))
        with node.kernels.one_blas_thread():
            state, memories = self.fused_start(node, source, bias)
            (from_input,) = node(EmbedAndProject(tokens), self.embeddings, self.W_input, bias)
            fields = [field for memory in memories for field in memory]
            outputs = node(AttentiveLSTM(packing), from_input, *state, self.W_state, *fields)
        states, *attentions = node.variables(*outputs)
        return Unrolled(packing, targets, states, attentions)

    def cross_entropy(
        self, states: Variable, targets: np.ndarray, word_weights: np.ndarray, mask: Array = None
    ) -> Variable:
        node = FusedNode(kernels_for(self.xp))
        if mask is not None:
            (states,) = node(Masked(), states, mask)
        return node.variables(*node(WordLoss(targets, word_weights), states, self.output.W, self.output.b))[0]

    def stepper(self, source: Any) -> Stepper:
        bias = self.b_input.array + self.b_state.array
        node = FusedNode(kernels_for(self.xp))
        with node.kernels.one_blas_thread():
            state, memories = self.fused_start(node, source, bias)
        return node.kernels.Stepper(self, state, memories, self.embeddings.array, bias)


class FusedShowAndTell(FusedDecoder, ShowAndTell):
    @property
    def embeddings(self) -> Variable:
        return self.embed_word.W

    def fused_start(self, node: FusedNode, source: Array, bias: Array) -> tuple[State, list[Attended]]:
        (from_input,) = node(Linear(), _linear(node, self.embed_image, source), self.W_input, bias)
        return State(*node(ImageStep(), from_input)), []


class FusedAttentiveDecoder(FusedDecoder, AttentiveDecoder):
    @property
    def embeddings(self) -> Variable:
        return self.embed.W

    def fused_start(
        self, node: FusedNode, source: Sequence[Memory], bias: Array
    ) -> tuple[State, list[Attended]]:
        (mean,) = node(WeightedMean(), source[0].values, node.kernels.send(bias, source[0].shares()))
        (h,), (c,) = (node(Tanh(), _linear(node, link, mean)) for link in (self.first_h, self.first_c))
        memories = []
        for attend, memory in zip(self.attend, source, strict=True):
            keys = _linear(node, attend.key, memory.values)
            padding = node.kernels.send(bias, memory.padding())
            memories.append(Attended(memory.values, keys, attend.score, attend.query, padding))
        return State(h, c), memories

    def dropout_mask(self, shape: tuple[int, ...], ratio: float, random: Random) -> Array:
        return kernels_for(self.xp).dropout_mask(shape, ratio, random)


class FusedCaptionEncoder(CaptionEncoder):
    def forward(self, captions: Sentences) -> Memory:
        node = FusedNode(kernels_for(self.xp))
        packing = Packing.of(captions)
        one, other = self.gru_forward, self.gru_backward
        tokens = np.stack([packing.pack(captions, 1, backwards) for backwards in (False, True)], axis=1)
        (from_input,) = node(
            EmbedAndProject(tokens), self.embed.W, one.W_input, other.W_input, one.b_input, other.b_input
        )
        (states,) = node(
            BidirectionalGRU(packing), from_input, one.W_state, other.W_state, one.b_state, other.b_state
        )
        return Memory(node.variables(states)[0], packing.mask)


class FusedCycleAttn(CycleAttn):
    def cycle_loss(self, direct: Variable, over_words: Variable, word_regions: Variable) -> Variable:
        node = FusedNode(kernels_for(self.xp))
        return node.variables(*node(CycleLoss(self.squared), direct, over_words, word_regions))[0]


FUSED = {
    ShowAndTell: FusedShowAndTell,
    AttentiveDecoder: FusedAttentiveDecoder,
    CaptionEncoder: FusedCaptionEncoder,
    CycleAttn: FusedCycleAttn,
}
# A fused link reads the parameters of these, and never calls them.
PARTS = {L.Linear, L.EmbedID, chainer.ChainList, Attention, GRUWeights}


def _is_as_shipped(link: Chain) -> bool:
    """Whether the link computes what the fused code takes it to: no class, method or hook of the user's."""
    kind = type(link)
    return (
        kind in {*PARTS, *FUSED, *FUSED.values()}
        and not any(callable(getattr(kind, name, None)) for name in vars(link))
        and not link.local_link_hooks
        and all(parameter.is_initialized for parameter in link.params())
        and not (kind is L.Linear and link.b is None)
        and not (kind is L.EmbedID and link.ignore_label is not None)
    )


def fuse(network: Chain) -> Chain:
    """Give each link that has a fused subclass that class, in place, unless the user has changed a part."""
    for link in network.links():
        if type(link) in FUSED and all(map(_is_as_shipped, link.links())):
            link.__class__ = FUSED[type(link)]
    return network
