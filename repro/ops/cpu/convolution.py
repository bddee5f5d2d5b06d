"""Convolution and pooling of channels-last images, on the calling thread. No patch is copied."""

from functools import cached_property, lru_cache

import numpy as np

from repro.ops.cpu.compiling import kernel
from repro.ops.cpu.products import NOTHING, Epilogue, Left, aligned, framed, multiply_blocks, pack
from repro.ops.cpu.winograd import ByTiles, suits


@lru_cache(64)
def _corners(shape: tuple[int, ...], size: int, stride: int) -> np.ndarray:
    """Where each window begins, (N, rows, columns), in floats."""
    count, height, width, channels = shape
    places = np.arange(count * height * width).reshape(count, height, width) * channels
    return np.ascontiguousarray(places[:, : height - size + 1 : stride, : width - size + 1 : stride])


class Direct:
    def __init__(self, weights: np.ndarray, stride: int) -> None:
        """`weights` is (size, size, inputs, outputs)."""
        self.size = len(weights)
        self.stride = stride
        self.outputs = weights.shape[3]
        self.panels = pack(weights.reshape(-1, self.outputs))[None]

    def __call__(self, x: np.ndarray, epilogue: Epilogue) -> np.ndarray:
        _, height, width, channels = x.shape
        pad = self.size // 2
        x = framed(x, pad, height + 2 * pad, width + 2 * pad) if pad else x
        corners = _corners(x.shape, self.size, self.stride)
        patches = Left(x.ravel(), corners.ravel(), self.size * channels, 1, x.shape[2] * channels)
        y = aligned(corners.size, self.outputs)
        multiply_blocks(patches, self.panels, epilogue, y)
        return y.reshape(*corners.shape, -1)


class Convolution:
    """relu(x * weights + bias + shortcut), with weights (size, size, inputs, outputs) of an odd size."""

    def __init__(self, weights: np.ndarray, bias: np.ndarray, stride: int) -> None:
        self.weights = weights
        self.bias = bias
        self.stride = stride

    @cached_property
    def _direct(self) -> Direct:
        return Direct(self.weights, self.stride)

    @cached_property
    def _by_tiles(self) -> ByTiles:
        return ByTiles(self.weights)

    def convolve(self, x: np.ndarray, relu: bool, shortcut: np.ndarray | None = None) -> np.ndarray:
        floor = np.float32(0 if relu else -np.inf)
        epilogue = Epilogue(self.bias, NOTHING if shortcut is None else shortcut.ravel(), floor)
        return (self._by_tiles if suits(self.weights, self.stride, x.shape[1]) else self._direct)(x, epilogue)


@kernel
def _max_pool(x: np.ndarray, before: int, out: np.ndarray) -> None:
    """`out` comes as zeros."""
    for n, row, column in np.ndindex(out.shape[:3]):
        peaks = out[n, row, column]
        for i in range(max(0, 2 * row - before), min(2 * row - before + 3, x.shape[1])):
            for j in range(max(0, 2 * column - before), min(2 * column - before + 3, x.shape[2])):
                for c, value in enumerate(x[n, i, j]):
                    peaks[c] = np.maximum(peaks[c], value)


def max_pool(x: np.ndarray, padded: bool) -> np.ndarray:
    """3 x 3 windows at stride 2, over x >= 0. Unpadded windows are Caffe's, whose count rounds up."""
    before = int(padded)
    count, height, width, channels = x.shape
    pooled = np.zeros((count, (height + before) // 2, (width + before) // 2, channels), x.dtype)
    _max_pool(x, before, pooled)
    return pooled
