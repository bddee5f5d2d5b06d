"""The decoding step, in which an image's hypotheses share its memories and each word is projected once."""

from collections.abc import Sequence

import numpy as np

from repro.framework import Array, chainer
from repro.models.decoder import Decoder, State, Stepper
from repro.ops.lstm import Attended, Recurrence
from repro.ops.products import PackedMatmul
from repro.ops.softmax import OutputLayer


class FusedStepper(Stepper):
    def __init__(
        self, decoder: Decoder, state: State, attended: Sequence[Attended], embeddings: Array
    ) -> None:
        super().__init__(decoder, State(state.h.array, state.c.array), ())
        memories = [Attended._make(map(chainer.as_array, memory)) for memory in attended]
        self.recurrence, self.output = (
            Recurrence(decoder.W_state.array, memories),
            OutputLayer(decoder.output),
        )
        self.order = np.arange(self.images, dtype=np.int32)  # the memories of the images that are left
        self.embeddings = embeddings
        self.project = PackedMatmul(decoder.W_input.array.T, decoder.b_input.array + decoder.b_state.array)
        # Each word's share of the gates, in the order in which the words first occur.
        self.table = self.xp.empty((len(embeddings), self.project.width), embeddings.dtype)
        self.places, self.filled = np.full(len(embeddings), -1), 0

    def _from_input(self, tokens: np.ndarray) -> Array:
        if len(new := np.unique(tokens[self.places[tokens] < 0])):
            self.places[new] = self.filled + np.arange(len(new))
            self.project(self.embeddings[self.xp.asarray(new)], self.table[self.filled :][: len(new)])
            self.filled += len(new)
        return self.table[self.xp.asarray(self.places[tokens.ravel()])]

    def step(self, tokens: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        out = self.recurrence.empty(tokens.size)
        self.recurrence.step(self.xp.asarray(self.order), self._from_input(tokens), *self.state, out)
        self.state = State(out.h, out.c)
        words, log_probabilities = self.output.top_words(out.h, count)
        return words.reshape(*tokens.shape, -1), log_probabilities.reshape(*tokens.shape, -1)

    def _keep_memories(self, images: np.ndarray, rows: Array) -> None:
        self.order = self.order[images]
