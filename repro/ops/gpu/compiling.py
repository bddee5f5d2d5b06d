"""A GPU kernel, which compiles on first use, for float32 or float64 as `T`."""

import struct
from array import array
from typing import Any, NamedTuple

import numpy as np

from repro.framework import Array, cuda
from repro.models.packing import Step
from repro.ops.kernels import StepFunction

LANES = 32  # the threads of a warp
WARPS = 8  # the warps of a block
THREADS = LANES * WARPS
_CODES = {"int": "i4x", "float": "f4x", "double": "d", "Half": "Q"}  # for `struct`, in 8 bytes each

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


class _Compiled(NamedTuple):
    function: Any  # CuPy's, which keeps the code on the device
    layout: struct.Struct  # 8 bytes for each argument, and then the address of each


class Kernel:
    """A kernel with one block of threads for each `part` of each `row`.

    Its arguments are contiguous arrays that do not overlap, None for a null pointer, and numbers.
    The first one's type is `T`. On a step's rows, `rank` is the row's place in the step, and the sentence
    has another step if `rank < next_size`.
    """

    def __init__(self, name: str, parameters: str, body: str, helpers: str = "") -> None:
        self.name = f"repro_{name}"
        declarations = parameters.split(",")
        self.types = [declaration.split()[-2] for declaration in declarations]
        self.pointers = [place for place, kind in enumerate(self.types) if kind.endswith("*")]
        parameters = parameters.replace("*", "* __restrict__")
        self.source = f"""{_PRELUDE}{helpers}
            extern "C" __global__ void __launch_bounds__(THREADS)
            {self.name}({parameters}, long long first_row, long long next_size) {{
                const int rank = blockIdx.x, part = blockIdx.y;
                const long long row = first_row + rank;
                {body}
            }}"""
        self.compiled: dict[tuple[np.dtype, int], _Compiled] = {}  # by type and GPU

    def _compile(self, dtype: np.dtype) -> _Compiled:
        real = "float" if dtype == np.float32 else "double"
        function = cuda.cupy.RawKernel(f"typedef {real} T;{self.source}", self.name).kernel
        codes = ["Q" if "*" in kind else _CODES[real if kind == "T" else kind] for kind in self.types]
        return _Compiled(function, struct.Struct(f"={''.join(codes)}16x{len(codes) + 2}Q"))

    def bind(self, *arguments: Array, parts: int = 1) -> StepFunction:
        """Lay the arguments out as the driver reads them, once for a launch on each step's rows.

        A RawKernel would convert them again for each launch, which takes as long as the launch itself.
        """
        key = arguments[0].dtype, arguments[0].data.device_id
        if key not in self.compiled:
            self.compiled[key] = self._compile(key[0])
        function, layout = self.compiled[key]
        values = list(arguments)
        for place in self.pointers:
            x = values[place]
            if x is not None and not x._c_contiguous:  # as Chainer asks; `flags` is slower
                raise ValueError(f"the kernel {self.name} needs contiguous arrays")
            values[place] = 0 if x is None else x.data.ptr
        memory = array("q", bytes(layout.size))
        start = memory.buffer_info()[0]
        addresses = start + layout.size // 2
        layout.pack_into(memory, 0, *values, *range(start, addresses, 8))
        launch_kernel = cuda.cupy.cuda.driver.launchKernel
        stream = cuda.cupy.cuda.get_current_stream().ptr
        pointer = function.ptr

        def launch(step: Step, kept_alive: object = arguments) -> None:
            memory[len(values)], rows, memory[len(values) + 1] = step
            launch_kernel(pointer, rows, parts, 1, THREADS, 1, 1, 0, stream, addresses, 0)

        return launch

    def __call__(self, rows: int, *arguments: Array, parts: int = 1) -> None:
        self.bind(*arguments, parts=parts)(Step(0, rows))
