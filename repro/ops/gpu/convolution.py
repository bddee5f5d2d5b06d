"""Convolution and pooling of channels-last images (N, H, W, C). A convolution is a matrix product."""

from functools import reduce

import numpy as np

from repro.framework import Array, cuda
from repro.ops.gpu.compiling import Kernel
from repro.ops.gpu.products import product
from repro.ops.kernels import parts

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
    """(N, rows, columns, size * size * C), padded by size // 2."""
    if size == stride == 1:
        return x
    count, height, width, channels = x.shape
    rows, columns = parts(height, stride), parts(width, stride)
    out = cuda.cupy.empty((count, rows, columns, size * size * channels), x.dtype)
    sizes = height, width, channels, rows, columns, size, stride
    _gather_patches(count * rows * columns, cuda.cupy.ascontiguousarray(x), out, *sizes)
    return out


class Convolution:
    def __init__(self, weights: Array, bias: Array, stride: int) -> None:
        self.weights = weights
        self.bias = bias
        self.stride = stride

    def convolve(self, x: Array, relu: bool, shortcut: Array = None) -> Array:
        floor = np.float32(0 if relu else -np.inf)
        patches = _patches(x, len(self.weights), self.stride)
        y = product(patches.reshape(-1, patches.shape[-1]), self.weights.reshape(-1, len(self.bias)))
        _epilogue(len(y), y, self.bias, shortcut, floor, len(self.bias))
        return y.reshape(*patches.shape[:3], -1)


def max_pool(x: Array, padded: bool) -> Array:
    xp = cuda.cupy
    before = int(padded)
    count, height, width, channels = x.shape
    rows, columns = (height + before) // 2, (width + before) // 2
    framed = xp.zeros((count, height + 2, width + 2, channels), x.dtype)
    framed[:, before : before + height, before : before + width] = x
    x = reduce(xp.maximum, (framed[:, dy : dy + 2 * rows : 2] for dy in range(3)))
    return reduce(xp.maximum, (x[:, :, dx : dx + 2 * columns : 2] for dx in range(3)))
