"""Convolution and pooling of channels-last images, on the calling thread. No patch is copied."""

from functools import lru_cache

import numpy as np

from repro.ops.cpu.compiling import kernel
from repro.ops.cpu.products import Epilogue, Left, aligned, multiply_blocks, pack


def framed(x: np.ndarray, before: int, height: int, width: int) -> np.ndarray:
    """x amid zeros, from row and column `before` on."""
    out = aligned(len(x), height, width, x.shape[3])
    bottom = before + x.shape[1]
    right = before + x.shape[2]
    out[:, :before] = out[:, bottom:] = out[:, :, :before] = out[:, :, right:] = 0
    out[:, before:bottom, before:right] = x
    return out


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


@kernel
def max_pool(x: np.ndarray, before: int, out: np.ndarray) -> None:
    """`out` comes as zeros."""
    for n, row, column in np.ndindex(out.shape[:3]):
        peaks = out[n, row, column]
        for i in range(max(0, 2 * row - before), min(2 * row - before + 3, x.shape[1])):
            for j in range(max(0, 2 * column - before), min(2 * column - before + 3, x.shape[2])):
                for c, value in enumerate(x[n, i, j]):
                    peaks[c] = np.maximum(peaks[c], value)
