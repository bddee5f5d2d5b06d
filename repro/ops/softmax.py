"""The softmax over words: fused with the output layer for training, and with top-k for decoding."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from repro.framework import Array, Variable, array_module, to_host
from repro.ops import cpu
from repro.ops.kernels import Kernel
from repro.ops.node import FusedNode
from repro.ops.products import PackedMatmul, product
from repro.ops.threads import in_parts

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
    for (int k = 0; k < count; k++) {
        T mine = MINUS_INFINITY;
        int place = 0;
        EACH(j, words) if (x[j] > mine) { mine = x[j]; place = j; }
        T best = BLOCK_MAX(mine);
        int word = -BLOCK_MAX(mine == best ? -place : -words);  // the lowest id wins a tie
        if (threadIdx.x == 0) {
            found[row * 2 * count + k] = word;
            found[row * 2 * count + count + k] = best - peak - log(total);
        }
        if (word % THREADS == threadIdx.x) x[word] = MINUS_INFINITY;
    }
    """,
)


class _WordLoss(FusedNode):
    def __init__(self, targets: np.ndarray, loss_weights: np.ndarray) -> None:
        self.targets = targets
        self.loss_weights = loss_weights

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array]:
        self.states, self.weights, bias = inputs
        xp = array_module(bias)
        # The logits turn, in place, into (softmax - one-hot) * total: the gradient, but for a row's scale.
        self.errors = product(self.states, self.weights.T, bias if xp is np else None)
        self.totals, costs = xp.empty((2, len(self.states)), bias.dtype)
        targets = xp.asarray(self.targets.astype(np.int32))
        if xp is np:
            work = partial(cpu.rows.cross_entropy, self.errors, targets, self.totals, costs)
            in_parts(work, len(costs), self.errors.size)
        else:
            _cross_entropy(len(costs), self.errors, bias, targets, len(bias), self.totals, costs)
        self.loss_weights = xp.asarray(self.loss_weights.astype(bias.dtype))
        return (xp.asarray((costs * self.loss_weights).sum()),)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        scale = (upstream[0] * self.loss_weights / self.totals)[:, None]
        d_states = product(self.errors, self.weights)
        d_states *= scale
        return d_states, product(self.errors.T, self.states * scale), (scale.T @ self.errors)[0]


def word_loss(states: Variable, output: Variable, targets: np.ndarray, loss_weights: np.ndarray) -> Variable:
    """The sum over rows of loss weight * -log softmax(output(state))[target]. `output` is a Linear link."""
    return _WordLoss(targets, loss_weights).apply((states, output.W, output.b))[0]


class OutputLayer:
    """A Linear link, ready for every step of a search."""

    def __init__(self, output: Variable) -> None:
        self.bias = output.b.array
        self.xp = array_module(output.b.array)
        self.logits = PackedMatmul(output.W.array.T, self.bias if self.xp is np else None)

    def top_words(self, states: Array, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's likeliest words and their log probabilities, (rows, count) on the host, best first."""
        logits = self.logits(states)
        count = min(count, len(self.bias))
        found = self.xp.empty((len(logits), 2, count), logits.dtype)  # ids are exact in a float
        if self.xp is np:
            in_parts(partial(cpu.rows.top_words, logits, found), len(logits), logits.size)
        else:
            _top_words(len(logits), logits, self.bias, len(self.bias), count, found)
        found = to_host(found)
        return found[:, 0].astype(np.int64), found[:, 1]
