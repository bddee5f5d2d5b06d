"""The pointwise part of an LSTM or GRU step, and its gradient. Gates are in PyTorch's order.

Each function binds arrays of packed rows, and returns the function that does one step on them. A gradient
that is carried from step to step has one row for each sentence instead, and starts as zeros.
Each loop of a kernel writes few arrays, or the compiler would not vectorise it.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy import ndarray

from repro.models.packing import Step
from repro.ops.cpu.compiling import ONE, inlined, kernel, sigmoid, tanh
from repro.ops.cpu.threads import in_parts
from repro.ops.kernels import StepFunction


@inlined
def _add(x: ndarray, total: ndarray) -> None:
    for j in range(len(x)):
        total[j] += x[j]


@inlined
def _copy(x: ndarray, out: ndarray) -> None:
    for j in range(len(x)):
        out[j] = x[j]


@inlined
def _activate(x: ndarray) -> None:
    for j in range(len(x)):
        x[j] = sigmoid(x[j])


@inlined
def _thirds(x: ndarray, units: int) -> tuple[ndarray, ndarray, ndarray]:
    return x[:units], x[units : 2 * units], x[2 * units : 3 * units]


@inlined
def _quarters(x: ndarray, units: int) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    return x[:units], x[units : 2 * units], x[2 * units : 3 * units], x[3 * units : 4 * units]


@kernel
def _lstm(
    from_input: ndarray,
    from_contexts: ndarray,
    attends: bool,
    c_before: ndarray,
    gates: ndarray,
    c: ndarray,
    h: ndarray,
    first: int,
    last: int,
) -> None:
    units = c.shape[1]
    for n in range(first, last):
        _add(from_input[n], gates[n])
        if attends:
            _add(from_contexts[n], gates[n])
        input_gate, forget_gate, cell_input, output_gate = _quarters(gates[n], units)
        _activate(gates[n, : 2 * units])
        for j in range(units):
            cell_input[j] = tanh(cell_input[j])
            c[n, j] = forget_gate[j] * c_before[n, j] + input_gate[j] * cell_input[j]
        for j in range(units):
            output_gate[j] = sigmoid(output_gate[j])
            h[n, j] = output_gate[j] * tanh(c[n, j])


@kernel
def _lstm_gradient(
    gates: ndarray,
    c_before: ndarray,
    c: ndarray,
    d_output: ndarray,
    d_h: ndarray,
    d_c: ndarray,
    d_gates: ndarray,
    d_from_state: ndarray,
    first: int,
    last: int,
) -> None:
    units = c.shape[1]
    for n in range(first, last):
        input_gate, forget_gate, cell_input, output_gate = _quarters(gates[n], units)
        d_input_gate, d_forget_gate, d_cell_input, d_output_gate = _quarters(d_gates[n], units)
        for j in range(units):
            t = tanh(c[n, j])
            d = (d_output[n, j] + d_h[n, j]) * output_gate[j]
            d_output_gate[j] = d * t * (ONE - output_gate[j])
            d_c[n, j] += d * (ONE - t * t)
        for j in range(units):
            d = d_c[n, j] * input_gate[j]
            x = cell_input[j]
            d_input_gate[j] = d * x * (ONE - input_gate[j])
            d_cell_input[j] = d * (ONE - x * x)
        for j in range(units):
            d_c[n, j] *= forget_gate[j]
            d_forget_gate[j] = d_c[n, j] * c_before[n, j] * (ONE - forget_gate[j])
        _copy(d_gates[n], d_from_state[n])


@kernel
def _gru(
    from_input: ndarray, bias: ndarray, h_before: ndarray, gates: ndarray, candidate: ndarray, h: ndarray
) -> None:
    count, directions, units = h.shape
    for n in range(count):
        for k in range(directions):
            _add(bias[k], gates[n, k])
            _add(from_input[n, k, : 2 * units], gates[n, k])
            _activate(gates[n, k, : 2 * units])
            reset, update, recurrent = _thirds(gates[n, k], units)
            x = from_input[n, k, 2 * units :]
            for j in range(units):
                candidate[n, k, j] = new = tanh(x[j] + reset[j] * recurrent[j])
                h[n, k, j] = new + update[j] * (h_before[n, k, j] - new)


@kernel
def _gru_gradient(
    gates: ndarray,
    candidate: ndarray,
    h_before: ndarray,
    d_output: ndarray,
    d_h: ndarray,
    d_direct: ndarray,
    d_input: ndarray,
    d_state: ndarray,
) -> None:
    count, directions, units = d_h.shape
    for n in range(count):
        for k in range(directions):
            reset, update, recurrent = _thirds(gates[n, k], units)
            new = candidate[n, k]
            d = d_direct[n, k]
            d_reset, d_update, d_recurrent = _thirds(d_state[n, k], units)
            d_candidate = d_input[n, k, 2 * units :]
            _add(d_output[n, k], d)
            _add(d_h[n, k], d)
            for j in range(units):
                d_candidate[j] = d[j] * (ONE - update[j]) * (ONE - new[j] * new[j])
            for j in range(units):
                d_recurrent[j] = d_candidate[j] * reset[j]
                d_reset[j] = d_recurrent[j] * recurrent[j] * (ONE - reset[j])
            for j in range(units):
                d[j] *= update[j]
                d_update[j] = d[j] * (h_before[n, k, j] - new[j]) * (ONE - update[j])
            _copy(d_state[n, k, : 2 * units], d_input[n, k])


def _hand_on(step: Step, state: ndarray, before: ndarray) -> None:
    """Copy the step's state to the next step's rows."""
    end = step.rows.stop
    before[end : end + step.next_size] = state[step.first : step.first + step.next_size]


def lstm_cell(
    gates: ndarray,
    from_input: ndarray,
    from_contexts: ndarray | None,
    c_before: ndarray,
    h_before: ndarray,
    c: ndarray,
    h: ndarray,
) -> StepFunction:
    """Fill c and h, and the next step's c_before and h_before. `from_contexts` may be None.

    The first 4H columns of `gates` come as the recurrent product, and leave activated.
    """
    attends = from_contexts is not None
    second = from_input if from_contexts is None else from_contexts

    def run(step: Step) -> None:
        rows = step.rows
        inputs = from_input[rows], second[rows], attends, c_before[rows]
        work = partial(_lstm, *inputs, gates[rows], c[rows], h[rows])
        in_parts(work, step.size, from_input[rows].size)
        _hand_on(step, c, c_before)
        _hand_on(step, h, h_before)

    return run


def lstm_cell_gradient(
    gates: ndarray,
    c_before: ndarray,
    c: ndarray,
    d_output: ndarray,
    d_h: ndarray,
    d_c: ndarray,
    d_gates: ndarray,
    d_from_state: ndarray,
) -> StepFunction:
    """Fill d_gates and the first 4H columns of d_from_state, which may be one array.

    h's gradient is d_output plus the carried d_h. The carried d_c turns into the gradient of c_before.
    """

    def run(step: Step) -> None:
        rows = step.rows
        inputs = gates[rows], c_before[rows], c[rows], d_output[rows], d_h
        work = partial(_lstm_gradient, *inputs, d_c, d_gates[rows], d_from_state[rows])
        in_parts(work, step.size, d_gates[rows].size)

    return run


def first_lstm_cell(from_input: ndarray) -> tuple[ndarray, ndarray, Callable[[ndarray, ndarray], ndarray]]:
    """One step from a zero state. Return h, c, and the function from their gradients to the input's."""
    input_gate, _, cell_input, output_gate = np.split(from_input, 4, axis=1)
    input_gate, output_gate = (np.tanh(gate * 0.5) * 0.5 + 0.5 for gate in (input_gate, output_gate))
    cell_input = np.tanh(cell_input)
    c = input_gate * cell_input
    squashed = np.tanh(c)

    def gradient(d_h: ndarray, d_c: ndarray) -> ndarray:
        d_c = d_c + d_h * output_gate * (1 - squashed * squashed)
        d_input_gate = d_c * cell_input * input_gate * (1 - input_gate)
        d_cell_input = d_c * input_gate * (1 - cell_input * cell_input)
        d_output_gate = d_h * squashed * output_gate * (1 - output_gate)
        return np.hstack([d_input_gate, np.zeros_like(c), d_cell_input, d_output_gate])

    return output_gate * squashed, c, gradient


