"""Gradient clipping and Adam, in two launches for all parameters."""

from collections.abc import Sequence

import numpy as np

from repro.framework import Array, cuda
from repro.ops.adam import BETA1, BETA2, EPSILON
from repro.ops.gpu.arrays import send
from repro.ops.gpu.compiling import Kernel

ADAM_BLOCK = 1 << 13  # numbers, for one block of threads

# A block's row of `blocks` has its parameter, its start in that and in the flat buffers, and its size.
_FIND_BLOCK = """
    const long long* block = blocks + 4 * row;
    const T* gradient = (const T*)addresses[block[0]] + block[1];
    long long start = block[2];
    int size = block[3];
"""
_squares = Kernel(
    "sum_of_squares",
    "T* squares, const long long* blocks, const long long* addresses",
    _FIND_BLOCK
    + """
    T sum = 0;
    EACH(j, size) sum += gradient[j] * gradient[j];
    sum = BLOCK_SUM(sum);
    if (threadIdx.x == 0) squares[row] = sum;
    """,
)
_update = Kernel(
    "adam",
    "const T* squares, const long long* blocks, const long long* addresses, T* values, T* m, T* v,"
    "T limit, T rate",
    _FIND_BLOCK
    + f"""
    T sum = 0;
    EACH(j, gridDim.x) sum += squares[j];
    T excess = max((T)1, sqrt(BLOCK_SUM(sum)) / limit);
    EACH(j, size) {{
        long long i = start + j;
        T g = gradient[j], first = m[i], second = v[i], value = values[i];
        g /= excess;
        first = (T){BETA1} * first + (T){1 - BETA1} * g;
        second = (T){BETA2} * second + (T){1 - BETA2} * g * g;
        values[i] = value - rate * first / (sqrt(second) + (T){EPSILON});
        m[i] = first;
        v[i] = second;
    }}
    """,
)


def adam_update(
    gradients: Sequence[Array], blocks: Array, values: Array, m: Array, v: Array, limit: float, rate: float
) -> None:
    count = len(blocks)
    addresses = send(values, np.array([gradient.data.ptr for gradient in gradients]), np.int64)
    inputs = cuda.cupy.empty(count, values.dtype), blocks, addresses
    _squares(count, *inputs)
    _update(count, *inputs, values, m, v, limit, rate)
