"""The kernels that make one pass over rows of numbers: of embeddings, words, features and parameters."""

import math

import numpy as np
from numpy import ndarray

from repro.ops.cpu.compiling import MINUS_INFINITY, ONE, ZERO, exp, kernel, largest

# A float16's sign, exponent and fraction, moved to their places in a float32, give 2^-112 of its value.
KEPT_BITS = -0x70002000
RESCALE = np.float32(2.0**112)
# The moments of a rare word's embedding decay to subnormal numbers, which are slow.
LEAST_MOMENT = np.float32(1e-30)


@kernel
def sum_groups(
    rows: ndarray, members: ndarray, starts: ndarray, totals: ndarray, first: int, last: int
) -> None:
    for group in range(first, last):
        totals[group] = 0
        for member in members[starts[group] : starts[group + 1]]:
            for j in range(rows.shape[1]):
                totals[group, j] += rows[member, j]


@kernel
def cross_entropy(
    logits: ndarray, targets: ndarray, totals: ndarray, costs: ndarray, first: int, last: int
) -> None:
    for row in range(first, last):
        x = logits[row]
        total = ZERO
        peak = largest(x)
        at_target = x[targets[row]]
        for j in range(len(x)):
            x[j] = exp(x[j] - peak)
            total += x[j]
        totals[row] = total
        costs[row] = math.log(total) + (peak - at_target)
        x[targets[row]] -= total


@kernel
def top_words(logits: ndarray, found: ndarray, first: int, last: int) -> None:
    for row in range(first, last):
        x = logits[row]
        words = found[row, 0]
        values = found[row, 1]
        worst = MINUS_INFINITY
        words[:] = 0
        values[:] = worst
        for j in range(len(x)):
            if x[j] > worst:  # the lowest id wins a tie
                rank = len(words) - 1
                while rank and x[j] > values[rank - 1]:
                    words[rank] = words[rank - 1]
                    values[rank] = values[rank - 1]
                    rank = rank - 1
                words[rank] = j
                values[rank] = x[j]
                worst = values[-1]
        peak = values[0]
        total = ZERO
        for j in range(len(x)):
            total += exp(x[j] - peak)
        for rank in range(len(words)):
            values[rank] = values[rank] - peak - math.log(total)


@kernel
def to_float32(halves: ndarray, out: ndarray, first: int, last: int) -> None:
    """From the bits of finite float16s, as int16s."""
    halves = halves[first:last]
    out = out[first:last]
    for j in range(len(out)):
        out[j] = np.int32((halves[j] << 13) & KEPT_BITS).view(np.float32) * RESCALE


@kernel
def sum_of_squares(x: ndarray) -> float:
    total = ZERO
    for j in range(len(x)):
        total += x[j] * x[j]
    return float(total)


@kernel
def adam(gradient: ndarray, value: ndarray, m: ndarray, v: ndarray, constants: ndarray) -> None:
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
