"""The two losses, and the softmax of the search, which has much in common with the word loss."""

from collections.abc import Callable

import numpy as np

from repro.framework import Array, cuda
from repro.ops.gpu.arrays import column_sums, send
from repro.ops.gpu.compiling import Kernel
from repro.ops.gpu.products import PackedMatmul, product
from repro.ops.kernels import StepFunction

_NORMALISER = """
    T* x = logits + row * words;
    T peak = MINUS_INFINITY, total = 0;
    EACH(j, words) { x[j] += bias[j]; peak = max(peak, x[j]); }
    peak = BLOCK_MAX(peak);
    EACH(j, words) total += exp(x[j] - peak);
    total = BLOCK_SUM(total);
"""
_cross_entropy = Kernel(
    "cross_entropy",
    "T* logits, const T* bias, const int* targets, int words, T* totals, T* costs",
    _NORMALISER
    + """
    EACH(j, words) {
        if (j == targets[row]) { totals[row] = total; costs[row] = log(total) + peak - x[j]; }
        x[j] = exp(x[j] - peak) - (j == targets[row] ? total : (T)0);
    }
    """,
)
_top_words = Kernel(
    "top_words",
    "T* logits, const T* bias, int words, int count, T* found",
    _NORMALISER
    + """
    T mine;  // the best of this thread's words, until it is taken
    int place;
    bool taken = true;
    for (int k = 0; k < count; k++) {
        if (taken) {
            mine = MINUS_INFINITY;
            place = 0;
            EACH(j, words) if (x[j] > mine) { mine = x[j]; place = j; }
        }
        T best = BLOCK_MAX(mine);
        int word = -BLOCK_MAX(mine == best ? -place : -words);  // the lowest id wins a tie
        if (threadIdx.x == 0) {
            found[row * 2 * count + k] = word;
            found[row * 2 * count + count + k] = best - peak - log(total);
        }
        taken = word % THREADS == threadIdx.x;
        if (taken) x[word] = MINUS_INFINITY;
    }
    """,
)
# In the next two kernels, a block has one caption. `shares` are the captions' shares of the loss.
_distance = Kernel(
    "cycle_distance",
    "const T* direct, T* errors, T* shares, int size, int squared",
    """
    T sum = 0;
    EACH(j, size) {
        T error = errors[row * size + j] = direct[row * size + j] - errors[row * size + j];
        sum += error * error;
    }
    sum = BLOCK_SUM(sum);
    if (threadIdx.x == 0) shares[row] = (squared ? sum : sqrt(sum + (T)1e-16)) / gridDim.x;
    """,
)
_distance_gradient = Kernel(
    "cycle_gradient",
    "const T* errors, const T* shares, const T* d_loss, T* d_direct, T* d_indirect, int size, int squared",
    """
    T scale = d_loss[0] / gridDim.x * (squared ? 2 : 1 / (shares[row] * gridDim.x));
    EACH(j, size) d_indirect[row * size + j] = -(d_direct[row * size + j] = scale * errors[row * size + j]);
    """,
)


def cross_entropy(
    states: Array, weights: Array, bias: Array, targets: np.ndarray
) -> tuple[Array, Array, Array]:
    errors = product(states, weights.T)
    totals, costs = cuda.cupy.empty((2, len(states)), bias.dtype)
    _cross_entropy(len(costs), errors, bias, send(bias, targets, np.int32), len(bias), totals, costs)
    return errors, totals, costs


class OutputLayer:
    def __init__(self, weights: Array, bias: Array) -> None:
        self.bias = bias
        self.logits = PackedMatmul(weights.T)

    def bind(self, states: Array, count: int) -> tuple[Array, list[StepFunction]]:
        words = len(self.bias)
        logits = cuda.cupy.empty((len(states), words), states.dtype)
        found = cuda.cupy.empty((len(states), 2, min(count, words)), states.dtype)
        top_words = _top_words.bind(logits, self.bias, words, found.shape[2], found)
        return found, [self.logits.bind(states, logits), top_words]


def cycle_distance(
    direct: Array, indirect: Array, squared: bool
) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
    errors = indirect
    count = len(direct)
    size = direct.size // count
    shares = cuda.cupy.empty(count, direct.dtype)
    _distance(count, cuda.cupy.ascontiguousarray(direct), errors, shares, size, squared)

    def gradient(d_loss: Array) -> tuple[Array, Array]:
        d_direct, d_indirect = cuda.cupy.empty_like(errors), cuda.cupy.empty_like(errors)
        _distance_gradient(count, errors, shares, d_loss, d_direct, d_indirect, size, squared)
        return d_direct, d_indirect

    return column_sums(shares), gradient
