"""A GPU kernel, which compiles on first use, for float32 or float64 as `T`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from repro.framework import Array, cuda
from repro.models.packing import Step

LANES = 32  # the threads of a warp
WARPS = 8  # the warps of a block
THREADS = LANES * WARPS
StepFunction = Callable[[Step], None]

_PRELUDE = (
    f"const int LANES = {LANES}, WARPS = {WARPS}, THREADS = {THREADS};"
    + """
#define LANE (threadIdx.x % LANES)
#define WARP (threadIdx.x / LANES)
#define EACH(j, count) for (int j = threadIdx.x; j < (count); j += THREADS)
#define UNROLLED(k, count) _Pragma("unroll") for (int k = 0; k < (count); k++)
#define MINUS_INFINITY ((T)__int_as_float(0xff800000))

__device__ T sigmoid(T x) { return tanh(x * (T)0.5) * (T)0.5 + (T)0.5; }

// Every thread of the warp or block calls these, and every thread gets the result.
template <bool maximum, typename V> __device__ V across_warp(V value) {
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        V other = __shfl_xor_sync(0xffffffff, value, distance);
        value = maximum ? max(value, other) : value + other;
    }
    return value;
}
// Combines the values of the threads that have one lane in different warps.
template <bool maximum, typename V> __device__ V across_warps(V value) {
    __shared__ V values[WARPS][LANES];
    values[WARP][LANE] = value;
    __syncthreads();
    value = values[0][LANE];
    for (int w = 1; w < WARPS; w++) value = maximum ? max(value, values[w][LANE]) : value + values[w][LANE];
    __syncthreads();
    return value;
}
#define WARP_SUM(value) across_warp<false>(value)
#define WARP_MAX(value) across_warp<true>(value)
#define LANE_SUM(value) across_warps<false>(value)
#define BLOCK_SUM(value) across_warps<false>(WARP_SUM(value))
#define BLOCK_MAX(value) across_warps<true>(WARP_MAX(value))
"""
)


def parts(count: int, size: int) -> int:
    return -(-count // size)


class Kernel:
    """A kernel with one block of threads for each `part` of each `row`.

    Its arguments are contiguous arrays that do not overlap, None for a null pointer, ints and NumPy scalars.
    The first one's type is `T`. On a step's rows, `rank` is the row's place in the step, and the sentence
    has another step if `rank < next_size`.
    """

    def __init__(self, name: str, parameters: str, body: str, helpers: str = "") -> None:
        self.name = f"repro_{name}"
        parameters = parameters.replace("*", "* __restrict__")
        self.source = f"""{_PRELUDE}{helpers}
            extern "C" __global__ void __launch_bounds__(THREADS)
            {self.name}({parameters}, long long first_row, long long next_size) {{
                const int rank = blockIdx.x, part = blockIdx.y;
                const long long row = first_row + rank;
                {body}
            }}"""
        self.compiled: dict[np.dtype, Any] = {}

    def bind(self, *arguments: Array, parts: int = 1) -> StepFunction:
        """Check and convert the arguments once, for a launch on each step's rows."""
        dtype = arguments[0].dtype
        if dtype not in self.compiled:
            typedef = f"typedef {'float' if dtype == np.float32 else 'double'} T;"
            self.compiled[dtype] = cuda.cupy.RawKernel(typedef + self.source, self.name)
        kernel = self.compiled[dtype]
        constants = list(arguments)
        for place, argument in enumerate(arguments):
            if isinstance(argument, int):
                constants[place] = np.int32(argument)
            elif argument is not None and not argument.flags.c_contiguous:
                raise ValueError(f"the kernel {self.name} needs contiguous arrays")
        return lambda step: kernel((step.size, parts), (THREADS,), (*constants, step.first, step.next_size))

    def __call__(self, rows: int, *arguments: Array, parts: int = 1) -> None:
        self.bind(*arguments, parts=parts)(Step(0, rows))
