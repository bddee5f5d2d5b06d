"""Sentences of unequal length as packed rows, so that no work is spent on padding.

Rows run time-major, longest sentence first: step t holds the sentences that are longer than t.
"""

from collections.abc import Sequence

import numpy as np

from repro.framework import Array, Variable, array_module
from repro.ops.node import FusedNode


class Packing:
    def __init__(self, lengths: Sequence[int] | np.ndarray) -> None:
        self.lengths = np.asarray(lengths)
        self.order = np.argsort(-self.lengths, kind="stable")
        alive = self.lengths[self.order] > np.arange(self.lengths.max())[:, None]  # (T, B)
        self.step, self.rank = alive.nonzero()  # of each row
        self.sentence = self.order[self.rank]
        sizes = alive.sum(1).tolist()
        ends = np.cumsum(sizes).tolist()
        self.steps = [(slice(end - size, end), size) for end, size in zip(ends, sizes, strict=True)]

    def _positions(self, backwards: bool) -> np.ndarray:
        return self.lengths[self.sentence] - 1 - self.step if backwards else self.step

    def pack(self, sentences: Sequence[np.ndarray], skip: int = 0, backwards: bool = False) -> np.ndarray:
        """Each row's token, after the first `skip` of its sentence."""
        starts = np.cumsum([0, *map(len, sentences)])
        return np.concatenate(sentences)[starts[self.sentence] + skip + self._positions(backwards)]

    def unpack(self, rows: Variable, backwards: bool = False) -> Variable:
        """(rows, D) to (B, T, D) in the sentences' own order, with 0 as padding."""
        count, longest = len(self.lengths), len(self.steps)
        places = self.sentence * longest + self._positions(backwards)
        return _Place(places, count * longest).apply((rows,))[0].reshape(count, longest, -1)

    def longest_first(self, per_sentence: Variable) -> Variable:
        if np.array_equal(self.order, np.arange(len(self.order))):
            return per_sentence
        return _Place(np.argsort(self.order), len(self.order)).apply((per_sentence,))[0]


class _Place(FusedNode):
    """Puts row i at places[i]. No place occurs twice, so the gradient is a lookup."""

    def __init__(self, places: np.ndarray, size: int) -> None:
        self.places, self.size = places, size

    def forward(self, inputs: tuple[Array]) -> tuple[Array]:
        (x,) = inputs
        xp = array_module(x)
        self.places = xp.asarray(self.places)
        y = (xp.empty if self.size == len(x) else xp.zeros)((self.size, *x.shape[1:]), x.dtype)
        y[self.places] = x
        return (y,)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        return [upstream[0][self.places]]
