"""Forward-only image operations on channels-last arrays (N, H, W, C), as matrix products."""

from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from repro.framework import Array, FunctionNode, Variable, array_module, cuda
from repro.models.resnet import adaptive_windows
from repro.ops.kernels import elementwise
from repro.ops.winograd import WINDOW, convolve_tiles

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
    """(N, rows, columns, size * size * C), padded by size // 2."""
    if size == 1:
        return x[:, ::stride, ::stride]
    count, height, width, channels = x.shape
    rows, columns = -(-height // stride), -(-width // stride)
    if isinstance(x, np.ndarray):
        pad = size // 2
        padded = np.zeros((count, height + 2 * pad, width + 2 * pad, channels), x.dtype)
        padded[:, pad:-pad, pad:-pad] = x
        windows = sliding_window_view(padded, (size, size), axis=(1, 2))[:, ::stride, ::stride]
        return windows.transpose(0, 1, 2, 4, 5, 3).reshape(count, rows, columns, -1)
    out = cuda.cupy.empty((count, rows, columns, size * size * channels), x.dtype)
    return _gather_patches(x, height, width, channels, rows, columns, size, stride, out)


class _Convolution(FunctionNode):
    def __init__(self, stride: int, relu: bool) -> None:
        self.stride, self.relu = stride, relu

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array]:
        x, weights, bias, *shortcut = inputs
        if len(weights) == WINDOW:
            y = convolve_tiles(x, weights)
        else:
            patches = _patches(x, len(weights), self.stride)
            y = patches.reshape(-1, patches.shape[-1]) @ weights.reshape(-1, len(bias))
            y = y.reshape(*patches.shape[:3], -1)
        y += bias
        if shortcut:
            y += shortcut[0]
        if self.relu:
            xp = array_module(y)
            xp.maximum(y, xp.zeros_like(bias), out=y)  # NumPy's loop for a scalar is slower
        return (y,)


def convolve(
    x: Variable, weights: Variable, bias: Variable, stride: int, relu: bool, shortcut: Variable = None
) -> Variable:
    """relu(x * weights + bias + shortcut), with weights (size, size, inputs, outputs).

    The size is odd, unless the weights come from `winograd.transform_kernel`.
    """
    inputs = (x, weights, bias) if shortcut is None else (x, weights, bias, shortcut)
    return _Convolution(stride, relu).apply(inputs)[0]


def max_pool(x: Array, padded: bool) -> Array:
    """3 x 3 windows at stride 2, over x >= 0. Unpadded windows are Caffe's, whose count rounds up."""
    xp, before = array_module(x), int(padded)
    count, height, width, channels = x.shape
    rows, columns = (height + before) // 2, (width + before) // 2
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
