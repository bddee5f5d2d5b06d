"""Gradient clipping and Adam in one pass over the parameters, with Chainer's placing of epsilon."""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np

from repro.framework import Array, Chain, Variable
from repro.ops.kernels import kernels_for, parts

BETA1 = 0.9
BETA2 = 0.999
EPSILON = 1e-8
ALIGNMENT = 64  # of each parameter, in numbers. cuBLAS has slower kernels for matrices that are not aligned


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
        self.kernels = kernels_for(self.xp)
        sizes = [ALIGNMENT * parts(parameter.size, ALIGNMENT) for parameter in self.parameters]
        *self.starts, total = accumulate(sizes, initial=0)
        self.values, self.m, self.v = self.xp.zeros((3, total), self.parameters[0].dtype)
        for parameter, view in zip(self.parameters, self._views(self.values), strict=True):
            view[...] = parameter.array
            parameter.array = view
        most = self.kernels.ADAM_BLOCK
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
        with self.kernels.one_blas_thread():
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
        self.kernels.adam_update(gradients, self.blocks, self.values, self.m, self.v, self.clip_norm, rate)
