"""The pointwise part of an LSTM or GRU step, and its gradient."""

from collections.abc import Callable

from repro.framework import Array, cuda
from repro.models.packing import Step
from repro.ops.gpu.compiling import THREADS, Kernel
from repro.ops.kernels import StepFunction, parts

# A thread has one number of a row's state. `next` is that number's place in the sentence's next step.
_THREAD = """
    int column = part * THREADS + threadIdx.x;
    if (column >= columns) return;
    long long i = row * columns + column, carried = (long long)rank * columns + column;
    long long next = i + (long long)gridDim.x * columns;
"""
_LSTM_THREAD = _THREAD + "long long at = row * 4 * columns + column, wide = row * width + column;"
_lstm = Kernel(
    "lstm",
    "T* gates, const T* from_input, const T* from_contexts, T* c_before, T* h_before, T* c, T* h,"
    "int columns, int width",
    _LSTM_THREAD
    + """
    T g[4];
    UNROLLED(k, 4) g[k] = gates[wide + k * columns] + from_input[at + k * columns];
    if (from_contexts) UNROLLED(k, 4) g[k] += from_contexts[at + k * columns];
    UNROLLED(k, 4) gates[wide + k * columns] = g[k] = k == 2 ? tanh(g[k]) : sigmoid(g[k]);
    T cell = g[1] * c_before[i] + g[0] * g[2], state = g[3] * tanh(cell);
    c[i] = cell;
    h[i] = state;
    if (rank < next_size) {
        c_before[next] = cell;
        h_before[next] = state;
    }
    """,
)
_lstm_gradient = Kernel(
    "lstm_gradient",
    "const T* gates, const T* c_before, const T* c, const T* d_output, const T* d_h, T* d_c, T* d_gates,"
    "T* d_from_state, int columns, int width",
    _LSTM_THREAD
    + """
    T input_gate = gates[wide], forget_gate = gates[wide + columns];
    T cell_input = gates[wide + 2 * columns], output_gate = gates[wide + 3 * columns];
    T t = tanh(c[i]), d_state = d_output[i] + d_h[carried];
    T d = d_c[carried] + d_state * output_gate * (1 - t * t);
    T g[4] = {
        d * cell_input * input_gate * (1 - input_gate),
        d * c_before[i] * forget_gate * (1 - forget_gate),
        d * input_gate * (1 - cell_input * cell_input),
        d_state * t * output_gate * (1 - output_gate),
    };
    UNROLLED(k, 4) d_from_state[wide + k * columns] = g[k];
    if (d_gates) UNROLLED(k, 4) d_gates[at + k * columns] = g[k];
    d_c[carried] = d * forget_gate;
    """,
)
_GRU_THREAD = (
    _THREAD + "long long own = column / units * 3 * units + column % units, at = row * 3 * columns + own;"
)
_gru = Kernel(
    "gru",
    "T* gates, const T* from_input, const T* bias, T* h_before, T* candidate, T* h, int columns, int units",
    _GRU_THREAD
    + """
    T g[3];
    UNROLLED(k, 3) g[k] = gates[at + k * units] + bias[own + k * units];
    UNROLLED(k, 2) g[k] = sigmoid(g[k] + from_input[at + k * units]);
    UNROLLED(k, 3) gates[at + k * units] = g[k];
    T proposed = tanh(from_input[at + 2 * units] + g[0] * g[2]);
    T state = proposed + g[1] * (h_before[i] - proposed);
    candidate[i] = proposed;
    h[i] = state;
    if (rank < next_size) h_before[next] = state;
    """,
)
_gru_gradient = Kernel(
    "gru_gradient",
    "const T* gates, const T* candidate, const T* h_before, const T* d_output, const T* d_h, T* d_direct,"
    "T* d_input, T* d_state, int columns, int units",
    _GRU_THREAD
    + """
    T reset = gates[at], update = gates[at + units], recurrent = gates[at + 2 * units];
    T d = d_output[i] + d_h[carried] + d_direct[carried];
    T d_candidate = d * (1 - update) * (1 - candidate[i] * candidate[i]);
    d_input[at] = d_state[at] = d_candidate * recurrent * reset * (1 - reset);
    d_input[at + units] = d_state[at + units] = d * (h_before[i] - candidate[i]) * update * (1 - update);
    d_input[at + 2 * units] = d_candidate;
    d_state[at + 2 * units] = d_candidate * reset;
    d_direct[carried] = d * update;
    """,
)
_tanh_gradient = Kernel(
    "tanh_gradient",
    "const T* y, const T* d_y, T* d_x, int width",
    "EACH(j, width) { long long i = row * width + j; d_x[i] = d_y[i] * (1 - y[i] * y[i]); }",
)


def lstm_cell(
    gates: Array,
    from_input: Array,
    from_contexts: Array,
    c_before: Array,
    h_before: Array,
    c: Array,
    h: Array,
) -> StepFunction:
    units = c.shape[1]
    arrays = gates, from_input, from_contexts, c_before, h_before, c, h
    return _lstm.bind(*arrays, units, gates.shape[1], parts=parts(units, THREADS))


def lstm_cell_gradient(
    gates: Array,
    c_before: Array,
    c: Array,
    d_output: Array,
    d_h: Array,
    d_c: Array,
    d_gates: Array,
    d_from_state: Array,
) -> StepFunction:
    units = c.shape[1]
    outputs = d_c, None if d_gates is d_from_state else d_gates, d_from_state
    arrays = gates, c_before, c, d_output, d_h, *outputs
    return _lstm_gradient.bind(*arrays, units, gates.shape[1], parts=parts(units, THREADS))


def first_lstm_cell(from_input: Array) -> tuple[Array, Array, Callable[[Array, Array], Array]]:
    rows, width = from_input.shape
    xp = cuda.cupy
    gates = xp.zeros(from_input.shape, from_input.dtype)
    zeros = xp.zeros((rows, width // 4), from_input.dtype)
    h, c = xp.empty_like(zeros), xp.empty_like(zeros)
    lstm_cell(gates, from_input, None, zeros, None, c, h)(Step(0, rows))

    def gradient(d_h: Array, d_c: Array) -> Array:
        d_gates = xp.empty(gates.shape, gates.dtype)
        lstm_cell_gradient(gates, zeros, c, d_h, zeros, d_c.copy(), d_gates, d_gates)(Step(0, rows))
        return d_gates

    return h, c, gradient


def gru_cell(
    gates: Array, from_input: Array, bias: Array, h_before: Array, candidate: Array, h: Array
) -> StepFunction:
    _, directions, units = h.shape
    arrays = gates, from_input, bias, h_before, candidate, h
    return _gru.bind(*arrays, directions * units, units, parts=parts(directions * units, THREADS))


def gru_cell_gradient(
    gates: Array,
    candidate: Array,
    h_before: Array,
    d_output: Array,
    d_h: Array,
    d_direct: Array,
    d_input: Array,
    d_state: Array,
) -> StepFunction:
    _, directions, units = d_h.shape
    arrays = gates, candidate, h_before, d_output, d_h, d_direct, d_input, d_state
    return _gru_gradient.bind(*arrays, directions * units, units, parts=parts(directions * units, THREADS))


def tanh_gradient(y: Array, d_y: Array) -> Array:
    d_x = cuda.cupy.empty(y.shape, y.dtype)
    _tanh_gradient(len(y), y, cuda.cupy.ascontiguousarray(d_y), d_x, y.shape[1])
    return d_x