def gru_cell(
    gates: ndarray, from_input: ndarray, bias: ndarray, h_before: ndarray, candidate: ndarray, h: ndarray
) -> StepFunction:
    """Fill the candidate and h, (rows, directions, H), and the next step's h_before.

    `gates` comes as the recurrent product. It leaves as the two gates, and the candidate's recurrent part.
    """

    def run(step: Step) -> None:
        rows = step.rows
        _gru(from_input[rows], bias, h_before[rows], gates[rows], candidate[rows], h[rows])
        _hand_on(step, h, h_before)

    return run


def gru_cell_gradient(
    gates: ndarray,
    candidate: ndarray,
    h_before: ndarray,
    d_output: ndarray,
    d_h: ndarray,
    d_direct: ndarray,
    d_input: ndarray,
    d_state: ndarray,
) -> StepFunction:
    """Fill d_input and d_state. h's gradient is d_output plus the carried d_h and d_direct.

    d_direct turns into the part of h_before's gradient that skips the product.
    """

    def run(step: Step) -> None:
        rows = step.rows
        inputs = gates[rows], candidate[rows], h_before[rows], d_output[rows], d_h[: step.size]
        _gru_gradient(*inputs, d_direct, d_input[rows], d_state[rows])

    return run


def tanh_gradient(y: ndarray, d_y: ndarray) -> ndarray:
    """For a matrix y = tanh(x)."""
    return d_y * (1 - y * y)
