"""Wu et al.'s decoder: an LSTM with one attention for each memory. Every row of their table uses it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from repro.decoding.stepper import Stepper
from repro.framework import Chain, F, L, Variable, chainer
from repro.models.parameters import Random, normal, uniform_linear, uniform_parameter
from repro.ops.embedding import embed_and_project
from repro.ops.lstm import Attended, lstm
from repro.ops.packing import Packing
from repro.ops.softmax import word_loss


class Memory(NamedTuple):
    """What a decoder attends to: an image's regions, or a caption's words."""

    values: Variable  # (B, slots, channels)
    real: np.ndarray  # (B, slots), false at padding

    @classmethod
    def whole(cls, values: Variable) -> "Memory":
        return cls(values, np.ones(values.shape[:2], bool))


class Reading(NamedTuple):
    """A decoder's pass over known captions. The row of step t predicts token t + 1."""

    packing: Packing
    targets: np.ndarray
    states: Variable
    packed_attentions: list[Variable]

    def attentions(self) -> list[Variable]:
        """(B, steps, slots) for each memory, 0 at padding."""
        return [self.packing.unpack(rows) for rows in self.packed_attentions]


class Attention(Chain):
    """Eq. 1 to 3, and 5 to 7: softmax(score . tanh(key(m) + query h)) weights the slots m."""

    def __init__(self, channels: int, units: int, size: int, random: Random) -> None:
        super().__init__()
        with self.init_scope():
            self.key = uniform_linear(random, channels, size)
            self.query = uniform_parameter(random, size, units, fan_in=units)
            self.score = uniform_parameter(random, size, fan_in=size)

    def forward(self, memory: Memory) -> Attended:
        padding = self.xp.asarray(np.where(memory.real, np.float32(0), np.float32(-np.inf)))
        return Attended(
            memory.values, self.key(memory.values, n_batch_axes=2), self.score, self.query, padding
        )


class AttentiveDecoder(Chain):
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
            self.W_state = uniform_parameter(
                random, 4 * units, sum(channels) + units, fan_in=units
            )  # contexts, h
            self.b_input = uniform_parameter(random, 4 * units, fan_in=units)
            self.b_state = uniform_parameter(random, 4 * units, fan_in=units)
            self.output = uniform_linear(random, units, words)

    def _start(self, memories: Sequence[Memory]) -> tuple[tuple[Variable, Variable], list[Attended]]:
        values, real = memories[0]
        shares = self.xp.asarray((real / real.sum(1, keepdims=True)).astype(values.dtype))
        mean = F.matmul(shares[:, None], values).reshape(len(real), -1)
        state = F.tanh(self.first_h(mean)), F.tanh(self.first_c(mean))
        return state, [attend(memory) for attend, memory in zip(self.attend, memories, strict=True)]

    def read_words(self, tokens: np.ndarray) -> Variable:
        return embed_and_project(tokens, self.embed.W, self.W_input, self.b_input + self.b_state)

    def forward(self, memories: Sequence[Memory], captions: Sequence[np.ndarray]) -> Reading:
        """The LSTM of Eq. 4 and Eq. 8."""
        packing = Packing([len(caption) - 1 for caption in captions])
        ordered = [Memory(packing.longest_first(values), real[packing.order]) for values, real in memories]
        state, attended = self._start(ordered)
        states, attentions = lstm(
            packing, self.read_words(packing.pack(captions)), state, self.W_state, attended
        )
        return Reading(packing, packing.pack(captions, skip=1), states, attentions)

    def word_loss(self, reading: Reading, dropout: float, random: Random) -> Variable:
        """Eq. 11, as a mean over sentences."""
        states = reading.states
        if dropout:  # drawn on the host, so that every device gets the same mask
            kept = random.random(states.shape, np.float32) >= dropout
            states = states * self.xp.asarray(kept / np.float32(1 - dropout))
        shares = np.full(len(reading.targets), 1 / len(reading.packing.lengths))
        return word_loss(states, self.output, reading.targets, shares)

    def stepper(self, memories: Sequence[Memory]) -> Stepper:
        return Stepper(self.read_words, self.W_state, self.output, *self._start(memories))
