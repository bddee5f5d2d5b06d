"""The softmax over words: fused with the output layer for training, and with top-k for decoding."""

from collections.abc import Sequence

import numpy as np

from repro.framework import Array, Variable, array_module
from repro.ops.kernels import rowwise
from repro.ops.node import FusedNode
from repro.ops.threads import in_parts

_NORMALISER = """
    T* x = logits + row * words;
    T peak = MINUS_INFINITY, total = 0;
    EACH(j, words) { x[j] += bias[j]; peak = max(peak, x[j]); }
    peak = BLOCK_MAX(peak);
    EACH(j, words) total += exp(x[j] - peak);
    total = BLOCK_SUM(total);
"""
_cross_entropy = rowwise(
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
_top_words = rowwise(
    "top_words",
    "T* logits, const T* bias, int words, int count, T* found",
    _NORMALISER
    + """
    for (int rank = 0; rank < count; rank++) {
        T mine = MINUS_INFINITY;
        int place = 0;
        EACH(j, words) if (x[j] > mine) { mine = x[j]; place = j; }
        T best = BLOCK_MAX(mine);
        int word = -BLOCK_MAX(mine == best ? -place : -words);  // the lowest id wins a tie
        if (threadIdx.x == 0) {
            found[row * 2 * count + rank] = word;
            found[row * 2 * count + count + rank] = best - peak - log(total);
            x[word] = MINUS_INFINITY;
        }
        __syncthreads();
    }
    """,
)


class _WordLoss(FusedNode):
    def __init__(self, targets: np.ndarray, shares: np.ndarray) -> None:
        self.targets, self.shares = targets, shares

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array]:
        self.states, self.weights, bias = inputs
        xp = array_module(bias)
        # The logits turn, in place, into (softmax - one-hot) * total: the gradient, but for a row's scale.
        self.errors = self.states @ self.weights.T
        self.totals, costs = xp.empty((2, len(self.states)), bias.dtype)
        if xp is np:

            def work(rows: slice) -> None:
                x, targets = self.errors[rows], self.targets[rows]
                at_target = np.arange(len(x)), targets
                x += bias
                x -= x.max(1, keepdims=True)
                target_logits = x[at_target]
                self.totals[rows] = np.exp(x, out=x).sum(1)
                costs[rows] = np.log(self.totals[rows]) - target_logits
                x[at_target] -= self.totals[rows]

            in_parts(work, len(costs), self.errors.size)
        else:
            targets = xp.asarray(self.targets.astype(np.int32))
            _cross_entropy(len(costs), self.errors, bias, targets, len(bias), self.totals, costs)
        self.shares = xp.asarray(self.shares.astype(bias.dtype))
        return (xp.asarray((costs * self.shares).sum()),)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        scale = (upstream[0] * self.shares / self.totals)[:, None]
        d_states = self.errors @ self.weights
        d_states *= scale
        return d_states, self.errors.T @ (self.states * scale), (scale.T @ self.errors)[0]


def word_loss(states: Variable, output: Variable, targets: np.ndarray, shares: np.ndarray) -> Variable:
    """The sum over rows of share * -log softmax(output(state))[target]. `output` is a Linear link."""
    return _WordLoss(targets, shares).apply((states, output.W, output.b))[0]


def top_words(states: Array, output: Variable, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's likeliest words and their log probabilities, (rows, count) on the host, best first."""
    logits, bias = states @ output.W.array.T, output.b.array
    xp, count = array_module(logits), min(count, len(bias))
    found = xp.empty((len(logits), 2, count), logits.dtype)  # ids are exact in a float
    if xp is not np:
        _top_words(len(logits), logits, bias, len(bias), count, found)
        found = found.get()
        return found[:, 0].astype(np.int64), found[:, 1]

    def work(rows: slice) -> None:
        x, words, values = logits[rows], found[rows, 0], found[rows, 1]
        each = np.arange(len(x))
        x += bias
        for rank in range(count):
            best = x.argmax(1)
            words[:, rank], values[:, rank] = best, x[each, best]
            x[each, best] = -np.inf
        x[each[:, None], words.astype(np.int64)] = values
        x -= values[:, :1]
        values -= values[:, :1] + np.log(np.exp(x, out=x).sum(1, keepdims=True))

    in_parts(work, len(logits), logits.size)
    return found[:, 0].astype(np.int64), found[:, 1]
