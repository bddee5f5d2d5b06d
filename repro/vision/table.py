"""Batches of features for a device: resident on a GPU where they fit, otherwise streamed from the cache."""

from collections.abc import Mapping, Sequence

import numpy as np

from repro.framework import Array, Device
from repro.ops.kernels import elementwise
from repro.vision.store import FeatureStore

SHARE_OF_GPU = 0.5
ROWS_PER_UPLOAD = 256
# A float16's sign, exponent and fraction, moved to their places in a float32, give 2^-112 of its value.
KEPT_BITS, RESCALE = -0x70002000, 2.0**112
_widen = elementwise(
    "widen", "int16 bits", "float32 x", f"x = __int_as_float(bits * 8192 & {KEPT_BITS}) * {RESCALE!r}f;"
)


def widen(bits: Array) -> Array:
    """The bits of finite float16s to float32, exactly, and five times sooner than NumPy's astype."""
    if not isinstance(bits, np.ndarray):
        return _widen(bits)
    wide = np.left_shift(bits, 13, dtype=np.int32)
    wide &= KEPT_BITS
    values = wide.view(np.float32)
    values *= np.float32(RESCALE)
    return values


def to_device(features: np.ndarray, device: Device) -> Array:
    if features.dtype == np.float16:
        return widen(device.xp.asarray(features.view(np.int16)))
    return device.xp.asarray(features)


class FeatureTable:
    def __init__(
        self,
        store: FeatureStore | Mapping[str, np.ndarray],
        digests: Mapping[str, str],
        device: Device,
        resident: bool = True,
    ) -> None:
        self.store, self.digests, self.device = store, digests, device
        sample = store[next(iter(digests.values()))]
        self.regions, self.channels = sample.shape
        self._resident = None
        room = SHARE_OF_GPU * device.free_bytes() if resident and device.gpu is not None else 0
        if sample.nbytes * len(digests) < room:
            names, bits = list(digests), np.int16 if sample.dtype == np.float16 else sample.dtype
            table = device.xp.empty((len(names), *sample.shape), bits)
            for start in range(0, len(names), ROWS_PER_UPLOAD):
                rows = slice(start, start + ROWS_PER_UPLOAD)
                table[rows].set(self.fetch(names[rows]).view(bits))
            self._resident, self._rows = table, {name: row for row, name in enumerate(names)}

    def fetch(self, names: Sequence[str]) -> np.ndarray:
        """The host's part of the work, which another thread may do ahead of time."""
        if self._resident is None:
            return np.stack([self.store[self.digests[name]] for name in names])
        return np.array([self._rows[name] for name in names])

    def place(self, fetched: np.ndarray) -> Array:
        """(n, regions, channels) in float32."""
        if self._resident is None:
            return to_device(fetched, self.device)
        rows = self._resident[self.device.xp.asarray(fetched)]
        return widen(rows) if rows.dtype == np.int16 else rows

    def __getitem__(self, names: Sequence[str]) -> Array:
        return self.place(self.fetch(names))
