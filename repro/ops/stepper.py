"""The decoding step, in which an image's hypotheses share its memories and each word is projected once."""

from collections.abc import Callable, Sequence

import numpy as np

from repro.framework import Array, Variable, chainer
from repro.models.decoder import Decoder, State, Stepper
from repro.ops.attention import Slots
from repro.ops.lstm import Attended, lstm_step
from repro.ops.softmax import top_words


class FusedStepper(Stepper):
    def __init__(
        self,
        decoder: Decoder,
        state: State,
        attended: Sequence[Attended],
        project_words: Callable[[np.ndarray], Variable],
    ) -> None:
        super().__init__(decoder, State(state.h.array, state.c.array), ())
        self.project_words, self.weights = project_words, decoder.W_state.array
        self.shared = [
            (Slots(chainer.as_array(m.values), m.keys.array, m.padding, m.score.array), m.query.array)
            for m in attended
        ]
        # Each word's share of the gates, filled in when the word first occurs.
        self.table = self.xp.empty((len(decoder.output.b), len(self.weights)), self.weights.dtype)
        self.in_table = np.zeros(len(self.table), bool)

    def step(self, tokens: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        xp, dtype = self.xp, self.weights.dtype
        new = np.unique(tokens[~self.in_table[tokens]])
        if len(new):
            self.table[xp.asarray(new)], self.in_table[new] = self.project_words(new).array, True
        joined = xp.empty((*tokens.shape, self.weights.shape[1]), dtype)
        attentions = [xp.empty((*tokens.shape, slots.keys.shape[1]), dtype) for slots, _ in self.shared]
        before, self.state = self.state, State(*xp.empty((2, *self.state.h.shape), dtype))
        from_input = self.table[xp.asarray(tokens.ravel())]
        lstm_step(self.shared, self.weights, from_input, before, self.state, joined, attentions)
        words, log_probabilities = top_words(self.state.h, self.decoder.output, count)
        return words.reshape(*tokens.shape, -1), log_probabilities.reshape(*tokens.shape, -1)

    def _keep_memories(self, images: np.ndarray, rows: Array) -> None:
        if len(images) < self.images:
            self.shared = [(slots.take(self.xp.asarray(images)), query) for slots, query in self.shared]
