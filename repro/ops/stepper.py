"""The decoding step, in which an image's hypotheses share its memories and each word is projected once."""

from collections.abc import Sequence

import numpy as np

from repro.framework import Array, chainer
from repro.models.decoder import Decoder, State, Stepper
from repro.models.packing import Step
from repro.ops.indexing import take_rows, upload
from repro.ops.lstm import Attended, Recurrence
from repro.ops.products import PackedMatmul
from repro.ops.softmax import OutputLayer


class FusedStepper(Stepper):
    def __init__(
        self, decoder: Decoder, state: State, attended: Sequence[Attended], embeddings: Array
    ) -> None:
        super().__init__(decoder, state, ())
        self.states = self.xp.concatenate([state.h.array, state.c.array])  # each row's h, and then its c
        memories = [Attended._make(map(chainer.as_array, memory)) for memory in attended]
        self.recurrence = Recurrence(decoder.W_state.array, memories)
        self.output = OutputLayer(decoder.output)
        self.order = np.arange(self.images)  # the memories of the images that are left
        self.parents = np.arange(2 * self.images)  # the rows of `states` that the hypotheses go on from
        self.embeddings = embeddings
        self.project = PackedMatmul(decoder.W_input.array.T, decoder.b_input.array + decoder.b_state.array)
        # Each word's share of the gates, in the order in which the words first occur.
        self.table = self.xp.empty((len(embeddings), self.project.width), embeddings.dtype)
        self.places = np.full(len(embeddings), -1)
        self.filled = 0

    def step(self, tokens: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        new = np.unique(tokens[self.places[tokens] < 0])
        self.places[new] = self.filled + np.arange(len(new))
        new, places, order, parents = upload(self.table, new, self.places[tokens], self.order, self.parents)
        if len(new):
            self.project(take_rows(self.embeddings, new), self.table[self.filled : self.filled + len(new)])
            self.filled += len(new)

        work = self.recurrence.workspace(tokens.size)
        take_rows(self.states, parents, out=work.before)
        for function in self.recurrence.bind(work, take_rows(self.table, places), order, tokens.shape[1]):
            function(Step(0, tokens.size))
        self.states = work.after
        self.parents = np.arange(2 * tokens.size)

        words, log_probabilities = self.output.top_words(work.after[0], count)
        return words.reshape(*tokens.shape, -1), log_probabilities.reshape(*tokens.shape, -1)

    def keep(self, images: np.ndarray, parents: np.ndarray) -> None:
        """Only note the rows, which the next step looks up."""
        self.parents = self.parents.reshape(2, self.images, -1)[:, images[:, None], parents].ravel()
        self.order = self.order[images]
        self.images = len(images)
