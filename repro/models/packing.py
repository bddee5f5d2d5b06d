"""Where each word of a batch of unequal captions lies, as padded arrays and as packed rows.

Rows are in Chainer's order for sequences: step by step, and within a step the longest caption first.
"""

from collections.abc import Sequence

import numpy as np

Sentences = Sequence[np.ndarray]  # ids, each from its start token to its end token


class Packing:
    def __init__(self, lengths: Sequence[int] | np.ndarray) -> None:
        self.lengths = np.asarray(lengths)
        self.mask = np.arange(self.lengths.max()) < self.lengths[:, None]  # (B, T), false at padding
        self.order = np.argsort(-self.lengths, kind="stable")
        self.step, self.rank = self.mask[self.order].T.nonzero()  # of each row
        self.sentence = self.order[self.rank]
        sizes = self.mask.sum(0).tolist()
        ends = np.cumsum(sizes).tolist()
        self.steps = [(slice(end - size, end), size) for end, size in zip(ends, sizes, strict=True)]

    @classmethod
    def of(cls, captions: Sentences) -> "Packing":
        """One row for each token that is predicted, which is all but the first."""
        return cls([len(caption) - 1 for caption in captions])

    def positions(self, backwards: bool = False) -> np.ndarray:
        return self.lengths[self.sentence] - 1 - self.step if backwards else self.step

    def pack(self, sentences: Sentences, skip: int = 0, backwards: bool = False) -> np.ndarray:
        """Each row's token, after the first `skip` of its sentence."""
        starts = np.cumsum([0, *map(len, sentences)])
        return np.concatenate(sentences)[starts[self.sentence] + skip + self.positions(backwards)]

    def pad(self, sentences: Sentences) -> np.ndarray:
        """(T, B) tokens, with 0 as padding."""
        tokens = np.zeros(self.mask.T.shape, np.int32)
        tokens[self.step, self.sentence] = self.pack(sentences)
        return tokens
