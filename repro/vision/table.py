"""Batches of features for a device: resident on a GPU where they fit, otherwise streamed from the cache."""

from collections.abc import Mapping, Sequence

import numpy as np

from repro.backend import Backend
from repro.framework import Array
from repro.vision.store import FeatureStore

SHARE_OF_GPU = 0.5
ROWS_PER_UPLOAD = 256


class FeatureTable:
    def __init__(
        self,
        store: FeatureStore | Mapping[str, np.ndarray],
        digests: Mapping[str, str],
        backend: Backend,
        resident: bool = True,
    ) -> None:
        self.store, self.digests, self.backend, self.device = store, digests, backend, backend.device
        sample = store[next(iter(digests.values()))]
        self.regions, self.channels = sample.shape
        self._resident = None
        room = SHARE_OF_GPU * self.device.free_bytes() if resident and self.device.gpu is not None else 0
        if sample.nbytes * len(digests) < room:
            names = list(digests)
            table = self.device.xp.empty((len(names), *sample.shape), sample.dtype)
            for start in range(0, len(names), ROWS_PER_UPLOAD):
                rows = slice(start, start + ROWS_PER_UPLOAD)
                table[rows].set(self.fetch(names[rows]))
            self._resident, self._rows = table, {name: row for row, name in enumerate(names)}

    def fetch(self, names: Sequence[str]) -> np.ndarray:
        """The host's part of the work, which another thread may do ahead of time."""
        if self._resident is None:
            return np.stack([self.store[self.digests[name]] for name in names])
        return np.array([self._rows[name] for name in names])

    def place(self, fetched: np.ndarray) -> Array:
        """(n, regions, channels) in float32."""
        moved = self.device.xp.asarray(fetched)
        return self.backend.widen(moved if self._resident is None else self._resident[moved])

    def __getitem__(self, names: Sequence[str]) -> Array:
        return self.place(self.fetch(names))
