"""Gradient clipping and Adam in one pass over a flat buffer, with Chainer's placing of epsilon."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from repro.framework import Array, Chain, Variable
from repro.ops import cpu
from repro.ops.kernels import elementwise
from repro.ops.threads import in_parts, one_blas_thread

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
PIECE = 1 << 19  # numbers, for one call of a CPU kernel
_update = elementwise(
    "adam",
    "T gradient, T squared_norm, T limit, T rate",
    "T value, T m, T v",
    f"""
    T g = gradient / max((T)1, sqrt(squared_norm) / limit);
    m = (T){BETA1} * m + (T){1 - BETA1} * g;
    v = (T){BETA2} * v + (T){1 - BETA2} * g * g;
    value -= rate * m / (sqrt(v) + (T){EPSILON});
    """,
)


class FusedAdam:
    """Stands in for Chainer's Adam with its GradientClipping hook, and serializes as they do.

    It moves the parameters into one buffer, of which each stays a view. Place the link first.
    """

    def __init__(self, target: Chain, learning_rate: float, clip_norm: float) -> None:
        self.target, self.learning_rate, self.clip_norm = target, learning_rate, clip_norm
        self.names, self.parameters = zip(*sorted(target.namedparams()), strict=True)
        self.xp, self.t = self.parameters[0].xp, 0
        self.values = self.xp.concatenate([parameter.array.ravel() for parameter in self.parameters])
        self.m, self.v = self.xp.zeros_like(self.values), self.xp.zeros_like(self.values)
        self.starts = np.cumsum([0, *(parameter.size for parameter in self.parameters)]).tolist()[:-1]
        for parameter, view in zip(self.parameters, self._views(self.values), strict=True):
            parameter.array = view

    def _views(self, flat: Array) -> list[Array]:
        places = zip(self.parameters, self.starts, strict=True)
        return [flat[start : start + parameter.size].reshape(parameter.shape) for parameter, start in places]

    def serialize(self, serializer: Any) -> None:
        self.t = serializer("t", self.t)
        for name, m, v in zip(self.names, self._views(self.m), self._views(self.v), strict=True):
            serializer[name]("m", m)
            serializer[name]("v", v)

    @one_blas_thread()
    def update(self, lossfun: Callable[..., Variable], *arguments: object) -> None:
        loss = lossfun(*arguments)
        self.target.cleargrads()
        loss.backward()
        xp = self.xp
        gradients = [xp.zeros(p.size, p.dtype) if p.grad is None else p.grad.ravel() for p in self.parameters]
        self.t += 1
        rate = self.learning_rate * math.sqrt(1 - BETA2**self.t) / (1 - BETA1**self.t)
        if xp is np:
            self._update_on_cpu(gradients, rate)
        else:
            flat = xp.concatenate(gradients)
            _update(flat, xp.square(flat).sum(), self.clip_norm, rate, self.values, self.m, self.v)

    def _update_on_cpu(self, gradients: Sequence[np.ndarray], rate: float) -> None:
        pieces = [
            (start + offset, gradient[offset : offset + PIECE])
            for start, gradient in zip(self.starts, gradients, strict=True)
            for offset in range(0, len(gradient), PIECE)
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
