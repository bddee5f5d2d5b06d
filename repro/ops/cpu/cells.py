"""The kernels of `ops/cells.py`. Each loop writes few arrays, or the compiler would not vectorise it."""

from numpy import ndarray

from repro.ops.cpu.compiling import ONE, inlined, kernel, sigmoid, tanh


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
def lstm(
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
def lstm_gradient(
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
def gru(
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
def gru_gradient(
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
