"""One step of additive attention, softmax(score . tanh(key + query)), and its gradient.

Shapes: B sentences, S slots, A attention units, D channels. Each sentence of a step has K queries (the
beams), and so K rows. The gradient takes the tanh again, which is faster than storing it.

Memory bounds the GPU's kernels. So a row's slots are shared among many warps, and a thread issues several
loads before it uses the first.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from repro.framework import Array, array_module
from repro.models.packing import Step
from repro.ops import cpu
from repro.ops.kernels import LANES, WARPS, Kernel, StepFunction, parts
from repro.ops.threads import in_parts

LOADS = 8  # from each array, that a thread has in flight
CHANNELS_PER_LANE = 4  # in the context kernel
_CONSTANTS = f"const int LOADS = {LOADS}, CHANNELS_PER_LANE = {CHANNELS_PER_LANE};"

# A warp has one slot.
_energies = Kernel(
    "energies",
    "const T* keys, const T* padding, const T* score, const int* order, const T* queries, T* energies,"
    "int width, int at, int beams, int slots, int units",
    """
    int s = part * WARPS + WARP;
    if (s >= slots) return;
    long long slot = (long long)order[rank / beams] * slots + s;
    const T *key = keys + slot * units, *query = queries + row * width + at;
    T sum = 0;
    for (int start = LANE; start < units; start += LOADS * LANES) {
        T x[LOADS], factor[LOADS];
        UNROLLED(k, LOADS) {
            int a = start + k * LANES;
            x[k] = a < units ? key[a] + query[a] : (T)0;
            factor[k] = a < units ? score[a] : (T)0;
        }
        UNROLLED(k, LOADS) sum += factor[k] * tanh(x[k]);
    }
    sum = WARP_SUM(sum);
    if (LANE == 0) energies[row * slots + s] = sum + padding[slot];
    """,
    _CONSTANTS,
)
# A block has a few channels for each lane. Its warps take the softmax themselves, and share the slots.
_context = Kernel(
    "context",
    "const T* energies, const T* values, const int* order, T* weights, T* contexts,"
    "int width, int at, int beams, int slots, int channels",
    """
    const T* x = energies + row * slots;
    T peak = MINUS_INFINITY, total = 0;
    for (int s = LANE; s < slots; s += LANES) peak = max(peak, x[s]);
    peak = WARP_MAX(peak);
    for (int s = LANE; s < slots; s += LANES) total += exp(x[s] - peak);
    total = WARP_SUM(total);
    if (part == 0) EACH(s, slots) weights[row * slots + s] = exp(x[s] - peak) / total;

    const int SLOTS = 4;
    int channel = part * CHANNELS_PER_LANE * LANES + LANE;
    const T* value = values + (long long)order[rank / beams] * slots * channels + channel;
    T sums[CHANNELS_PER_LANE] = {};
    for (int start = WARP; start < slots; start += SLOTS * WARPS) {
        T energy[SLOTS], v[SLOTS][CHANNELS_PER_LANE];
        UNROLLED(k, SLOTS) {
            int s = start + k * WARPS;
            energy[k] = s < slots ? x[s] : MINUS_INFINITY;
            UNROLLED(j, CHANNELS_PER_LANE) {
                bool inside = s < slots && channel + j * LANES < channels;
                v[k][j] = inside ? value[s * channels + j * LANES] : (T)0;
            }
        }
        UNROLLED(k, SLOTS) {
            T weight = exp(energy[k] - peak);
            UNROLLED(j, CHANNELS_PER_LANE) sums[j] += weight * v[k][j];
        }
    }
    UNROLLED(j, CHANNELS_PER_LANE) {
        T sum = LANE_SUM(sums[j]);
        if (WARP == 0 && channel + j * LANES < channels)
            contexts[row * width + at + channel + j * LANES] = sum / total;
    }
    """,
    _CONSTANTS,
)
# A warp has one slot.
_weight_gradient = Kernel(
    "weight_gradient",
    "const T* values, const int* order, const T* d_contexts, T* d_weights,"
    "int width, int at, int slots, int channels",
    """
    int s = part * WARPS + WARP;
    if (s >= slots) return;
    const T* value = values + ((long long)order[rank] * slots + s) * channels;
    const T* d_context = d_contexts + row * width + at;
    T sum = 0;
    for (int start = LANE; start < channels; start += LOADS * LANES) {
        T v[LOADS], d[LOADS];
        UNROLLED(k, LOADS) {
            int channel = start + k * LANES;
            v[k] = channel < channels ? value[channel] : (T)0;
            d[k] = channel < channels ? d_context[channel] : (T)0;
        }
        UNROLLED(k, LOADS) sum += v[k] * d[k];
    }
    sum = WARP_SUM(sum);
    if (LANE == 0) d_weights[row * slots + s] += sum;
    """,
    _CONSTANTS,
)
# A block has one attention unit for each lane, and its warps share the slots.
_energy_gradient = Kernel(
    "energy_gradient",
    "const T* keys, const T* score, const int* order, const T* queries, const T* weights, const T* d_weights,"
    "T* d_scores, T* d_queries, T* d_keys, int width, int at, int slots, int units",
    """
    const T *weight = weights + row * slots, *d_weight = d_weights + row * slots;
    T mean = 0;
    for (int s = LANE; s < slots; s += LANES) mean += weight[s] * d_weight[s];
    mean = WARP_SUM(mean);

    const int SLOTS = 4;
    int a = part * LANES + LANE;
    T to_query = 0, to_score = 0;
    if (a < units) {
        long long first = (long long)order[rank] * slots * units + a;
        T query = queries[row * width + at + a], factor = score[a];
        for (int start = WARP; start < slots; start += SLOTS * WARPS) {
            T key[SLOTS], d_key[SLOTS], d_energy[SLOTS];
            UNROLLED(k, SLOTS) {
                int s = min(start + k * WARPS, slots - 1);
                bool own = start + k * WARPS < slots;
                key[k] = keys[first + s * units];
                d_key[k] = own ? d_keys[first + s * units] : (T)0;
                d_energy[k] = own ? weight[s] * (d_weight[s] - mean) : (T)0;
            }
            UNROLLED(k, SLOTS) {
                T t = tanh(key[k] + query), d_sum = d_energy[k] * factor * (1 - t * t);
                if (start + k * WARPS < slots) d_keys[first + (start + k * WARPS) * units] = d_key[k] + d_sum;
                to_query += d_sum;
                to_score += d_energy[k] * t;
            }
        }
    }
    to_query = LANE_SUM(to_query);
    to_score = LANE_SUM(to_score);
    if (WARP == 0 && a < units) {
        d_queries[row * width + at + a] = to_query;
        d_scores[(long long)rank * units + a] += to_score;
    }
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


