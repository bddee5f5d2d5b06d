"""One step of additive attention, softmax(score . tanh(key + query)), and its gradient.

Shapes: B sentences, S slots, A attention units, D channels. Each of the first n sentences has K queries (the
beams), so a step has n * K rows. The tanh is taken again for the gradient, which is sooner than storing it.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from repro.framework import Array, array_module
from repro.ops import cpu
from repro.ops.kernels import THREADS, elementwise, rowwise
from repro.ops.threads import in_parts

_energies = rowwise(
    "energies",
    "const T* keys, const T* padding, const T* score, const int* order, const T* queries, int width, int at,"
    "int beams, int slots, int units, T* energies",
    """
    long long slot = (long long)order[row / slots / beams] * slots + row % slots;
    const T *key = keys + slot * units, *query = queries + row / slots * width + at;
    T sum = 0;
    EACH(a, units) sum += score[a] * tanh(key[a] + query[a]);
    sum = BLOCK_SUM(sum);
    if (threadIdx.x == 0) energies[row] = sum + padding[slot];
    """,
)
# A block has one query and THREADS channels. It takes the softmax itself, and shares it in tiles of slots.
_context = rowwise(
    "context",
    "const T* energies, const T* values, const int* order, int beams, int slots, int channels,"
    "T* weights, T* contexts, int width, int at",
    """
    __shared__ T tile[THREADS];
    int blocks = (channels + THREADS - 1) / THREADS, channel = row % blocks * THREADS + threadIdx.x;
    long long query = row / blocks, first = (long long)order[query / beams] * slots;
    const T* x = energies + query * slots;
    T peak = MINUS_INFINITY, total = 0, sum = 0;
    EACH(s, slots) peak = max(peak, x[s]);
    peak = BLOCK_MAX(peak);
    EACH(s, slots) total += exp(x[s] - peak);
    total = BLOCK_SUM(total);
    for (int start = 0; start < slots; start += THREADS) {
        int mine = start + threadIdx.x;
        if (mine < slots) tile[threadIdx.x] = exp(x[mine] - peak) / total;
        if (mine < slots && row % blocks == 0) weights[query * slots + mine] = tile[threadIdx.x];
        __syncthreads();
        for (int s = start; s < slots && s < start + THREADS && channel < channels; s++)
            sum += tile[s - start] * values[(first + s) * channels + channel];
        __syncthreads();
    }
    if (channel < channels) contexts[query * width + at + channel] = sum;
    """,
)
_weight_gradient = rowwise(
    "weight_gradient",
    "const T* values, const int* order, const T* d_contexts, int width, int at, int slots, int channels,"
    "T* d_weights",
    """
    const T* value = values + ((long long)order[row / slots] * slots + row % slots) * channels;
    T sum = 0;
    EACH(d, channels) sum += value[d] * d_contexts[row / slots * width + at + d];
    sum = BLOCK_SUM(sum);
    if (threadIdx.x == 0) d_weights[row] += sum;
    """,
)
_energy_gradient = elementwise(
    "energy_gradient",
    "raw T keys, raw T score, raw int32 order, raw T queries, raw T weights, raw T d_weights,"
    "int32 width, int32 at, int32 slots, int32 units",
    "T d_score, raw T d_queries, raw T d_keys",
    """
    long long n = i / units, a = i % units, first = n * slots, key = (long long)order[n] * slots * units + a;
    T query = queries[n * width + at + a], mean = 0, to_query = 0, to_score = 0;
    for (int s = 0; s < slots; s++) mean += weights[first + s] * d_weights[first + s];
    for (int s = 0; s < slots; s++, key += units) {
        T d_energy = weights[first + s] * (d_weights[first + s] - mean), t = tanh(keys[key] + query);
        T d_sum = d_energy * score[a] * (1 - t * t);
        d_keys[key] += d_sum; to_query += d_sum; to_score += d_energy * t;
    }
    d_queries[n * width + at + a] = to_query; d_score += to_score;
    """,
)


class Slots(NamedTuple):
    """A memory, ready to be attended to. Its queries and contexts are some columns of wider arrays."""

    values: Array  # (B, S, D)
    keys: Array  # (B, S, A)
    padding: Array  # (B, S): minus infinity at padding, and 0 elsewhere
    score: Array  # (A,)
    query_at: int
    context_at: int


def attend(slots: Slots, order: Array, queries: Array, weights: Array, contexts: Array) -> None:
    """Fill weights (n * K, S) and the contexts, for the sentences `order` (n,) of the memory."""
    values, keys, padding, score, query_at, context_at = slots
    (_, size, channels), beams = values.shape, len(queries) // len(order)
    if isinstance(queries, np.ndarray):
        work = partial(cpu.attention.attend, *slots, order, queries, weights, contexts)
        in_parts(work, len(order), weights.size * (channels + len(score)))
        return
    energies, width = array_module(weights).empty_like(weights), queries.shape[1]
    _energies(
        weights.size, keys, padding, score, order, queries, width, query_at, beams, size, len(score), energies
    )
    outputs = weights, contexts, contexts.shape[1], context_at
    _context(len(weights) * -(-channels // THREADS), energies, values, order, beams, size, channels, *outputs)


class AttentionGradient:
    """Sums the gradients of the keys and of the score vector over the steps of a sequence, with K = 1."""

    def __init__(self, slots: Slots, order: Array) -> None:
        self.slots, self.order, xp = slots, order, array_module(slots.keys)
        self.d_keys = xp.zeros(slots.keys.shape, slots.keys.dtype)
        self.d_scores = xp.zeros((len(order), len(slots.score)), slots.keys.dtype)  # for each sentence

    def step(
        self, queries: Array, weights: Array, d_weights: Array, d_contexts: Array, d_queries: Array
    ) -> None:
        """Fill the queries' gradient. `d_weights` is spoiled."""
        values, keys, _, score, query_at, context_at = self.slots
        (count, size), channels = weights.shape, values.shape[2]
        inputs = self.order, queries, weights, d_weights
        outputs = self.d_scores[:count], d_queries, self.d_keys
        if isinstance(queries, np.ndarray):
            work = partial(cpu.attention.gradient, *self.slots, *inputs, d_contexts, *outputs)
            in_parts(work, count, weights.size * (channels + len(score)))
            return
        width = d_contexts.shape[1]
        _weight_gradient(
            weights.size, values, self.order, d_contexts, width, context_at, size, channels, d_weights
        )
        _energy_gradient(keys, score, *inputs, queries.shape[1], query_at, size, len(score), *outputs)
