"""The decoding step, in which an image's hypotheses share its memories and each word is projected once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from repro.framework import Array, chainer, to_host
from repro.models.decoder import Decoder, State, Stepper
from repro.models.packing import Step
from repro.ops.kernels import kernels_for
from repro.ops.recurrent import Attended, Recurrence


class BoundStep(NamedTuple):
    """A step with its arrays on the device. It can run again, on other `words` and `parents`."""

    run: Callable[[], None]
    words: Array  # each hypothesis's row of the table of words
    parents: Array  # its rows of the last step's states
    found: Array  # the likeliest next words, as `OutputLayer.bind` gives them


class FusedStepper(Stepper):
    def __init__(
        self, decoder: Decoder, state: State, attended: Sequence[Attended], embeddings: Array, bias: Array
    ) -> None:
        super().__init__(decoder, state, ())
        self.kernels = kernels = kernels_for(self.xp)
        self.states = kernels.join(*state)  # each row's h, and then its c
        memories = [Attended._make(map(chainer.as_array, memory)) for memory in attended]
        self.recurrence = Recurrence(kernels, decoder.W_state.array, memories)
        self.output = kernels.OutputLayer(decoder.output.W.array, decoder.output.b.array)
        self.order = np.arange(self.images)  # the memories of the images that are left
        self.parents = np.arange(2 * self.images)  # the rows of `states` that the hypotheses go on from
        self.embeddings = embeddings
        self.project = kernels.PackedMatmul(decoder.W_input.array.T, bias)
        # Each word's share of the gates, in the order in which the words first occur.
        self.table = self.xp.empty((len(embeddings), self.project.width), embeddings.dtype)
        self.places = np.full(len(embeddings), -1)
        self.filled = 0

    def rows_of(self, tokens: np.ndarray) -> np.ndarray:
        """Return the tokens' rows of the table, once it has them."""
        new = np.unique(tokens[self.places[tokens] < 0])
        if len(new):
            self.places[new] = self.filled + np.arange(len(new))
            self.project(self.embeddings[new], self.table[self.filled : self.filled + len(new)])
            self.filled += len(new)
        return self.places[tokens]

    def bind(self, tokens: np.ndarray, count: int) -> BoundStep:
        kernels = self.kernels
        words, order, parents = kernels.upload(self.table, self.rows_of(tokens), self.order, self.parents)
        self.parents = np.arange(2 * tokens.size)
        work = self.recurrence.workspace(tokens.size)
        from_input = self.xp.empty((tokens.size, self.project.width), self.table.dtype)
        found, to_words = self.output.bind(work.after[0], count)
        functions = [*self.recurrence.bind(work, from_input, order, tokens.shape[1]), *to_words]
        step = Step(0, tokens.size)

        def run() -> None:
            kernels.take_rows(self.states, parents, out=work.before)
            kernels.take_rows(self.table, words, out=from_input)
            for function in functions:
                function(step)
            self.states = work.after

        return BoundStep(run, words, parents, found)

    def step(self, tokens: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        step = self.bind(tokens, count)
        step.run()
        found = to_host(step.found).reshape(*tokens.shape, 2, -1)
        return found[:, :, 0].astype(np.int64), found[:, :, 1]

    def keep(self, images: np.ndarray, parents: np.ndarray) -> None:
        """Only note the rows, which the next step looks up."""
        rows = images[:, None] * (len(self.parents) // 2 // self.images) + parents
        self.parents = self.parents.reshape(2, -1).take(rows.ravel(), axis=1).ravel()
        self.order = self.order[images]
        self.images = len(images)
