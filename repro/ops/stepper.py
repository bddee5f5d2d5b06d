"""The decoding step, in which an image's hypotheses share its memories and each word is projected once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from repro.framework import Array, chainer, to_host
from repro.models.decoder import Beams, Decoder, SearchRule, State, Stepper
from repro.models.packing import Step
from repro.ops.arrays import join, send, take_rows, upload
from repro.ops.kernels import Kernel
from repro.ops.lstm import Attended, Recurrence
from repro.ops.products import PackedMatmul
from repro.ops.softmax import OutputLayer

STEPS_AT_ONCE = 4  # on a GPU. More would spare the host some waits, and extend more images that are done

# `Stepper.extend`, with a block for each image. A candidate's place is the number of those before it.
# `beams` has the three fields of `Beams`, for each step and image.
_extend = Kernel(
    "extend",
    "const T* found, double* beams, int* words, int* parents, int width, int count, int end, int banned",
    """
    const double* last = beams + (row - gridDim.x) * 3 * width;
    double* next = beams + row * 3 * width;
    const T* own = found + (long long)rank * width * 2 * count;
    auto word_of = [&](int j) { return (int)own[j / count * 2 * count + j % count]; };
    auto cost_of = [&](int j) {
        int k = j / count;
        bool barred = last[k] == end || word_of(j) == banned;
        double before = barred ? -(double)MINUS_INFINITY : last[2 * width + k];
        double cost = before - own[(2 * k + 1) * count + j % count];
        return cost == cost ? cost : (double)MINUS_INFINITY;
    };
    EACH(j, width * count) {
        double cost = cost_of(j);
        int place = 0;
        for (int i = 0; i < width * count && place < width; i++) {
            double other = cost_of(i);
            place += other < cost || (other == cost && i < j);
        }
        if (place >= width) continue;
        int at = rank * width + place, rows = gridDim.x * width, parent = j / count;
        next[place] = words[at] = word_of(j);
        next[width + place] = parent;
        next[2 * width + place] = cost;
        parents[at] = rank * width + parent;
        parents[rows + at] = rows + rank * width + parent;
    }
    """,
)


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
        self.states = join(*state)  # each row's h, and then its c
        memories = [Attended._make(map(chainer.as_array, memory)) for memory in attended]
        self.recurrence = Recurrence(decoder.W_state.array, memories)
        self.output = OutputLayer(decoder.output)
        self.order = np.arange(self.images)  # the memories of the images that are left
        self.parents = np.arange(2 * self.images)  # the rows of `states` that the hypotheses go on from
        self.embeddings = embeddings
        self.project = PackedMatmul(decoder.W_input.array.T, bias)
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
        words, order, parents = upload(self.table, self.rows_of(tokens), self.order, self.parents)
        self.parents = np.arange(2 * tokens.size)
        work = self.recurrence.workspace(tokens.size)
        from_input = self.xp.empty((tokens.size, self.project.width), self.table.dtype)
        found, to_words = self.output.bind(work.after[0], count)
        functions = [*self.recurrence.bind(work, from_input, order, tokens.shape[1]), *to_words]
        step = Step(0, tokens.size)

        def run() -> None:
            take_rows(self.states, parents, out=work.before)
            take_rows(self.table, words, out=from_input)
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
        self.parents = self.parents.reshape(2, self.images, -1)[:, images[:, None], parents].ravel()
        self.order = self.order[images]
        self.images = len(images)


class GpuStepper(FusedStepper):
    """Chooses the extensions on the device too, so that the host waits only once for several steps."""

    def rows_of(self, tokens: np.ndarray) -> np.ndarray:
        """The host does not know which words will come, so the table has them all."""
        if not self.filled:
            self.filled = len(self.project(self.embeddings, self.table))
        return tokens

    def extend(self, last: Beams, rule: SearchRule, most_steps: int) -> list[Beams]:
        images, width = last.words.shape
        if width < rule.width:  # the beam is still growing
            return super().extend(last, rule, most_steps)
        steps = min(STEPS_AT_ONCE, most_steps)
        history = np.empty((1 + steps, images, len(last), width))
        history[0] = np.stack(last, axis=1)
        history = send(self.table, history, np.float64)
        run, words, parents, found = self.bind(last.words, rule.candidates)
        banned = -1 if rule.banned is None else rule.banned
        choose = _extend.bind(found, history, words, parents, width, found.shape[2], rule.end, banned)
        for step in range(1, 1 + steps):
            run()
            choose(Step(step * images, images))
        chosen, of, costs = np.moveaxis(to_host(history)[1:], 2, 0)
        return list(map(Beams, chosen.astype(np.int64), of.astype(np.int64), costs))
