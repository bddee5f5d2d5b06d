"""One step of additive attention, and its gradient.

Memory bounds the GPU's kernels. So a row's slots are shared among many warps, and a thread issues several
loads before it uses the first.
"""

from repro.framework import Array, cuda
from repro.ops.gpu.compiling import LANES, WARPS, Kernel
from repro.ops.kernels import Slots, StepFunction, parts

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


def attend(
    slots: Slots, order: Array, beams: int, queries: Array, weights: Array, contexts: Array
) -> list[StepFunction]:
    values, keys, padding, score, query_at, context_at = slots
    _, size, channels = values.shape
    energies = cuda.cupy.empty(weights.shape, weights.dtype)
    energy_arrays = keys, padding, score, order, queries, energies
    energy_sizes = queries.shape[1], query_at, beams, size, len(score)
    context_arrays = energies, values, order, weights, contexts
    context_sizes = contexts.shape[1], context_at, beams, size, channels
    return [
        _energies.bind(*energy_arrays, *energy_sizes, parts=parts(size, WARPS)),
        _context.bind(*context_arrays, *context_sizes, parts=parts(channels, CHANNELS_PER_LANE * LANES)),
    ]


def attend_gradient(
    slots: Slots, order: Array, queries: Array, weights: Array, d_weights: Array, d_contexts: Array,
    d_scores: Array, d_queries: Array, d_keys: Array,
) -> list[StepFunction]:  # fmt: skip
    values, keys, _, score, query_at, context_at = slots
    _, size, channels = values.shape
    weight_arrays = values, order, d_contexts, d_weights
    weight_sizes = d_contexts.shape[1], context_at, size, channels
    energy_arrays = keys, score, order, queries, weights, d_weights, d_scores, d_queries
    energy_sizes = queries.shape[1], query_at, size, len(score)
    return [
        _weight_gradient.bind(*weight_arrays, *weight_sizes, parts=parts(size, WARPS)),
        _energy_gradient.bind(*energy_arrays, d_keys, *energy_sizes, parts=parts(len(score), LANES)),
    ]