def attention(
    slots: Slots, order: Array, beams: int, queries: Array, weights: Array, contexts: Array
) -> list[StepFunction]:
    """The functions that fill a step's weights (rows, S) and contexts. `order` names its sentences."""
    values, keys, padding, score, query_at, context_at = slots
    _, size, channels = values.shape

    def on_cpu(step: Step) -> None:
        rows = step.rows
        sentences = order[: step.size // beams]
        work = partial(cpu.attention.attend, *slots, sentences, queries[rows], weights[rows], contexts[rows])
        in_parts(work, len(sentences), step.size * size * (channels + len(score)))

    if isinstance(queries, np.ndarray):
        return [on_cpu]
    energies = array_module(weights).empty(weights.shape, weights.dtype)
    energy_arrays = keys, padding, score, order, queries, energies
    energy_sizes = queries.shape[1], query_at, beams, size, len(score)
    context_arrays = energies, values, order, weights, contexts
    context_sizes = contexts.shape[1], context_at, beams, size, channels
    return [
        _energies.bind(*energy_arrays, *energy_sizes, parts=parts(size, WARPS)),
        _context.bind(*context_arrays, *context_sizes, parts=parts(channels, CHANNELS_PER_LANE * LANES)),
    ]


class AttentionGradient:
    """Sums the gradients of the keys and of the score vector over the steps of a sequence, with K = 1."""

    def __init__(self, slots: Slots, order: Array) -> None:
        self.slots = slots
        self.order = order
        xp = array_module(slots.keys)
        self.d_keys = xp.zeros(slots.keys.shape, slots.keys.dtype)
        self.d_scores = xp.zeros((len(order), len(slots.score)), slots.keys.dtype)  # for each sentence

    def bind(
        self, queries: Array, weights: Array, d_weights: Array, d_contexts: Array, d_queries: Array
    ) -> list[StepFunction]:
        """The functions that fill the gradient of a step's queries. They overwrite `d_weights`."""
        values, keys, _, score, query_at, context_at = self.slots
        _, size, channels = values.shape

        def on_cpu(step: Step) -> None:
            rows = step.rows
            inputs = self.order, queries[rows], weights[rows], d_weights[rows], d_contexts[rows]
            outputs = self.d_scores, d_queries[rows], self.d_keys
            work = partial(cpu.attention.gradient, *self.slots, *inputs, *outputs)
            in_parts(work, step.size, step.size * size * (channels + len(score)))

        if isinstance(queries, np.ndarray):
            return [on_cpu]
        weight_arrays = values, self.order, d_contexts, d_weights
        weight_sizes = d_contexts.shape[1], context_at, size, channels
        energy_arrays = keys, score, self.order, queries, weights, d_weights, self.d_scores, d_queries
        energy_sizes = queries.shape[1], query_at, size, len(score)
        return [
            _weight_gradient.bind(*weight_arrays, *weight_sizes, parts=parts(size, WARPS)),
            _energy_gradient.bind(*energy_arrays, self.d_keys, *energy_sizes, parts=parts(len(score), LANES)),
        ]
