"""Convolution and pooling of channels-last images (N, H, W, C). A convolution is a matrix product."""

import numpy as np

from repro.framework import Array, cuda
from repro.ops.gpu.arrays import send
from repro.ops.gpu.compiling import THREADS, Kernel
from repro.ops.gpu.products import product
from repro.ops.kernels import parts
from repro.ops.winograd import FROM_KERNEL, FROM_WINDOW, TILE, TO_TILE, WINDOW
from repro.processes import precision

NUMBERS_PER_BLOCK = 4 * THREADS  # of a kernel that does little for each

_HELPERS = (
    f"""
    const int TILE = {TILE}, WINDOW = {WINDOW};
    #define FROM_WINDOW {{{", ".join(map(str, FROM_WINDOW.ravel().tolist()))}}}
    #define TO_TILE {{{", ".join(map(str, TO_TILE.ravel().tolist()))}}}
    """
    + """
    // The threads of all blocks share the `pixels` of the result, each of which has so many numbers.
    #define EACH_NUMBER(i, numbers) for (long long i = row * THREADS + threadIdx.x; \\
        i < (long long)pixels * (numbers); i += gridDim.x * THREADS)
    // The result has `rows` by `columns` of them for image n, which is `height` by `width`.
    #define FIND(p) int n = (p) / columns / rows, top = (p) / columns % rows, left = (p) % columns
    #define INSIDE(y, x) ((y) >= 0 && (y) < height && (x) >= 0 && (x) < width)
    #define AT(y, x, c) ((((long long)n * height + (y)) * width + (x)) * channels + (c))
    #define READ(y, x, c) (INSIDE(y, x) ? images[AT(y, x, c)] : (T)0)

    __device__ T finish(T sum, const T* shortcut, long long i, T floor) {
        if (shortcut) sum += shortcut[i];
        return sum < floor ? floor : sum;
    }
    // out = matrix @ x @ matrix.T, for a matrix of `size` by WINDOW.
    template <int size> __device__ void transform(const T* matrix, const T* x, T* out) {
        UNROLLED(i, size) {
            T line[WINDOW] = {};
            UNROLLED(j, WINDOW) UNROLLED(k, WINDOW) line[j] += matrix[i * WINDOW + k] * x[k * WINDOW + j];
            UNROLLED(j, size) {
                out[i * size + j] = 0;
                UNROLLED(k, WINDOW) out[i * size + j] += matrix[j * WINDOW + k] * line[k];
            }
        }
    }
    """
)
_SIZES = "int pixels, int rows, int columns, int height, int width, int channels"

_gather_patches = Kernel(
    "patches",
    f"const T* images, T* patches, int size, int stride, {_SIZES}",
    """
    int numbers = size * size * channels;
    EACH_NUMBER(i, numbers) {
        int pixel = i / numbers, j = i % numbers, place = j / channels;
        FIND(pixel);
        int y = top * stride - size / 2 + place / size, x = left * stride - size / 2 + place % size;
        patches[i] = READ(y, x, j % channels);
    }
    """,
    _HELPERS,
)
_epilogue = Kernel(
    "epilogue",
    "T* y, const T* bias, const T* shortcut, T floor, int pixels, int channels",
    "EACH_NUMBER(i, channels) y[i] = finish(y[i] + bias[i % channels], shortcut, i, floor);",
    _HELPERS,
)
# In the next two kernels, the "pixels" are Winograd's tiles.
_to_points = Kernel(
    "to_points",
    f"const T* images, T* values, {_SIZES}",
    """
    EACH_NUMBER(i, channels) {
        int tile = i / channels, c = i % channels;
        FIND(tile);
        T matrix[] = FROM_WINDOW, window[WINDOW * WINDOW], points[WINDOW * WINDOW];
        int y = top * TILE - 1, x = left * TILE - 1;
        UNROLLED(k, WINDOW * WINDOW) window[k] = READ(y + k / WINDOW, x + k % WINDOW, c);
        transform<WINDOW>(matrix, window, points);
        UNROLLED(k, WINDOW * WINDOW) values[(long long)k * pixels * channels + i] = points[k];
    }
    """,
    _HELPERS,
)
_from_points = Kernel(
    "from_points",
    f"const T* products, T* images, const T* bias, const T* shortcut, T floor, {_SIZES}",
    """
    EACH_NUMBER(i, channels) {
        int tile = i / channels, c = i % channels;
        FIND(tile);
        T matrix[] = TO_TILE, points[WINDOW * WINDOW], sums[TILE * TILE];
        UNROLLED(k, WINDOW * WINDOW) points[k] = products[(long long)k * pixels * channels + i];
        transform<TILE>(matrix, points, sums);
        UNROLLED(k, TILE * TILE) {
            int y = top * TILE + k / TILE, x = left * TILE + k % TILE;
            if (INSIDE(y, x)) images[AT(y, x, c)] = finish(sums[k] + bias[c], shortcut, AT(y, x, c), floor);
        }
    }
    """,
    _HELPERS,
)
_max_pool = Kernel(
    "max_pool",
    f"const T* images, T* pooled, int before, {_SIZES}",
    """
    EACH_NUMBER(i, channels) {
        int pixel = i / channels, c = i % channels;
        FIND(pixel);
        T peak = 0;
        UNROLLED(k, 9) {
            T value = READ(2 * top - before + k / 3, 2 * left - before + k % 3, c);
            if (value > peak || value != value) peak = value;
        }
        pooled[i] = peak;
    }
    """,
    _HELPERS,
)


