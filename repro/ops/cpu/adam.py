"""Gradient clipping and Adam, in two passes over the parameters."""

import math
from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from repro.ops.adam import BETA1, BETA2, EPSILON
from repro.ops.cpu.compiling import ONE, ZERO, kernel
from repro.ops.cpu.threads import in_parts

ADAM_BLOCK = 1 << 19  # numbers, for one call of a kernel
# The moments of a rare word's embedding decay to subnormal numbers, which are slow.
LEAST_MOMENT = np.float32(1e-30)


@kernel
def _sum_of_squares(x: ndarray) -> float:
    total = ZERO
    for j in range(len(x)):
        total += x[j] * x[j]
    return float(total)


@kernel
def _adam(gradient: ndarray, value: ndarray, m: ndarray, v: ndarray, constants: ndarray) -> None:
    shrink, rate, new1, new2, epsilon = constants
    for j in range(len(gradient)):
        g = gradient[j] * shrink
        first = (ONE - new1) * m[j] + new1 * g
        second = (ONE - new2) * v[j] + new2 * g * g
        first = ZERO if abs(first) < LEAST_MOMENT else first
        second = ZERO if second < LEAST_MOMENT else second
        m[j] = first
        v[j] = second
        value[j] -= rate * first / (math.sqrt(second) + epsilon)


def adam_update(
    gradients: Sequence[ndarray],
    blocks: ndarray,
    values: ndarray,
    m: ndarray,
    v: ndarray,
    limit: float,
    rate: float,
) -> None:
    """Update the flat buffers, after clipping the gradients' norm to `limit`.

    A row of `blocks` has a parameter's number, a start in that and in the buffers, and a size.
    """
    pieces = [
        (start, gradients[number].ravel()[offset : offset + size])
        for number, offset, start, size in blocks.tolist()
    ]
    squares = np.empty(len(pieces))

    def measure(first: int, last: int) -> None:
        squares[first:last] = [_sum_of_squares(piece) for _, piece in pieces[first:last]]

    def step(first: int, last: int) -> None:
        for start, piece in pieces[first:last]:
            _adam(piece, values[start:], m[start:], v[start:], constants)

    in_parts(measure, len(pieces), len(values))
    shrink = 1 / max(1.0, math.sqrt(squares.sum()) / limit)
    constants = np.array([shrink, rate, 1 - BETA1, 1 - BETA2, EPSILON], values.dtype)
    in_parts(step, len(pieces), len(values))
