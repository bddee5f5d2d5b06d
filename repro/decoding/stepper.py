"""A decoder's state while it writes: K hypotheses for each of n images, which share their memories."""

from collections.abc import Callable, Sequence

import numpy as np

from repro.framework import Chain, Variable, array_module, chainer
from repro.ops.attention import Slots
from repro.ops.lstm import Attended, lstm_step
from repro.ops.softmax import top_words


class Stepper:
    def __init__(
        self,
        read_words: Callable[[np.ndarray], Variable],
        weights: Variable,
        output: Chain,
        state: tuple[Variable, Variable],
        attended: Sequence[Attended] = (),
    ) -> None:
        self.read_words, self.weights, self.output = read_words, weights.array, output
        self.h, self.c = state[0].array, state[1].array  # (n * K, H), with K = 1 at first
        self.xp, self.images = array_module(self.h), len(self.h)
        self.memories = [
            (Slots(chainer.as_array(m.values), m.keys.array, m.padding, m.score.array), m.query.array)
            for m in attended
        ]
        # Each word's share of the gates, filled in when the word first occurs.
        self.table = self.xp.empty((len(output.b), len(self.weights)), self.h.dtype)
        self.in_table = np.zeros(len(self.table), bool)

    def step(self, tokens: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Read tokens (n, K). Return the likeliest next words and their log probabilities (n, K, count)."""
        xp, dtype = self.xp, self.h.dtype
        new = np.unique(tokens[~self.in_table[tokens]])
        if len(new):
            self.table[xp.asarray(new)], self.in_table[new] = self.read_words(new).array, True
        joined = xp.empty((*tokens.shape, self.weights.shape[1]), dtype)
        attentions = [xp.empty((*tokens.shape, slots.keys.shape[1]), dtype) for slots, _ in self.memories]
        before, (self.h, self.c) = (self.h, self.c), xp.empty((2, *self.h.shape), dtype)
        from_input = self.table[xp.asarray(tokens.ravel())]
        lstm_step(self.memories, self.weights, from_input, before, (self.h, self.c), joined, attentions)
        words, log_probabilities = top_words(self.h, self.output, count)
        return words.reshape(*tokens.shape, -1), log_probabilities.reshape(*tokens.shape, -1)

    def keep(self, images: np.ndarray, parents: np.ndarray) -> None:
        """Go on with these images, and for each with the hypotheses in its row of `parents`."""
        rows = self.xp.asarray((images[:, None] * (len(self.h) // self.images) + parents).ravel())
        self.h, self.c = self.h[rows], self.c[rows]
        if len(images) < self.images:
            self.memories = [(slots.take(self.xp.asarray(images)), query) for slots, query in self.memories]
        self.images = len(images)
