"""The two losses, and the softmax of the search, which has much in common with the word loss."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy import ndarray

from repro.models.packing import Step
from repro.ops.cpu.compiling import MINUS_INFINITY, ZERO, exp, kernel, largest
from repro.ops.cpu.products import PackedMatmul, product
from repro.ops.cpu.threads import in_parts
from repro.ops.kernels import StepFunction


@kernel
def _cross_entropy(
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
def _top_words(logits: ndarray, found: ndarray, first: int, last: int) -> None:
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


def cross_entropy(
    states: ndarray, weights: ndarray, bias: ndarray, targets: ndarray
) -> tuple[ndarray, ndarray, ndarray]:
    """Return each row's (softmax - one-hot) * total, that total, and -log softmax[target]."""
    errors = product(states, weights.T, bias)  # the logits, at first
    totals, costs = np.empty((2, len(states)), bias.dtype)
    in_parts(
        partial(_cross_entropy, errors, targets.astype(np.int32), totals, costs), len(costs), errors.size
    )
    return errors, totals, costs


class OutputLayer:
    """A linear layer, ready for every step of a search."""

    def __init__(self, weights: ndarray, bias: ndarray) -> None:
        self.logits = PackedMatmul(weights.T, bias)

    def bind(self, states: ndarray, count: int) -> tuple[ndarray, list[StepFunction]]:
        """Return an array (rows, 2, count), and the functions of a step that fill it.

        It gets each row's likeliest words, best first, and their log probabilities. Ids are exact in a float.
        """
        words = self.logits.width
        logits = np.empty((len(states), words), states.dtype)
        found = np.empty((len(states), 2, min(count, words)), states.dtype)

        def top_words(step: Step) -> None:
            in_parts(partial(_top_words, logits, found), step.size, logits.size)

        return found, [self.logits.bind(states, logits), top_words]


def cycle_distance(
    direct: ndarray, indirect: ndarray, squared: bool
) -> tuple[ndarray, Callable[[ndarray], tuple[ndarray, ndarray]]]:
    """Return Eq. 12, and the function from its gradient to the inputs'. `indirect` may be overwritten."""
    errors = direct - indirect
    squares = np.square(errors).sum((1, 2))
    distances = squares if squared else np.sqrt(squares + 1e-16)

    def gradient(d_loss: ndarray) -> tuple[ndarray, ndarray]:
        scale = d_loss * (1 / len(errors))
        d_direct = (2 * scale if squared else (scale / distances)[:, None, None]) * errors
        return d_direct, -d_direct

    return np.asarray(distances.mean()), gradient
