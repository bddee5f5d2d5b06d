"""Tsutsui and Crandall's captioner: an LSTM reads the image, then a token that names the language."""

from collections.abc import Mapping, Sequence

import numpy as np

from repro.decoding.stepper import Stepper
from repro.framework import Array, Chain, F, L, Variable, chainer
from repro.models.parameters import Random, normal
from repro.ops.embedding import embed_and_project
from repro.ops.lstm import lstm
from repro.ops.packing import Packing
from repro.ops.softmax import word_loss


class TokenCaptioner(Chain):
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

    def read_image(self, features: Array) -> tuple[Variable, Variable]:
        """Eq. 2: the state (h, c) after one step from zero, where there is nothing to forget."""
        gates = F.linear(self.embed_image(features), self.W_input, self.b_input + self.b_state)
        enter, _, news, show = F.split_axis(gates, 4, axis=1)
        c = F.sigmoid(enter) * F.tanh(news)
        return F.sigmoid(show) * F.tanh(c), c

    def read_words(self, tokens: np.ndarray) -> Variable:
        """Eq. 3, carried on to the LSTM's gates."""
        return embed_and_project(tokens, self.embed_word.W, self.W_input, self.b_input + self.b_state)

    def forward(self, features: Array, captions: Sequence[np.ndarray]) -> Variable:
        """Eq. 1, as the released code weights it: a mean over each caption's words, then over captions."""
        packing = Packing([len(caption) - 1 for caption in captions])
        state = self.read_image(packing.longest_first(features))
        states, _ = lstm(packing, self.read_words(packing.pack(captions)), state, self.W_state)  # Eq. 4
        shares = 1 / (packing.lengths[packing.sentence] * len(captions))
        return word_loss(states, self.decode_word, packing.pack(captions, skip=1), shares)

    def stepper(self, features: Array) -> Stepper:
        return Stepper(self.read_words, self.W_state, self.decode_word, self.read_image(features))


def from_authors_names(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The released code keeps each of the LSTM's eight matrices and biases apart."""
    named = {"/" + name.strip("/"): array for name, array in arrays.items()}
    for ours, theirs, first in (
        ("W_input", "w", 0),
        ("W_state", "w", 4),
        ("b_input", "b", 0),
        ("b_state", "b", 4),
    ):
        named[f"/{ours}"] = np.concatenate(
            [named.pop(f"/lstm/0/{theirs}{first + gate}") for gate in range(4)]
        )
    return named
