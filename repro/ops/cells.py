"""The pointwise part of an LSTM or GRU step, and its gradient. Gates are in PyTorch's order.

Each function binds arrays of packed rows, and returns the function that does one step on them. A gradient
that is carried from step to step has one row for each sentence instead, and starts as zeros.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from repro.framework import Array, cuda
from repro.models.packing import Step
from repro.ops import cpu
from repro.ops.kernels import THREADS, Kernel, StepFunction, parts
from repro.ops.threads import in_parts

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


def _hand_on(step: Step, state: np.ndarray, before: np.ndarray) -> None:
    """Copy the step's state to the next step's rows."""
    end = step.rows.stop
    before[end : end + step.next_size] = state[step.first : step.first + step.next_size]


def lstm_cell(
    gates: Array,
    from_input: Array,
    from_contexts: Array,
    c_before: Array,
    h_before: Array,
    c: Array,
    h: Array,
) -> StepFunction:
    """Fill c and h, and the next step's c_before and h_before. `from_contexts` may be None.

    The first 4H columns of `gates` come as the recurrent product, and leave activated.
    """
    if not isinstance(c, np.ndarray):
        units = c.shape[1]
        arrays = gates, from_input, from_contexts, c_before, h_before, c, h
        return _lstm.bind(*arrays, units, gates.shape[1], parts=parts(units, THREADS))
    attends = from_contexts is not None

    def on_cpu(step: Step) -> None:
        rows = step.rows
        inputs = from_input[rows], (from_contexts if attends else from_input)[rows], attends, c_before[rows]
        work = partial(cpu.cells.lstm, *inputs, gates[rows], c[rows], h[rows])
        in_parts(work, step.size, from_input[rows].size)
        _hand_on(step, c, c_before)
        _hand_on(step, h, h_before)

    return on_cpu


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
    """Fill d_gates and the first 4H columns of d_from_state, which may be one array.

    h's gradient is d_output plus the carried d_h. The carried d_c turns into the gradient of c_before.
    """
    if not isinstance(c, np.ndarray):
        units = c.shape[1]
        outputs = d_c, None if d_gates is d_from_state else d_gates, d_from_state
        arrays = gates, c_before, c, d_output, d_h, *outputs
        return _lstm_gradient.bind(*arrays, units, gates.shape[1], parts=parts(units, THREADS))

    def on_cpu(step: Step) -> None:
        rows = step.rows
        inputs = gates[rows], c_before[rows], c[rows], d_output[rows], d_h
        work = partial(cpu.cells.lstm_gradient, *inputs, d_c, d_gates[rows], d_from_state[rows])
        in_parts(work, step.size, d_gates[rows].size)

    return on_cpu


def first_lstm_cell(from_input: Array) -> tuple[Array, Array, Callable[[Array, Array], Array]]:
    """One step from a zero state. Return h, c, and the function from their gradients to the input's."""
    rows, width = from_input.shape
    if not isinstance(from_input, np.ndarray):
        xp = cuda.cupy
        gates = xp.zeros(from_input.shape, from_input.dtype)
        zeros = xp.zeros((rows, width // 4), from_input.dtype)
        h, c = xp.empty_like(zeros), xp.empty_like(zeros)
        lstm_cell(gates, from_input, None, zeros, None, c, h)(Step(0, rows))

        def on_gpu(d_h: Array, d_c: Array) -> Array:
            d_gates = xp.empty(gates.shape, gates.dtype)
            lstm_cell_gradient(gates, zeros, c, d_h, zeros, d_c.copy(), d_gates, d_gates)(Step(0, rows))
            return d_gates

        return h, c, on_gpu
    input_gate, _, cell_input, output_gate = np.split(from_input, 4, axis=1)
    input_gate, output_gate = (np.tanh(gate * 0.5) * 0.5 + 0.5 for gate in (input_gate, output_gate))
    cell_input = np.tanh(cell_input)
    c = input_gate * cell_input
    squashed = np.tanh(c)

    def on_cpu(d_h: Array, d_c: Array) -> Array:
        d_c = d_c + d_h * output_gate * (1 - squashed * squashed)
        d_input_gate = d_c * cell_input * input_gate * (1 - input_gate)
        d_cell_input = d_c * input_gate * (1 - cell_input * cell_input)
        d_output_gate = d_h * squashed * output_gate * (1 - output_gate)
        return np.hstack([d_input_gate, np.zeros_like(c), d_cell_input, d_output_gate])

    return output_gate * squashed, c, on_cpu


def gru_cell(
    gates: Array, from_input: Array, bias: Array, h_before: Array, candidate: Array, h: Array
) -> StepFunction:
    """Fill the candidate and h, (rows, directions, H), and the next step's h_before.

    `gates` comes as the recurrent product. It leaves as the two gates, and the candidate's recurrent part.
    """
    if not isinstance(h, np.ndarray):
        _, directions, units = h.shape
        arrays = gates, from_input, bias, h_before, candidate, h
        return _gru.bind(*arrays, directions * units, units, parts=parts(directions * units, THREADS))

    def on_cpu(step: Step) -> None:
        rows = step.rows
        cpu.cells.gru(from_input[rows], bias, h_before[rows], gates[rows], candidate[rows], h[rows])
        _hand_on(step, h, h_before)

    return on_cpu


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
    """Fill d_input and d_state. h's gradient is d_output plus the carried d_h and d_direct.

    d_direct turns into the part of h_before's gradient that skips the product.
    """
    if not isinstance(d_h, np.ndarray):
        _, directions, units = d_h.shape
        arrays = gates, candidate, h_before, d_output, d_h, d_direct, d_input, d_state
        return _gru_gradient.bind(
            *arrays, directions * units, units, parts=parts(directions * units, THREADS)
        )

    def on_cpu(step: Step) -> None:
        rows = step.rows
        inputs = gates[rows], candidate[rows], h_before[rows], d_output[rows], d_h[: step.size]
        cpu.cells.gru_gradient(*inputs, d_direct, d_input[rows], d_state[rows])

    return on_cpu
