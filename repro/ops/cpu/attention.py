"""One step of additive attention, softmax(score . tanh(key + query)), and its gradient.

Shapes: B sentences, S slots, A attention units, D channels. Each sentence of a step has K queries (the
beams), and so K rows. The gradient takes the tanh again, which is faster than storing it.

A step reads each sentence's keys and values once, for all its beams. Memory bounds the kernels, so they read
four slots at a time, which keeps more of it on the way.
"""

from functools import partial

from numpy import ndarray

from repro.models.packing import Step
from repro.ops.cpu.compiling import ONE, ZERO, exp, inlined, kernel, largest, tanh
from repro.ops.cpu.threads import in_parts
from repro.ops.kernels import Slots, StepFunction


@inlined
def _unpadded_length(padding: ndarray) -> int:
    """The number of slots up to the last that is not padding."""
    count = len(padding)
    while count > 1 and padding[count - 1] != 0:
        count -= 1
    return count


@inlined
def _four(values: ndarray, s: int) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    return values[s], values[s + 1], values[s + 2], values[s + 3]


@inlined
def _softmax(x: ndarray) -> None:
    peak = largest(x)
    total = ZERO
    for s in range(len(x)):
        x[s] = exp(x[s] - peak)
        total += x[s]
    for s in range(len(x)):
        x[s] /= total


@kernel
def _attend(
    values: ndarray, keys: ndarray, padding: ndarray, score: ndarray, query_at: int, context_at: int,
    order: ndarray, queries: ndarray, weights: ndarray, contexts: ndarray, first: int, last: int,
) -> None:  # fmt: skip
    beams = len(queries) // len(order)
    channels = values.shape[2]
    for n in range(first, last):
        sentence = order[n]
        rows = range(n * beams, (n + 1) * beams)
        length = _unpadded_length(padding[sentence])
        for s in range(padding.shape[1]):
            for row in rows:
                key = keys[sentence, s]
                query = queries[row, query_at:]
                energy = ZERO
                for a in range(len(score) if s < length else 0):
                    energy += score[a] * tanh(key[a] + query[a])
                weights[row, s] = energy + padding[sentence, s]
        for row in rows:
            _softmax(weights[row])
            contexts[row, context_at : context_at + channels] = 0
        for s in range(0, length - 3, 4):
            v0, v1, v2, v3 = _four(values[sentence], s)
            for row in rows:
                context = contexts[row, context_at:]
                w0, w1, w2, w3 = _four(weights[row], s)
                for d in range(channels):
                    context[d] += w0 * v0[d] + w1 * v1[d] + w2 * v2[d] + w3 * v3[d]
        for s in range(length - length % 4, length):
            for row in rows:
                context = contexts[row, context_at:]
                weight = weights[row, s]
                for d in range(channels):
                    context[d] += weight * values[sentence, s, d]


@inlined
def _add_products(values: ndarray, x: ndarray, totals: ndarray) -> None:
    """totals += values @ x"""
    count = len(values)
    for s in range(0, count - 3, 4):
        v0, v1, v2, v3 = _four(values, s)
        t0, t1, t2, t3 = _four(totals, s)
        for d in range(len(v0)):
            t0, t1, t2, t3 = t0 + v0[d] * x[d], t1 + v1[d] * x[d], t2 + v2[d] * x[d], t3 + v3[d] * x[d]
        totals[s], totals[s + 1], totals[s + 2], totals[s + 3] = t0, t1, t2, t3
    for s in range(count - count % 4, count):
        total = totals[s]
        for d in range(values.shape[1]):
            total += values[s, d] * x[d]
        totals[s] = total


@kernel
def _gradient(
    values: ndarray, keys: ndarray, padding: ndarray, score: ndarray, query_at: int, context_at: int,
    order: ndarray, queries: ndarray, weights: ndarray, d_weights: ndarray, d_contexts: ndarray,
    d_scores: ndarray, d_queries: ndarray, d_keys: ndarray, first: int, last: int,
) -> None:  # fmt: skip
    for n in range(first, last):
        sentence = order[n]
        query = queries[n, query_at:]
        d_query = d_queries[n, query_at:]
        length = _unpadded_length(padding[sentence])
        mean = ZERO
        d_score = d_scores[n]
        _add_products(values[sentence, :length], d_contexts[n, context_at:], d_weights[n])
        for s in range(length):
            mean += weights[n, s] * d_weights[n, s]
        d_query[: len(score)] = 0
        for s in range(length):
            key = keys[sentence, s]
            d_key = d_keys[sentence, s]
            d_energy = weights[n, s] * (d_weights[n, s] - mean)
            for a in range(len(score)):
                t = tanh(key[a] + query[a])
                d_sum = d_energy * score[a] * (ONE - t * t)
                d_key[a] += d_sum
                d_query[a] += d_sum
                d_score[a] += d_energy * t


def attend(
    slots: Slots, order: ndarray, beams: int, queries: ndarray, weights: ndarray, contexts: ndarray
) -> list[StepFunction]:
    """The functions that fill a step's weights (rows, S) and contexts. `order` names its sentences."""
    _, size, channels = slots.values.shape

    def run(step: Step) -> None:
        rows = step.rows
        sentences = order[: step.size // beams]
        work = partial(_attend, *slots, sentences, queries[rows], weights[rows], contexts[rows])
        in_parts(work, len(sentences), step.size * size * (channels + len(slots.score)))

    return [run]


def attend_gradient(
    slots: Slots, order: ndarray, queries: ndarray, weights: ndarray, d_weights: ndarray, d_contexts: ndarray,
    d_scores: ndarray, d_queries: ndarray, d_keys: ndarray,
) -> list[StepFunction]:  # fmt: skip
    """The functions that fill the gradient of a step's queries, with K = 1. They overwrite `d_weights`.

    They add to the gradients of the keys, and of the score vector (B, A) for each sentence.
    """
    _, size, channels = slots.values.shape

    def run(step: Step) -> None:
        rows = step.rows
        inputs = order, queries[rows], weights[rows], d_weights[rows], d_contexts[rows]
        work = partial(_gradient, *slots, *inputs, d_scores, d_queries[rows], d_keys)
        in_parts(work, step.size, step.size * size * (channels + len(slots.score)))

    return [run]
