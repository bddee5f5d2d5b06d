"""Where each word of a batch of unequal captions lies, as padded arrays and as packed rows.

Rows are in Chainer's order for sequences: step by step, and within a step the longest caption first.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

Sentences = Sequence[np.ndarray]  # ids, each from its start token to its end token


class Step(NamedTuple):
    """The rows of one time step: one for each sentence that is at least so long."""

    first: int
    size: int
    next_size: int = 0

    @property
    def rows(self) -> slice:
        return slice(self.first, self.first + self.size)


class Packing:
    def __init__(self, lengths: Sequence[int] | np.ndarray) -> None:
        self.lengths = np.asarray(lengths)
        self.mask = np.arange(self.lengths.max()) < self.lengths[:, None]  # (B, T), false at padding
        self.order = (-self.lengths).argsort(kind="stable")
        self.step, self.rank = self.mask.T.take(self.order, axis=1).nonzero()  # of each row
        self.sentence = self.order[self.rank]
        sizes = np.bincount(self.step).tolist()
        self.steps = list(map(Step, accumulate(sizes, initial=0), sizes, [*sizes[1:], 0]))

    @classmethod
    def of(cls, captions: Sentences) -> "Packing":
        """One row for each token that is predicted, which is all but the first."""
        return cls([len(caption) - 1 for caption in captions])

    def positions(self, backwards: bool = False) -> np.ndarray:
        """Each row's position in its sentence."""
        return self.lengths[self.sentence] - 1 - self.step if backwards else self.step

    def places(self, backwards: bool = False) -> np.ndarray:
        """Each row's place in a flattened (B, T) array."""
        return self.sentence * self.mask.shape[1] + self.positions(backwards)

    def pack(self, sentences: Sentences, skip: int | np.ndarray = 0, backwards: bool = False) -> np.ndarray:
        """Each row's token, after the first `skip` of its sentence. A column of skips gives a line each."""
        starts = np.fromiter(accumulate(map(len, sentences), initial=0), int)
        return np.concatenate(sentences)[starts[self.sentence] + self.positions(backwards) + skip]

    def pad(self, sentences: Sentences) -> np.ndarray:
        """(T, B) tokens, with 0 as padding."""
        tokens = np.zeros(self.mask.T.shape, np.int32)
        tokens[self.step, self.sentence] = self.pack(sentences)
        return tokens