def _sizes(images: Array, rows: int, columns: int) -> tuple[int, ...]:
    return len(images) * rows * columns, rows, columns, *images.shape[1:]


def _patches(x: Array, size: int, stride: int) -> Array:
    """(N, rows, columns, size * size * C), padded by size // 2."""
    if size == stride == 1:
        return x
    count, height, width, channels = x.shape
    rows, columns = parts(height, stride), parts(width, stride)
    out = cuda.cupy.empty((count, rows, columns, size * size * channels), x.dtype)
    _gather_patches(parts(out.size, NUMBERS_PER_BLOCK), x, out, size, stride, *_sizes(x, rows, columns))
    return out


class Convolution:
    def __init__(self, weights: Array, bias: Array, stride: int) -> None:
        self.size, _, inputs, self.outputs = weights.shape
        self.bias = bias
        self.stride = stride
        self.weights = weights.reshape(-1, self.outputs)
        # The tiles would multiply TF32's coarse rounding.
        self.by_tiles = (self.size, stride, precision()) == (3, 1, "float32")
        if self.by_tiles:
            points = product(send(bias, FROM_KERNEL), weights.reshape(9, -1))
            self.weights = points.reshape(-1, inputs, self.outputs)

    def convolve(self, x: Array, relu: bool, shortcut: Array = None) -> Array:
        epilogue = self.bias, shortcut, 0 if relu else -np.inf
        return (self._by_tiles if self.by_tiles else self._by_patches)(
            cuda.cupy.ascontiguousarray(x), *epilogue
        )

    def _by_patches(self, x: Array, *epilogue: Array) -> Array:
        patches = _patches(x, self.size, self.stride)
        y = product(patches.reshape(-1, patches.shape[-1]), self.weights)
        _epilogue(parts(y.size, NUMBERS_PER_BLOCK), y, *epilogue, *y.shape)
        return y.reshape(*patches.shape[:3], -1)

    def _by_tiles(self, x: Array, *epilogue: Array) -> Array:
        count, height, width, channels = x.shape
        rows, columns = parts(height, TILE), parts(width, TILE)
        values = cuda.cupy.empty((WINDOW**2, count * rows * columns, channels), x.dtype)
        _to_points(parts(values.size, WINDOW**2 * THREADS), x, values, *_sizes(x, rows, columns))
        products = product(values, self.weights)
        y = cuda.cupy.empty((count, height, width, self.outputs), x.dtype)
        _from_points(
            parts(products.size, WINDOW**2 * THREADS), products, y, *epilogue, *_sizes(y, rows, columns)
        )
        return y


def max_pool(x: Array, padded: bool) -> Array:
    before = int(padded)
    count, height, width, channels = x.shape
    rows, columns = (height + before) // 2, (width + before) // 2
    pooled = cuda.cupy.empty((count, rows, columns, channels), x.dtype)
    _max_pool(parts(pooled.size, THREADS), x, pooled, before, *_sizes(x, rows, columns))
    return pooled
