"""Forward-only image operations on channels-last arrays (N, H, W, C), as matrix products."""

from collections.abc import Callable
from functools import cached_property, reduce

import numpy as np

from repro.framework import Array, array_module, cuda
from repro.models.resnet import adaptive_windows
from repro.ops import cpu
from repro.ops.kernels import elementwise

_gather_patches = elementwise(
    "patches",
    "raw T x, int32 height, int32 width, int32 channels, int32 rows, int32 columns, int32 size, int32 stride",
    "T patch",
    """
    long long rest = i;
    int c = rest % channels; rest /= channels;
    int dx = rest % size; rest /= size;
    int dy = rest % size; rest /= size;
    int column = rest % columns * stride + dx - size / 2; rest /= columns;
    int row = rest % rows * stride + dy - size / 2; rest /= rows;
    bool inside = row >= 0 && row < height && column >= 0 && column < width;
    patch = inside ? x[((rest * height + row) * width + column) * channels + c] : (T)0;
    """,
)


def _patches(x: Array, size: int, stride: int) -> Array:
    """(N, rows, columns, size * size * C) on a GPU, padded by size // 2."""
    if size == 1:
        return x[:, ::stride, ::stride]
    count, height, width, channels = x.shape
    rows, columns = -(-height // stride), -(-width // stride)
    out = cuda.cupy.empty((count, rows, columns, size * size * channels), x.dtype)
    return _gather_patches(x, height, width, channels, rows, columns, size, stride, out)


class Convolution:
    """relu(x * weights + bias + shortcut), with weights (size, size, inputs, outputs) of an odd size."""

    def __init__(self, weights: Array, bias: Array, stride: int) -> None:
        self.weights, self.bias, self.stride = weights, bias, stride

    @cached_property
    def _direct(self) -> Callable[..., np.ndarray]:
        return cpu.convolution.Direct(self.weights, self.stride)

    @cached_property
    def _by_tiles(self) -> Callable[..., np.ndarray]:
        return cpu.winograd.ByTiles(self.weights)

    def convolve(self, x: Array, relu: bool, shortcut: Array = None) -> Array:
        if isinstance(x, np.ndarray):
            added = cpu.products.NOTHING if shortcut is None else shortcut.ravel()
            epilogue = cpu.products.Epilogue(self.bias, added, np.float32(0 if relu else -np.inf))
            by_tiles = cpu.winograd.suits(self.weights, self.stride, x.shape[1])
            return (self._by_tiles if by_tiles else self._direct)(x, epilogue)
        patches = _patches(x, len(self.weights), self.stride)
        y = patches.reshape(-1, patches.shape[-1]) @ self.weights.reshape(-1, len(self.bias))
        y = y.reshape(*patches.shape[:3], -1)
        y += self.bias
        if shortcut is not None:
            y += shortcut
        return cuda.cupy.maximum(y, 0, out=y) if relu else y


def max_pool(x: Array, padded: bool) -> Array:
    """3 x 3 windows at stride 2, over x >= 0. Unpadded windows are Caffe's, whose count rounds up."""
    xp, before = array_module(x), int(padded)
    count, height, width, channels = x.shape
    rows, columns = (height + before) // 2, (width + before) // 2
    if xp is np:
        pooled = np.zeros((count, rows, columns, channels), x.dtype)
        cpu.convolution.max_pool(x, before, pooled)
        return pooled
    framed = xp.zeros((count, height + 2, width + 2, channels), x.dtype)
    framed[:, before : before + height, before : before + width] = x
    x = reduce(xp.maximum, (framed[:, dy : dy + 2 * rows : 2] for dy in range(3)))
    return reduce(xp.maximum, (x[:, :, dx : dx + 2 * columns : 2] for dx in range(3)))


def average_to_grid(x: Array, side: int) -> Array:
    """Adaptive average pooling to (N, side * side, C), with PyTorch's overlapping windows."""
    count, height, width, channels = x.shape

    def shares(length: int) -> np.ndarray:
        return np.array([np.eye(length)[window].mean(0) for window in adaptive_windows(length, side)])

    pooling = array_module(x).asarray(np.kron(shares(height), shares(width)).astype(x.dtype))
    by_position = x.reshape(count, height * width, channels).swapaxes(0, 1).reshape(height * width, -1)
    return (pooling @ by_position).reshape(-1, count, channels).swapaxes(0, 1)
