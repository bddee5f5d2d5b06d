"""Wu et al.'s whole network: a decoder for the target language, and the English parts that help it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from repro.framework import Array, Chain, F, L, Variable, chainer
from repro.models.attentive_decoder import AttentiveDecoder, Memory
from repro.models.parameters import Random, normal, uniform_parameter
from repro.ops.embedding import embed_and_project
from repro.ops.gru import gru
from repro.ops.packing import Packing

Sentences = Sequence[np.ndarray]  # ids, each from <sos> to <eos>


def cycle_loss(direct: Variable, over_words: Variable, word_regions: Variable, squared: bool) -> Variable:
    """Eq. 12: the distance between direct attention and attention by way of English. Padding is 0."""
    indirect = F.matmul(over_words, word_regions)  # (B, M, N) @ (B, N, L)
    squares = F.sum(F.square(direct - indirect), axis=(1, 2))
    return F.mean(squares if squared else F.sqrt(squares + 1e-16))  # keeps the gradient finite at 0


class GRU(Chain):
    def __init__(self, inputs: int, units: int, random: Random) -> None:
        super().__init__()
        with self.init_scope():
            self.W_input = uniform_parameter(random, 3 * units, inputs, fan_in=units)
            self.W_state = uniform_parameter(random, 3 * units, units, fan_in=units)
            self.b_input = uniform_parameter(random, 3 * units, fan_in=units)
            self.b_state = uniform_parameter(random, 3 * units, fan_in=units)

    def forward(self, table: Variable, packing: Packing, captions: Sentences, backwards: bool) -> Variable:
        tokens = packing.pack(captions, skip=1, backwards=backwards)
        from_input = embed_and_project(tokens, table, self.W_input, self.b_input)
        return packing.unpack(gru(packing, from_input, self.W_state, self.b_state), backwards)


class CaptionEncoder(Chain):
    """Section 2.3. Slot j is the state at token j + 1, which the English decoder's step j predicts."""

    def __init__(self, words: int, embedding: int, units: int, random: Random) -> None:
        super().__init__()
        with self.init_scope():
            self.embed = L.EmbedID(words, embedding, normal(random, words, embedding))
            self.rightwards = GRU(embedding, units, random)
            self.leftwards = GRU(embedding, units, random)

    def forward(self, captions: Sentences) -> Memory:
        packing = Packing([len(caption) - 1 for caption in captions])
        inputs = self.embed.W, packing, captions
        states = self.rightwards(*inputs, backwards=False), self.leftwards(*inputs, backwards=True)
        return Memory(F.concat(states, axis=2), np.arange(len(packing.steps)) < packing.lengths[:, None])


class Sizes(NamedTuple):
    channels: int
    units: int
    attention: int
    encoder: int
    words: int
    english_words: int = 0  # of the English decoder; 0 leaves English out altogether
    encoder_words: int = 0
    sees_image: bool = True


@dataclass(frozen=True)
class Objective:
    dropout: float
    cycle: bool = False
    squared: bool = False
    english: str = "fixed"  # or "literal": it learns from Eq. 12; or "joint": from its own words too


class CycleCaptioner(Chain):
    def __init__(self, sizes: Sizes, random: Random) -> None:
        super().__init__()
        self.sizes = sizes
        memories = [sizes.channels] * sizes.sees_image + [2 * sizes.encoder] * bool(sizes.english_words)
        with self.init_scope():
            self.decoder = AttentiveDecoder(sizes.words, memories, sizes.units, sizes.attention, random)
            if sizes.english_words:
                self.encoder = CaptionEncoder(sizes.encoder_words, sizes.units, sizes.encoder, random)
                self.english = AttentiveDecoder(
                    sizes.english_words, [sizes.channels], sizes.units, sizes.attention, random
                )

    def memories(self, grid: Array, source: Sentences) -> list[Memory]:
        image = [Memory.whole(grid)] if self.sizes.sees_image else []
        return [*image, self.encoder(source)] if self.sizes.english_words else image

    def forward(
        self,
        grid: Array,
        captions: Sentences,
        source: Sentences,
        english: Sentences,
        objective: Objective,
        random: Random,
    ) -> dict[str, Variable]:
        """Each loss. `source` and `english` are one text, in the encoder's and the English decoder's ids."""
        reading = self.decoder(self.memories(grid, source), captions)
        losses = {"words": self.decoder.word_loss(reading, objective.dropout, random)}
        if objective.cycle:
            with chainer.using_config("enable_backprop", objective.english != "fixed"):
                english_reading = self.english([Memory.whole(grid)], english)
            (direct, over_words), (word_regions,) = reading.attentions(), english_reading.attentions()
            losses["cycle"] = cycle_loss(direct, over_words, word_regions, objective.squared)
            if objective.english == "joint":
                losses["english"] = self.english.word_loss(english_reading, objective.dropout, random)
        return losses
