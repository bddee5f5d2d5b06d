"""Forward-only image operations on channels-last arrays (N, H, W, C), as matrix products."""

from collections.abc import Callable
from functools import cached_property, reduce

import numpy as np

from repro.framework import Array, array_module, cuda
from repro.models.resnet import adaptive_windows
from repro.ops import cpu
from repro.ops.kernels import Kernel, parts
from repro.ops.products import product

# In both kernels, a block has one pixel of the result.
_gather_patches = Kernel(
    "patches",
    "const T* images, T* patches, int height, int width, int channels, int rows, int columns, int size,"
    "int stride",
    """
    int top = rank / columns % rows * stride - size / 2, left = rank % columns * stride - size / 2;
    const T* image = images + (long long)(rank / columns / rows) * height * width * channels;
    int run = size * channels;  // a line of the patch, which is contiguous in the image too
    EACH(j, size * run) {
        int y = top + j / run, x = left * channels + j % run;
        bool inside = y >= 0 && y < height && x >= 0 && x < width * channels;
        patches[row * size * run + j] = inside ? image[(long long)y * width * channels + x] : (T)0;
    }
    """,
)
_epilogue = Kernel(
    "epilogue",
    "T* y, const T* bias, const T* shortcut, T floor, int channels",
    """
    EACH(j, channels) {
        long long i = row * channels + j;
        T sum = y[i] + bias[j] + (shortcut ? shortcut[i] : (T)0);
        y[i] = sum < floor ? floor : sum;
    }
    """,
)


def _patches(x: Array, size: int, stride: int) -> Array:
    """(N, rows, columns, size * size * C) on a GPU, padded by size // 2."""
    if size == stride == 1:
        return x
    count, height, width, channels = x.shape
    rows, columns = parts(height, stride), parts(width, stride)
    out = cuda.cupy.empty((count, rows, columns, size * size * channels), x.dtype)
    sizes = height, width, channels, rows, columns, size, stride
    _gather_patches(count * rows * columns, cuda.cupy.ascontiguousarray(x), out, *sizes)
    return out


class Convolution:
    """relu(x * weights + bias + shortcut), with weights (size, size, inputs, outputs) of an odd size."""

    def __init__(self, weights: Array, bias: Array, stride: int) -> None:
        self.weights = weights
        self.bias = bias
        self.stride = stride

    @cached_property
    def _direct(self) -> Callable[..., np.ndarray]:
        return cpu.convolution.Direct(self.weights, self.stride)

    @cached_property
    def _by_tiles(self) -> Callable[..., np.ndarray]:
        return cpu.winograd.ByTiles(self.weights)

    def convolve(self, x: Array, relu: bool, shortcut: Array = None) -> Array:
        floor = np.float32(0 if relu else -np.inf)
        if isinstance(x, np.ndarray):
            added = cpu.products.NOTHING if shortcut is None else shortcut.ravel()
            epilogue = cpu.products.Epilogue(self.bias, added, floor)
            by_tiles = cpu.winograd.suits(self.weights, self.stride, x.shape[1])
            return (self._by_tiles if by_tiles else self._direct)(x, epilogue)
        patches = _patches(x, len(self.weights), self.stride)
        y = product(patches.reshape(-1, patches.shape[-1]), self.weights.reshape(-1, len(self.bias)))
        _epilogue(len(y), y, self.bias, shortcut, floor, len(self.bias))
        return y.reshape(*patches.shape[:3], -1)


def max_pool(x: Array, padded: bool) -> Array:
    """3 x 3 windows at stride 2, over x >= 0. Unpadded windows are Caffe's, whose count rounds up."""
    xp = array_module(x)
    before = int(padded)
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

    def averaging(length: int) -> np.ndarray:
        return np.array([np.eye(length)[window].mean(0) for window in adaptive_windows(length, side)])

    pooling = array_module(x).asarray(np.kron(averaging(height), averaging(width)).astype(x.dtype))
    by_position = x.reshape(count, height * width, channels).swapaxes(0, 1).reshape(height * width, -1)
    return (pooling @ by_position).reshape(-1, count, channels).swapaxes(0, 1)
