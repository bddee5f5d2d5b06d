"""Two ways to write a GPU kernel. Both compile on first use, for float32 or float64 as `T`."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from repro.framework import Array, cuda

THREADS = 128
_ROW_PRELUDE = """
typedef %(type)s T;
#define THREADS %(threads)d
#define EACH(j, count) for (int j = threadIdx.x; j < (count); j += THREADS)
#define MINUS_INFINITY ((T)__int_as_float(0xff800000))
// Every thread of the block calls this, and every thread gets the result.
template <bool maximum, typename V> __device__ V across_block(V value) {
    __shared__ V parts[THREADS];
    parts[threadIdx.x] = value;
    __syncthreads();
    for (int half = THREADS / 2; half > 0; half /= 2) {
        if (threadIdx.x < half) {
            V mine = parts[threadIdx.x], other = parts[threadIdx.x + half];
            parts[threadIdx.x] = maximum ? (other > mine ? other : mine) : mine + other;
        }
        __syncthreads();
    }
    value = parts[0];
    __syncthreads();
    return value;
}
#define BLOCK_SUM(value) across_block<false>(value)
#define BLOCK_MAX(value) across_block<true>(value)
"""
SIGMOID = "template <typename T> __device__ T sigmoid(T x) { return tanh(x * (T)0.5) * (T)0.5 + (T)0.5; }"


def elementwise(name: str, inputs: str, outputs: str, body: str) -> Callable[..., Any]:
    """One thread for each element, `i`."""

    @cache
    def compiled() -> Any:
        return cuda.cupy.ElementwiseKernel(inputs, outputs, body, f"repro_{name}", preamble=SIGMOID)

    return lambda *arguments, **options: compiled()(*arguments, **options)


def rowwise(name: str, parameters: str, body: str) -> Callable[..., None]:
    """One block of threads for each `row`. Call it with the row count, then contiguous arrays and ints."""

    @cache
    def compiled(dtype: np.dtype) -> Any:
        prelude = _ROW_PRELUDE % {"type": "float" if dtype == np.float32 else "double", "threads": THREADS}
        function = f'extern "C" __global__ void repro_{name}({parameters})'
        source = f"{prelude}{function} {{ const long long row = blockIdx.x; {body} }}"
        return cuda.cupy.RawKernel(source, f"repro_{name}")

    def launch(rows: int, *arguments: Array) -> None:
        if not all(isinstance(argument, int) or argument.flags.c_contiguous for argument in arguments):
            raise ValueError(f"the kernel {name} needs contiguous arrays")
        typed = tuple(np.int32(argument) if isinstance(argument, int) else argument for argument in arguments)
        compiled(arguments[0].dtype)((rows,), (THREADS,), typed)

    return launch
