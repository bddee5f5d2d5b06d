"""Wu et al.'s attention: Eq. 1 to 3 over an image's regions, and Eq. 5 to 7 over a caption's words."""

from typing import NamedTuple

import numpy as np

from repro.framework import Array, Chain, F, Variable, chainer
from repro.models.parameters import Random, uniform_linear, uniform_parameter


class Memory(NamedTuple):
    """What a decoder attends to: an image's regions, or a caption's words."""

    values: Variable  # (B, S, D)
    mask: np.ndarray  # (B, S), false at padding

    @classmethod
    def whole(cls, values: Variable) -> "Memory":
        return cls(values, np.ones(values.shape[:2], bool))

    def shares(self) -> np.ndarray:
        """Each slot's weight in the memory's mean."""
        return self.mask / self.mask.sum(1, keepdims=True)

    def padding(self) -> np.ndarray:
        """What is added to each slot's energy."""
        return np.where(self.mask, 0, -np.inf)


class KeyedMemory(NamedTuple):
    """A memory with the part of its energies that is the same at every step."""

    values: Variable  # (B, S, D)
    keys: Variable  # (B, S, A)
    padding: Array  # (B, S): minus infinity at padding, and 0 elsewhere

    def take(self, rows: Array) -> "KeyedMemory":
        return KeyedMemory(*(chainer.as_array(part)[rows] for part in self))


class Attention(Chain):
    def __init__(self, channels: int, units: int, size: int, random: Random) -> None:
        super().__init__()
        with self.init_scope():
            self.key = uniform_linear(random, channels, size)
            self.query = uniform_parameter(random, size, units, fan_in=units)
            self.score = uniform_parameter(random, size, fan_in=size)

    def with_keys(self, memory: Memory) -> KeyedMemory:
        padding = memory.padding().astype(self.score.dtype)
        return KeyedMemory(memory.values, self.key(memory.values, n_batch_axes=2), self.xp.asarray(padding))

    def forward(self, memory: KeyedMemory, h: Variable) -> tuple[Variable, Variable]:
        """The context (B, D) and the weights (B, S), given the decoder's last state."""
        hidden = F.tanh(memory.keys + F.expand_dims(F.linear(h, self.query), 1))  # (B, S, A)
        energies = F.linear(hidden, self.score.reshape(1, -1), n_batch_axes=2)  # Eq. 1 and 5
        weights = F.softmax(F.squeeze(energies, 2) + memory.padding)  # Eq. 2 and 6
        context = F.matmul(F.expand_dims(weights, 1), memory.values)  # Eq. 3 and 7
        return F.squeeze(context, 1), weights
