"""Gradient clipping and Adam in one pass over the parameters, with Chainer's placing of epsilon."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from repro.framework import Array, Chain, Variable
from repro.ops import cpu
from repro.ops.arrays import send
from repro.ops.kernels import Kernel, parts
from repro.ops.threads import in_parts, one_blas_thread

BETA1 = 0.9
BETA2 = 0.999
EPSILON = 1e-8
PIECE = 1 << 19  # numbers, for one call of a CPU kernel
BLOCK = 1 << 13  # numbers, for one block of a GPU's threads
ALIGNMENT = 64  # of each parameter, in numbers. cuBLAS has slower kernels for matrices that are not aligned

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


class FusedAdam:
    """Stands in for Chainer's Adam with its GradientClipping hook, and serializes as they do.

    It moves the parameters into one buffer, of which each stays a view. Place the link first.
    """

    def __init__(self, target: Chain, learning_rate: float, clip_norm: float) -> None:
        self.target = target
        self.learning_rate = learning_rate
        self.clip_norm = clip_norm
        self.t = 0
        self.names, self.parameters = zip(*sorted(target.namedparams()), strict=True)
        self.xp = self.parameters[0].xp
        sizes = [ALIGNMENT * parts(parameter.size, ALIGNMENT) for parameter in self.parameters]
        *self.starts, total = accumulate(sizes, initial=0)
        self.values, self.m, self.v = self.xp.zeros((3, total), self.parameters[0].dtype)
        for parameter, view in zip(self.parameters, self._views(self.values), strict=True):
            view[...] = parameter.array
            parameter.array = view
        most = PIECE if self.xp is np else BLOCK
        blocks = [
            (number, offset, self.starts[number] + offset, min(most, parameter.size - offset))
            for number, parameter in enumerate(self.parameters)
            for offset in range(0, parameter.size, most)
        ]
        self.blocks = self.xp.asarray(blocks, np.int64)

    def _views(self, flat: Array) -> list[Array]:
        places = zip(self.parameters, self.starts, strict=True)
        return [flat[start : start + parameter.size].reshape(parameter.shape) for parameter, start in places]

    def serialize(self, serializer: Any) -> None:
        self.t = serializer("t", self.t)
        for name, m, v in zip(self.names, self._views(self.m), self._views(self.v), strict=True):
            serializer[name]("m", m)
            serializer[name]("v", v)

    def update(self, lossfun: Callable[..., Variable], *arguments: object) -> None:
        xp = self.xp
        with one_blas_thread(xp):
            loss = lossfun(*arguments)
            for parameter in self.parameters:
                parameter.cleargrad()
            loss.backward()
        gradients = [
            xp.zeros(p.size, p.dtype) if (gradient := p.grad) is None else xp.ascontiguousarray(gradient)
            for p in self.parameters
        ]
        self.t += 1
        rate = self.learning_rate * math.sqrt(1 - BETA2**self.t) / (1 - BETA1**self.t)
        if xp is np:
            self._update_on_cpu(gradients, rate)
        else:
            self._update_on_gpu(gradients, rate)

    def _update_on_gpu(self, gradients: Sequence[Array], rate: float) -> None:
        count = len(self.blocks)
        addresses = send(self.values, np.array([gradient.data.ptr for gradient in gradients]), np.int64)
        inputs = self.xp.empty(count, self.values.dtype), self.blocks, addresses
        _squares(count, *inputs)
        _update(count, *inputs, self.values, self.m, self.v, self.clip_norm, rate)

    def _update_on_cpu(self, gradients: Sequence[np.ndarray], rate: float) -> None:
        pieces = [
            (start, gradients[number].ravel()[offset : offset + size])
            for number, offset, start, size in self.blocks.tolist()
        ]
        squares = np.empty(len(pieces))

        def measure(first: int, last: int) -> None:
            squares[first:last] = [cpu.rows.sum_of_squares(piece) for _, piece in pieces[first:last]]

        def step(first: int, last: int) -> None:
            for start, piece in pieces[first:last]:
                cpu.rows.adam(piece, self.values[start:], self.m[start:], self.v[start:], constants)

        in_parts(measure, len(pieces), len(self.values))
        shrink = 1 / max(1.0, math.sqrt(squares.sum()) / self.clip_norm)
        constants = np.array([shrink, rate, 1 - BETA1, 1 - BETA2, EPSILON], self.values.dtype)
        in_parts(step, len(pieces), len(self.values))
