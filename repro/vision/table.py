"""Batches of features for a device: resident on a GPU where they fit, otherwise streamed from the cache."""

from collections.abc import Mapping, Sequence

import numpy as np

from repro.backend import Backend
from repro.framework import Array, cuda
from repro.progress import log
from repro.vision.placement import fits_on_gpu, log_placement
from repro.vision.store import FeatureStore

ROWS_PER_UPLOAD = 256


class FeatureTable:
    def __init__(
        self,
        store: FeatureStore | Mapping[str, np.ndarray],
        digests: Mapping[str, str],
        backend: Backend,
        resident: bool = True,
    ) -> None:
        self.store = store
        self.digests = digests
        self.backend = backend
        self.device = backend.device
        sample = store[next(iter(digests.values()))]
        self.regions, self.channels = sample.shape
        self._resident: Array = None
        size = sample.nbytes * len(digests)
        if resident and fits_on_gpu(size, self.device):
            try:
                self._upload(list(digests), sample)
            except MemoryError:  # another process has taken the memory meanwhile
                log.info("the features do not fit into the GPU's memory after all, so they are streamed")
        if resident and isinstance(store, FeatureStore):  # a run's own, and not a check's made-up ones
            log_placement(size, self.device, self.is_resident)

    def _upload(self, names: list[str], sample: np.ndarray) -> None:
        table = self.device.xp.empty((len(names), *sample.shape), sample.dtype)
        for start in range(0, len(names), ROWS_PER_UPLOAD):
            rows = slice(start, start + ROWS_PER_UPLOAD)
            pinned = self.fetch(names[rows])
            table[rows].set(pinned)
            self.device.synchronize()  # `set` neither waits nor keeps the buffer, which later rows reuse
        self._resident = table
        self._rows = {name: row for row, name in enumerate(names)}

    @property
    def is_resident(self) -> bool:
        return self._resident is not None

    def leave_the_device(self) -> bool:
        """Stream from now on. Return whether that has freed any memory."""
        was_resident = self.is_resident
        self._resident = None
        return was_resident

    def fetch(self, names: Sequence[str]) -> np.ndarray:
        """The host's part of the work, which another thread may do ahead of time."""
        if self._resident is None:
            grids = [self.store[self.digests[name]] for name in names]
            return np.stack(grids, out=self._host_buffer((len(grids), *grids[0].shape), grids[0].dtype))
        return np.array([self._rows[name] for name in names])

    def _host_buffer(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """For a GPU it is pinned, so that CuPy sends it without another copy and without waiting."""
        if self.device.gpu is None:
            return np.empty(shape, dtype)
        with cuda.cupy.cuda.Device(self.device.gpu):  # a new thread would open GPU 0
            return cuda.cupyx.empty_pinned(shape, dtype)

    def place(self, fetched: np.ndarray) -> Array:
        """(n, regions, channels) in float32."""
        moved = self.device.xp.asarray(fetched)
        return self.backend.to_float32(self._resident.take(moved, axis=0) if self.is_resident else moved)

    def __getitem__(self, names: Sequence[str]) -> Array:
        return self.place(self.fetch(names))
