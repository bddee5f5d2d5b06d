"""Tsutsui and Crandall's network, which is Vinyals et al.'s: an LSTM reads the image, and then the words.

Nothing here knows of languages. Their method is in the data: a caption's start token names its language.
"""

from collections.abc import Sequence

from repro.framework import Array, Chain, L, Variable, chainer
from repro.models.attention import KeyedMemory
from repro.models.decoder import Decoder, State
from repro.models.packing import Sentences
from repro.models.parameters import Random, normal


class ShowAndTell(Decoder):
    def __init__(self, words: int, channels: int, units: int, random: Random) -> None:
        super().__init__()
        with self.init_scope():
            self.embed_word = L.EmbedID(words, units, normal(random, words, units))
            self.embed_image = L.Linear(
                channels, units, initialW=normal(random, units, channels, fan_in=channels)
            )
            self.W_input = chainer.Parameter(normal(random, 4 * units, units, fan_in=units))
            self.W_state = chainer.Parameter(normal(random, 4 * units, units, fan_in=units))
            # One bias would do, but the released code trains both, which changes the clipped step.
            self.b_input = chainer.Parameter(0, 4 * units)
            self.b_state = chainer.Parameter(0, 4 * units)
            self.decode_word = L.Linear(units, words, initialW=normal(random, words, units, fan_in=units))

    @property
    def output(self) -> Chain:
        return self.decode_word  # the released code's name, under which it is stored

    def start(self, source: Array) -> tuple[State, list[KeyedMemory]]:
        """`source` is the ResNet's pooled features, (B, channels)."""
        x = self.embed_image(source)  # Eq. 2
        zeros = self.xp.zeros(x.shape, x.dtype)
        return self.lstm(x, State(zeros, zeros)), []

    def step(
        self, tokens: Array, state: State, memories: Sequence[KeyedMemory]
    ) -> tuple[State, list[Variable]]:
        x = self.embed_word(tokens)  # Eq. 3
        return self.lstm(x, state), []  # Eq. 4: the next word's probability is softmax(output(h))

    def forward(self, features: Array, captions: Sentences) -> Variable:
        """Weighted as in the released code: a mean over each caption's words, then over captions (T8)."""
        packing, targets, states, _ = self.unroll(features, captions)
        word_weights = 1 / (packing.lengths[packing.sentence] * len(captions))
        return self.cross_entropy(states, targets, word_weights)  # Eq. 1
