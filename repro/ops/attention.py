"""One step of additive attention, softmax(score . tanh(key + query)), and its gradient.

Shapes: B sentences, S slots, A attention units, D channels, K queries for each sentence (the beams).
"""

from typing import NamedTuple

import numpy as np

from repro.framework import Array, array_module
from repro.ops.kernels import elementwise, rowwise
from repro.ops.threads import in_parts

_energies = rowwise(
    "energies",
    "const T* keys, const T* queries, const T* score, int beams, int slots, int units, T* energies",
    """
    const T* key = keys + (row / slots / beams * slots + row % slots) * units;
    const T* query = queries + row / slots * units;
    T sum = 0;
    EACH(a, units) sum += score[a] * tanh(key[a] + query[a]);
    sum = BLOCK_SUM(sum);
    if (threadIdx.x == 0) energies[row] = sum;
    """,
)
_softmax = rowwise(
    "slot_softmax",
    "T* weights, const T* padding, int beams, int slots",
    """
    T* x = weights + row * slots;
    T peak = MINUS_INFINITY, total = 0;
    EACH(s, slots) { x[s] += padding[row / beams * slots + s]; peak = max(peak, x[s]); }
    peak = BLOCK_MAX(peak);
    EACH(s, slots) { x[s] = exp(x[s] - peak); total += x[s]; }
    total = BLOCK_SUM(total);
    EACH(s, slots) x[s] /= total;
    """,
)
_context = elementwise(
    "context",
    "raw T weights, raw T values, int32 beams, int32 slots, int32 channels",
    "T context",
    """
    long long query = i / channels, first = query / beams * slots * channels + i % channels;
    T sum = 0;
    for (long long s = 0; s < slots; s++) sum += weights[query * slots + s] * values[first + s * channels];
    context = sum;
    """,
)
_weight_gradient = rowwise(
    "weight_gradient",
    "const T* values, const T* d_inputs, int width, int offset, int slots, int channels, T* d_weights",
    """
    T sum = 0;
    EACH(d, channels) sum += values[row * channels + d] * d_inputs[row / slots * width + offset + d];
    sum = BLOCK_SUM(sum);
    if (threadIdx.x == 0) d_weights[row] += sum;
    """,
)
_energy_gradient = elementwise(
    "energy_gradient",
    "T query, raw T keys, raw T score, raw T weights, raw T d_weights, int32 slots, int32 units",
    "T d_query, T d_score, raw T d_keys",
    """
    long long first = i / units * slots;
    T mean = 0, to_query = 0, to_score = 0;
    for (int s = 0; s < slots; s++) mean += weights[first + s] * d_weights[first + s];
    for (int s = 0; s < slots; s++) {
        long long at = (first + s) * units + i % units;
        T d_energy = weights[first + s] * (d_weights[first + s] - mean), t = tanh(keys[at] + query);
        T d_sum = d_energy * score[i % units] * (1 - t * t);
        d_keys[at] += d_sum; to_query += d_sum; to_score += d_energy * t;
    }
    d_query = to_query; d_score += to_score;
    """,
)


class Slots(NamedTuple):
    """A memory, ready to be attended to."""

    values: Array  # (B, S, D)
    keys: Array  # (B, S, A)
    padding: Array  # (B, S): 0 at a real slot, and minus infinity elsewhere
    score: Array  # (A,)

    def take(self, sentences: Array) -> "Slots":
        return Slots(self.values[sentences], self.keys[sentences], self.padding[sentences], self.score)


def attend(slots: Slots, queries: Array, weights: Array, contexts: Array) -> Array:
    """For queries (n, K, A) of the first n sentences, fill weights (n, K, S) and contexts (n, K, D).

    Returns what `AttentionGradient.step` needs of this step.
    """
    count, beams, units = queries.shape
    _, size, channels = slots.values.shape
    if array_module(queries) is not np:
        _energies(weights.size, slots.keys, queries, slots.score, beams, size, units, weights)
        _softmax(count * beams, weights, slots.padding, beams, size)
        _context(weights, slots.values, beams, size, channels, contexts)
        return queries  # a GPU takes the tanh again sooner than it could store it
    hidden = np.empty((count, beams, size, units), queries.dtype)

    def work(part: slice) -> None:
        np.add(slots.keys[part, None], queries[part, :, None], out=hidden[part])
        energies = np.tanh(hidden[part], out=hidden[part]) @ slots.score + slots.padding[part, None]
        np.exp(energies - energies.max(2, keepdims=True), out=energies)
        np.divide(energies, energies.sum(2, keepdims=True), out=weights[part])
        contexts[part] = weights[part] @ slots.values[part]

    in_parts(work, count, hidden.size)
    return hidden


class AttentionGradient:
    """Sums the gradients of the keys and of the score vector over the steps of a sequence, with K = 1."""

    def __init__(self, slots: Slots) -> None:
        self.slots, self.xp = slots, array_module(slots.keys)
        self._keys = self.xp.zeros(slots.keys.shape, slots.keys.dtype)
        self._score = self.xp.zeros((len(slots.keys), len(slots.score)), slots.keys.dtype)
        if self.xp is np:
            self._energies = np.zeros_like(slots.padding)

    def step(
        self, kept: Array, weights: Array, d_weights: Array, d_inputs: Array, at: int, out: Array
    ) -> None:
        """Write the queries' gradient to `out`. The contexts' starts at column `at` of `d_inputs`."""
        values, keys, _, score = self.slots
        (count, size), channels = weights.shape, values.shape[2]
        if self.xp is not np:
            _weight_gradient(weights.size, values, d_inputs, d_inputs.shape[1], at, size, channels, d_weights)
            outputs = out, self._score[:count], self._keys
            _energy_gradient(kept[:, 0], keys, score, weights, d_weights, size, len(score), *outputs)
            return

        def work(part: slice) -> None:
            hidden, alpha = kept[part, 0], weights[part]
            d_alpha = d_weights[part] + (values[part] @ d_inputs[part, at : at + channels, None])[:, :, 0]
            d_energies = alpha * (d_alpha - (alpha * d_alpha).sum(1, keepdims=True))
            # tanh' = 1 - tanh^2. The 1 is summed apart, in _energies; over slots it cancels altogether.
            self._score[part] += (d_energies[:, None] @ hidden)[:, 0]
            squares = np.square(hidden)
            np.multiply((d_energies[:, None] @ squares)[:, 0], -score, out=out[part])
            squares *= d_energies[:, :, None]
            self._keys[part] -= squares
            self._energies[part] += d_energies

        in_parts(work, count, kept.size)

    def totals(self) -> tuple[Array, Array]:
        if self.xp is np:
            self._keys += self._energies[:, :, None]
            self._keys *= self.slots.score
        return self._keys, self._score.sum(0)
