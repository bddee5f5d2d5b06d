"""Between a batch's own order and packed rows, on which no work is spent on padding."""

from collections.abc import Sequence

import numpy as np

from repro.framework import Array, Variable, array_module
from repro.models.packing import Packing
from repro.ops.node import FusedNode


def unpack(packing: Packing, rows: Variable) -> Variable:
    """(rows, D) to (B, T, D) in the sentences' own order, with 0 as padding."""
    count, longest = packing.mask.shape
    places = packing.sentence * longest + packing.step
    return _Place(places, count * longest).apply((rows,))[0].reshape(count, longest, -1)


def padded(packing: Packing, rows: Array) -> Array:
    return unpack(packing, rows).array


def unpack_both_ways(packing: Packing, rows: Variable) -> Variable:
    """(rows, 2, D), of which the second was read backwards, to (B, T, 2D)."""
    count, longest = packing.mask.shape
    places = np.stack([2 * (packing.sentence * longest + packing.positions(bool(k))) + k for k in (0, 1)], 1)
    return _Place(places, 2 * count * longest).apply((rows,))[0].reshape(count, longest, -1)


def longest_first(packing: Packing, per_sentence: Variable) -> Variable:
    if np.array_equal(packing.order, np.arange(len(packing.order))):
        return per_sentence
    return _Place(np.argsort(packing.order), len(packing.order)).apply((per_sentence,))[0]


class _Place(FusedNode):
    """Puts row i at places[i]. No place occurs twice, so the gradient is a lookup."""

    def __init__(self, places: np.ndarray, size: int) -> None:
        self.places, self.size = places, size

    def forward(self, inputs: tuple[Array]) -> tuple[Array]:
        (x,) = inputs
        xp = array_module(x)
        self.places = xp.asarray(self.places)
        y = (xp.empty if self.size == self.places.size else xp.zeros)((self.size, x.shape[-1]), x.dtype)
        y[self.places] = x
        return (y,)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        return [upstream[0][self.places]]
