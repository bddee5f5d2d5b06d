"""Gradient clipping and Adam in one pass over a flat buffer, with Chainer's placing of epsilon."""

import math
from collections.abc import Sequence

import numpy as np

from repro.framework import Array, Variable, array_module
from repro.ops.kernels import elementwise
from repro.ops.threads import in_parts

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
PIECE = 1 << 15  # numbers; the five arrays of one piece stay in the cache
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


class ClippedAdam:
    """Moves the parameters into one buffer, of which each stays a view. Place the model first."""

    def __init__(self, parameters: Sequence[Variable], learning_rate: float, clip_norm: float) -> None:
        self.parameters, self.learning_rate, self.clip_norm = parameters, learning_rate, clip_norm
        self.xp = array_module(parameters[0].array)
        self.values = self.xp.concatenate([parameter.array.ravel() for parameter in parameters])
        self.m, self.v = self.xp.zeros_like(self.values), self.xp.zeros_like(self.values)
        self.steps = 0
        self.starts = np.cumsum([0, *(parameter.size for parameter in parameters)]).tolist()[:-1]
        for parameter, start in zip(parameters, self.starts, strict=True):
            parameter.array = self.values[start : start + parameter.size].reshape(parameter.shape)

    def update(self, loss: Variable) -> Array:
        """One step downhill. Returns the squared norm of the gradient before clipping, on the device."""
        for parameter in self.parameters:
            parameter.cleargrad()
        loss.backward()
        xp = self.xp
        gradients = [xp.zeros(p.size, p.dtype) if p.grad is None else p.grad.ravel() for p in self.parameters]
        self.steps += 1
        rate = self.learning_rate * math.sqrt(1 - BETA2**self.steps) / (1 - BETA1**self.steps)
        if xp is np:
            return self._update_on_cpu(gradients, rate)
        flat = xp.concatenate(gradients)
        squared_norm = xp.square(flat).sum()
        _update(flat, squared_norm, self.clip_norm, rate, self.values, self.m, self.v)
        return squared_norm

    def _update_on_cpu(self, gradients: Sequence[np.ndarray], rate: float) -> Array:
        pieces = [
            (start + offset, gradient[offset : offset + PIECE])
            for start, gradient in zip(self.starts, gradients, strict=True)
            for offset in range(0, len(gradient), PIECE)
        ]
        squared_norm = sum(float(np.vdot(piece, piece)) for _, piece in pieces)
        shrink = 1 / max(1.0, math.sqrt(squared_norm) / self.clip_norm)

        def step(part: slice) -> None:
            scratch = np.empty(PIECE, self.values.dtype)
            for start, gradient in pieces[part]:
                span, work = slice(start, start + len(gradient)), scratch[: len(gradient)]
                value, m, v = self.values[span], self.m[span], self.v[span]
                m *= BETA1
                m += np.multiply(gradient, (1 - BETA1) * shrink, out=work)
                np.square(work, out=work)
                work *= (1 - BETA2) / (1 - BETA1) ** 2
                v *= BETA2
                v += work
                np.sqrt(v, out=work)
                work += EPSILON
                np.divide(m, work, out=work)
                work *= rate
                value -= work

        in_parts(step, len(pieces), len(self.values))
        return np.float64(squared_norm)
