"""Matrix products, by cuBLAS itself. It takes a block of a wider array as it lies, where CuPy would copy."""

from functools import cache

import numpy as np

from repro.framework import Array, cuda
from repro.models.packing import Step
from repro.ops.kernels import StepFunction
from repro.processes import precision

# cuBLAS reads the factors 1 and 0 from the host's memory.
_ONE_AND_ZERO = {size: np.array([1, 0], f"f{size}") for size in (4, 8)}


def _layout(array: Array) -> tuple[int, int] | None:
    """Whether the matrix in the last two axes is transposed, and its leading dimension, if it has one."""
    rows, columns = array.shape[-2:]
    size = array.itemsize
    down, across = array.strides[-2:]
    if (across == size or columns == 1) and (down >= columns * size or rows == 1):
        return 0, down // size if rows > 1 else columns
    if (down == size or rows == 1) and (across >= rows * size or columns == 1):
        return 1, across // size if columns > 1 else rows
    return None


def _for_cublas(array: Array) -> Array:
    return array if _layout(array) else array.copy()


@cache
def _arithmetic(dtype: np.dtype) -> tuple[int, int, int, int]:
    """Return cuBLAS's names for the type of the data and of the arithmetic, and the addresses of 1 and 0."""
    cublas = cuda.cupy.cuda.cublas
    runtime = cuda.cupy.cuda.runtime
    one = _ONE_AND_ZERO[dtype.itemsize].ctypes.data
    if dtype == np.float64:
        return runtime.CUDA_R_64F, cublas.CUBLAS_COMPUTE_64F, one, one + 8
    arithmetic = cublas.CUBLAS_COMPUTE_32F_FAST_TF32 if precision() == "tf32" else cublas.CUBLAS_COMPUTE_32F
    return runtime.CUDA_R_32F, arithmetic, one, one + 4


def _bind_cublas(x: Array, matrix: Array, out: Array, carried: bool = False) -> StepFunction:
    """For matrices, or for stacks of them. cuBLAS is column-major, so it computes out.T = matrix.T @ x.T."""
    layouts = _layout(x), _layout(matrix), _layout(out)
    match layouts:
        case (x_op, x_ld), (matrix_op, matrix_ld), (0, out_ld) if x.dtype == matrix.dtype == out.dtype:
            pass
        case _:
            raise ValueError(f"cuBLAS cannot take the layouts {layouts}, or mixed types")
    cublas = cuda.cupy.cuda.cublas
    kind, arithmetic, one, zero = _arithmetic(x.dtype)
    handle = cuda.cupy.cuda.device.get_cublas_handle()
    algorithm = cublas.CUBLAS_GEMM_DEFAULT
    size = x.itemsize
    depth, width = matrix.shape[-2:]
    x_row = x.strides[-2]
    out_row = 0 if carried else out.strides[-2]

    def multiply(step: Step) -> None:
        first, rows, _ = step
        cublas.gemmEx(
            handle, matrix_op, x_op, width, rows, depth, one,
            matrix.data.ptr, kind, matrix_ld,
            x.data.ptr + first * x_row, kind, x_ld, zero,
            out.data.ptr + first * out_row, kind, out_ld,
            arithmetic, algorithm,
        )  # fmt: skip

    def multiply_stacks(step: Step) -> None:
        first, rows, _ = step
        cublas.gemmStridedBatchedEx(
            handle, matrix_op, x_op, width, rows, depth, one,
            matrix.data.ptr, kind, matrix_ld, matrix.strides[0] // size,
            x.data.ptr + first * x_row, kind, x_ld, x.strides[0] // size, zero,
            out.data.ptr + first * out_row, kind, out_ld, out.strides[0] // size,
            len(matrix), arithmetic, algorithm,
        )  # fmt: skip

    return multiply if matrix.ndim == 2 else multiply_stacks


def product(x: Array, matrix: Array, bias: Array = None, out: Array = None) -> Array:
    """For matrices, or for stacks of them."""
    if out is None:
        out = cuda.cupy.ndarray((*x.shape[:-1], matrix.shape[-1]), x.dtype)
    step = Step(0, x.shape[-2])
    try:
        _bind_cublas(x, matrix, out)(step)
    except ValueError:  # which is rare, so the layouts are not looked at twice
        _bind_cublas(_for_cublas(x), _for_cublas(matrix), out)(step)
    if bias is not None:
        out += bias
    return out


def batched_product(x: Array, matrices: Array) -> Array:
    return product(x, matrices)


class PackedMatmul:
    def __init__(self, matrix: Array, bias: Array = None) -> None:
        self.width = matrix.shape[1]
        self.bias = bias
        self.matrix = _for_cublas(matrix)

    def __call__(self, x: Array, out: Array = None) -> Array:
        return product(x, self.matrix, self.bias, out)

    def bind(self, x: Array, out: Array, carried: bool = False) -> StepFunction:
        if self.bias is not None:
            raise ValueError("a bound product has no bias")
        return _bind_cublas(x, self.matrix, out, carried)


def bind_batched(x: Array, matrices: Array, out: Array, carried: bool = False) -> StepFunction:
    return _bind_cublas(x.swapaxes(0, 1), matrices, out.swapaxes(0, 1), carried)
