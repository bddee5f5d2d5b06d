"""The softmax over words: fused with the output layer for training, and with top-k for decoding."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from repro.framework import Array, Variable, array_module
from repro.models.packing import Step
from repro.ops import cpu
from repro.ops.arrays import column_sums, send
from repro.ops.kernels import Kernel, StepFunction
from repro.ops.node import Operation
from repro.ops.products import PackedMatmul, batched_product, product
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


class WordLoss(Operation):
    """The sum over rows of loss weight * -log softmax(state @ weights.T + bias)[target]."""

    def __init__(self, targets: np.ndarray, loss_weights: np.ndarray) -> None:
        self.targets = targets
        self.loss_weights = loss_weights

    def forward(self, *inputs: Array) -> Sequence[Array]:
        self.states, self.weights, bias = inputs
        xp = array_module(bias)
        # The logits turn, in place, into (softmax - one-hot) * total: the gradient, but for a row's scale.
        self.errors = product(self.states, self.weights.T, bias if xp is np else None)
        self.totals, costs = xp.empty((2, len(self.states)), bias.dtype)
        targets = send(bias, self.targets, np.int32)
        if xp is np:
            work = partial(cpu.rows.cross_entropy, self.errors, targets, self.totals, costs)
            in_parts(work, len(costs), self.errors.size)
        else:
            _cross_entropy(len(costs), self.errors, bias, targets, len(bias), self.totals, costs)
        self.loss_weights = send(bias, self.loss_weights)
        return (column_sums(costs * self.loss_weights),)

    def gradients(self, wanted: Sequence[int], *upstream: Array) -> Sequence[Array]:
        scale = (upstream[0] * self.loss_weights / self.totals)[:, None]
        d_states = product(self.errors, self.weights)
        d_states *= scale
        return d_states, product(self.errors.T, self.states * scale), batched_product(scale.T, self.errors)[0]


class OutputLayer:
    """A Linear link, ready for every step of a search."""

    def __init__(self, output: Variable) -> None:
        self.bias = output.b.array
        self.xp = array_module(output.b.array)
        self.logits = PackedMatmul(output.W.array.T, self.bias if self.xp is np else None)

    def bind(self, states: Array, count: int) -> tuple[Array, list[StepFunction]]:
        """Return an array (rows, 2, count), and the functions of a step that fill it.

        It gets each row's likeliest words, best first, and their log probabilities. Ids are exact in a float.
        """
        words = len(self.bias)
        logits = self.xp.empty((len(states), words), states.dtype)
        found = self.xp.empty((len(states), 2, min(count, words)), states.dtype)

        def on_cpu(step: Step) -> None:
            in_parts(partial(cpu.rows.top_words, logits, found), step.size, logits.size)

        top_words = (
            on_cpu if self.xp is np else _top_words.bind(logits, self.bias, words, found.shape[2], found)
        )
        return found, [self.logits.bind(states, logits), top_words]
