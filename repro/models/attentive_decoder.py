"""Wu et al.'s decoder: an LSTM with one attention for each memory. Every row of their table uses it."""

from collections.abc import Sequence

import numpy as np

from repro.framework import Array, F, L, Variable, chainer
from repro.models.attention import Attention, KeyedMemory, Memory
from repro.models.decoder import Decoder, State, Unrolled
from repro.models.parameters import Random, normal, uniform_linear, uniform_parameter


def dropout_mask(shape: tuple[int, ...], ratio: float, random: Random) -> np.ndarray:
    """A scaled mask, drawn from the job's stream so that every device gets the same one."""
    return (random.random(shape, np.float32) >= ratio) / np.float32(1 - ratio)


class AttentiveDecoder(Decoder):
    def __init__(
        self, words: int, channels: Sequence[int], units: int, attention: int, random: Random
    ) -> None:
        super().__init__()
        with self.init_scope():
            self.embed = L.EmbedID(words, units, normal(random, words, units))
            self.attend = chainer.ChainList(*(Attention(size, units, attention, random) for size in channels))
            self.first_h = uniform_linear(random, channels[0], units)
            self.first_c = uniform_linear(random, channels[0], units)
            self.W_input = uniform_parameter(random, 4 * units, units, fan_in=units)
            self.W_state = uniform_parameter(random, 4 * units, sum(channels) + units, fan_in=units)
            self.b_input = uniform_parameter(random, 4 * units, fan_in=units)
            self.b_state = uniform_parameter(random, 4 * units, fan_in=units)
            self.output = uniform_linear(random, units, words)

    def start(self, source: Sequence[Memory]) -> tuple[State, list[KeyedMemory]]:
        """The paper is silent on the first state. Ours comes from the mean of the first memory (C6)."""
        values = source[0].values
        shares = self.xp.asarray(source[0].shares().astype(values.dtype))
        mean = F.matmul(shares[:, None], values).reshape(len(values), -1)
        state = State(F.tanh(self.first_h(mean)), F.tanh(self.first_c(mean)))
        return state, [attend.with_keys(memory) for attend, memory in zip(self.attend, source, strict=True)]

    def step(
        self, tokens: Array, state: State, memories: Sequence[KeyedMemory]
    ) -> tuple[State, list[Variable]]:
        attended = [attend(memory, state.h) for attend, memory in zip(self.attend, memories, strict=True)]
        contexts, weights = zip(*attended, strict=True)
        # Eq. 4 with one context, and Eq. 8 with two. The next word's probability is softmax(output(h)).
        return self.lstm(self.embed(tokens), state, contexts), list(weights)

    def dropout_mask(self, shape: tuple[int, ...], ratio: float, random: Random) -> Array:
        return self.xp.asarray(dropout_mask(shape, ratio, random))

    def word_loss(self, unrolled: Unrolled, dropout_ratio: float, random: Random) -> Variable:
        """The negative log likelihood, as a sum over each caption's words and a mean over captions."""
        packing, targets, states, _ = unrolled
        drops = dropout_ratio and chainer.config.train
        mask = self.dropout_mask(states.shape, dropout_ratio, random) if drops else None
        word_weights = np.full(len(states), 1 / len(packing.lengths))
        return self.cross_entropy(states, targets, word_weights, mask)  # Eq. 11
