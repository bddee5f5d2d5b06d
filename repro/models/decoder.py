"""What both papers' decoders share: the LSTM, the pass over known captions, and the word probabilities."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from repro.framework import Array, Chain, F, Variable, chainer, to_host
from repro.models.attention import KeyedMemory
from repro.models.packing import Packing, Sentences


class State(NamedTuple):
    h: Variable  # (B, H)
    c: Variable  # (B, H)


class Unrolled(NamedTuple):
    """A decoder's pass over known captions, with one row for each word that it predicts."""

    packing: Packing
    targets: np.ndarray  # (rows,)
    states: Variable  # (rows, H)
    attentions: list[Variable]  # (B, T, S) for each memory, 0 at padding


class Beams(NamedTuple):
    """The K hypotheses of each of n images after a step of the search, cheapest first."""

    words: np.ndarray  # (n, K), or (steps, n, K) for several steps: the last of each
    parents: np.ndarray  # which hypothesis of the step before each extends
    costs: np.ndarray  # negative log likelihoods, and infinite where there is no hypothesis

    def at(self, *index: Any) -> "Beams":
        return Beams(*(part[index] for part in self))


class SearchRule(NamedTuple):
    width: int
    end: int  # a hypothesis with this word is not extended
    banned: int | None = None  # none is extended by this word

    @property
    def candidates(self) -> int:
        """How many of a hypothesis's likeliest words can enter the beam, or are banned."""
        return self.width + (self.banned is not None)


class Decoder(Chain):
    """A subclass has the LSTM's W_input, W_state, b_input and b_state, and the Linear link `output`."""

    def start(self, source: Any) -> tuple[State, list[KeyedMemory]]:
        """The state before the first word, and whatever each step attends to."""
        raise NotImplementedError

    def step(
        self, tokens: Array, state: State, memories: Sequence[KeyedMemory]
    ) -> tuple[State, list[Variable]]:
        """Read one token (B,). Return the next state, and the attention (B, S) to each memory."""
        raise NotImplementedError

    def lstm(self, x: Variable, state: State, contexts: Sequence[Variable] = ()) -> State:
        gates = F.linear(x, self.W_input, self.b_input)
        gates += F.linear(F.concat([*contexts, state.h]), self.W_state, self.b_state)
        # The gates are stored in blocks, as L.NStepLSTM and PyTorch store them. F.lstm interleaves them.
        input_gate, forget_gate, cell_input, output_gate = F.split_axis(gates, 4, axis=1)
        interleaved = F.stack([cell_input, input_gate, forget_gate, output_gate], axis=2)
        c, h = F.lstm(state.c, interleaved.reshape(gates.shape))
        return State(h, c)

    def unroll(self, source: Any, captions: Sentences) -> Unrolled:
        """Teacher forcing: step t reads the caption's token t, and predicts token t + 1."""
        packing = Packing.of(captions)
        state, memories = self.start(source)
        states = []
        attentions = []
        for tokens in self.xp.asarray(packing.pad(captions)):
            state, weights = self.step(tokens, state, memories)
            states.append(state.h)
            attentions.append(weights)
        mask = self.xp.asarray(packing.mask[:, :, None].astype(state.h.dtype))
        return Unrolled(
            packing,
            packing.pack(captions, skip=1),
            F.concat(states, axis=0)[self.xp.asarray(packing.step * len(captions) + packing.sentence)],
            [F.stack(steps, axis=1) * mask for steps in zip(*attentions, strict=True)],
        )

    def cross_entropy(
        self, states: Variable, targets: np.ndarray, word_weights: np.ndarray, mask: Array = None
    ) -> Variable:
        """The sum over rows of word weight * -log p(target). `mask` is dropout's, scaled."""
        if mask is not None:
            states = states * mask
        costs = F.softmax_cross_entropy(self.output(states), self.xp.asarray(targets), reduce="no")
        return F.sum(costs * self.xp.asarray(word_weights.astype(states.dtype)))

    def stepper(self, source: Any) -> "Stepper":
        return Stepper(self, *self.start(source))


class Stepper:
    """A decoder while it writes: K hypotheses for each of n images, with K = 1 at first."""

    def __init__(self, decoder: Decoder, state: State, memories: Sequence[KeyedMemory]) -> None:
        self.decoder = decoder
        self.state = state  # with n * K rows, as each memory has
        self.memories = memories
        self.xp = decoder.xp
        self.images = len(state.h)

    def log_probabilities(self, tokens: np.ndarray) -> Array:
        """Read tokens (n, K). Return log p of every next word, (n * K, words)."""
        self.state, _ = self.decoder.step(self.xp.asarray(tokens.ravel()), self.state, self.memories)
        return F.log_softmax(self.decoder.output(self.state.h)).array

    def step(self, tokens: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Read tokens (n, K). Return the likeliest next words and their log probabilities (n, K, count)."""
        left = self.log_probabilities(tokens)
        rows = self.xp.arange(tokens.size)
        words = []
        values = []
        for _ in range(min(count, left.shape[1])):
            words.append(left.argmax(1))  # the lowest id wins a tie
            values.append(left[rows, words[-1]])
            left[rows, words[-1]] = -np.inf
        shape = *tokens.shape, -1
        words_on_host = to_host(self.xp.stack(words, 1)).reshape(shape)
        return words_on_host, to_host(self.xp.stack(values, 1)).reshape(shape)

    def extend(self, last: Beams, rule: SearchRule, most_steps: int) -> Beams:
        """Return the cheapest extensions, (1, n, K). A subclass may take up to `most_steps` at once."""
        words, log_probabilities = self.step(last.words, rule.candidates)
        costs = np.where(last.words == rule.end, np.inf, last.costs)[:, :, None] - log_probabilities
        if rule.banned is not None:
            costs[words == rule.banned] += np.inf
        costs = np.where(np.isnan(costs), -np.inf, costs).reshape(len(words), -1)  # so that a NaN shows
        picks = np.argsort(costs, axis=1, kind="stable")[:, : rule.width]
        each = np.arange(len(words))[:, None]
        chosen = words.reshape(len(words), -1)[each, picks]
        return Beams(chosen, picks // words.shape[2], costs[each, picks]).at(np.newaxis)

    def keep(self, images: np.ndarray, parents: np.ndarray) -> None:
        """Go on with these images, and for each with the hypotheses in its row of `parents`."""
        rows = self.xp.asarray((images[:, None] * (len(self.state.h) // self.images) + parents).ravel())
        self.state = State(*(chainer.as_array(part)[rows] for part in self.state))
        self.memories = [memory.take(rows) for memory in self.memories]
        self.images = len(images)
