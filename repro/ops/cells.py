"""The pointwise part of an LSTM or GRU step, and its gradient. Gates are in PyTorch's order."""

import numpy as np

from repro.framework import Array
from repro.ops.kernels import elementwise

_AT = "long long at = i / units * %d * units + i %% units;"
_lstm = elementwise(
    "lstm",
    "raw T from_input, T c_before, int32 units",
    "raw T gates, T c, T h",
    _AT % 4
    + """
    T g[4];
    for (int k = 0; k < 4; k++) {
        T x = gates[at + k * units] + from_input[at + k * units];
        gates[at + k * units] = g[k] = k == 2 ? tanh(x) : sigmoid(x);
    }
    c = g[1] * c_before + g[0] * g[2];
    h = g[3] * tanh(c);
    """,
)
_lstm_gradient = elementwise(
    "lstm_gradient",
    "raw T gates, T c_before, T c, T d_h, int32 units",
    "T d_c, raw T d_gates",
    _AT % 4
    + """
    T input_gate = gates[at], forget_gate = gates[at + units];
    T cell_input = gates[at + 2 * units], output_gate = gates[at + 3 * units];
    T t = tanh(c), d = d_c + d_h * output_gate * (1 - t * t);
    d_gates[at] = d * cell_input * input_gate * (1 - input_gate);
    d_gates[at + units] = d * c_before * forget_gate * (1 - forget_gate);
    d_gates[at + 2 * units] = d * input_gate * (1 - cell_input * cell_input);
    d_gates[at + 3 * units] = d_h * t * output_gate * (1 - output_gate);
    d_c = d * forget_gate;
    """,
)
_gru = elementwise(
    "gru",
    "raw T from_input, raw T from_state, raw T bias, T h_before, int32 units",
    "T reset, T update, T candidate, T recurrent, T h",
    _AT % 3
    + """
    int j = i % units;
    reset = sigmoid(from_input[at] + from_state[at] + bias[j]);
    update = sigmoid(from_input[at + units] + from_state[at + units] + bias[j + units]);
    recurrent = from_state[at + 2 * units] + bias[j + 2 * units];
    candidate = tanh(from_input[at + 2 * units] + reset * recurrent);
    h = candidate + update * (h_before - candidate);
    """,
)
_gru_gradient = elementwise(
    "gru_gradient",
    "T reset, T update, T candidate, T recurrent, T h_before, T d_output, int32 units",
    "T d_h, raw T d_input, raw T d_state",
    _AT % 3
    + """
    T d = d_h + d_output, d_candidate = d * (1 - update) * (1 - candidate * candidate);
    d_input[at] = d_state[at] = d_candidate * recurrent * reset * (1 - reset);
    d_input[at + units] = d_state[at + units] = d * (h_before - candidate) * update * (1 - update);
    d_input[at + 2 * units] = d_candidate;
    d_state[at + 2 * units] = d_candidate * reset;
    d_h = d * update;
    """,
)


def _split(gates: np.ndarray, count: int) -> np.ndarray:
    return gates.reshape(len(gates), count, -1).swapaxes(0, 1)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.tanh(x * 0.5) * 0.5 + 0.5  # cannot overflow


def lstm_cell(gates: Array, from_input: Array, c_before: Array, c: Array, h: Array) -> None:
    """Fill c and h. `gates` (n, 4H) comes as the recurrent product, and leaves activated."""
    if not isinstance(gates, np.ndarray):
        _lstm(from_input, c_before, c.shape[1], gates, c, h)
        return
    half = np.repeat(np.array([0.5, 0.5, 1, 0.5], gates.dtype), c.shape[1])  # sigmoids by way of one tanh
    gates += from_input
    gates *= half
    np.tanh(gates, out=gates)
    gates *= half
    gates += 1 - half
    input_gate, forget_gate, cell_input, output_gate = _split(gates, 4)
    np.add(forget_gate * c_before, input_gate * cell_input, out=c)
    np.multiply(output_gate, np.tanh(c), out=h)


def lstm_cell_gradient(
    gates: Array, c_before: Array, c: Array, d_h: Array, d_c: Array, d_gates: Array
) -> None:
    """Fill d_gates, and turn d_c into the gradient of c_before."""
    if not isinstance(gates, np.ndarray):
        _lstm_gradient(gates, c_before, c, d_h, c.shape[1], d_c, d_gates)
        return
    input_gate, forget_gate, cell_input, output_gate = _split(gates, 4)
    d_input_gate, d_forget_gate, d_cell_input, d_output_gate = _split(d_gates, 4)
    squashed = np.tanh(c)
    d_squashed = d_h * output_gate
    d_c += d_squashed * (1 - squashed * squashed)
    d_activated = d_c * input_gate
    np.multiply(d_squashed * squashed, 1 - output_gate, out=d_output_gate)
    np.multiply(d_activated * cell_input, 1 - input_gate, out=d_input_gate)
    np.multiply(d_activated, 1 - cell_input * cell_input, out=d_cell_input)
    d_c *= forget_gate
    np.multiply(d_c * c_before, 1 - forget_gate, out=d_forget_gate)


def gru_cell(
    from_input: Array, from_state: Array, bias: Array, h_before: Array, kept: Array, h: Array
) -> None:
    """Fill h, and `kept` (4, n, H) for the gradient."""
    if not isinstance(h, np.ndarray):
        _gru(from_input, from_state, bias, h_before, h.shape[1], *kept, h)
        return
    x, s = _split(from_input, 3), _split(from_state + bias, 3)
    reset, update, candidate, recurrent = kept
    kept[:2], recurrent[...] = _sigmoid(x[:2] + s[:2]), s[2]
    np.tanh(x[2] + reset * recurrent, out=candidate)
    np.add(candidate, update * (h_before - candidate), out=h)


def gru_cell_gradient(
    kept: Array, h_before: Array, d_output: Array, d_h: Array, d_input: Array, d_state: Array
) -> None:
    """Fill d_input and d_state, and turn d_h into the direct part of h_before's gradient."""
    if not isinstance(d_h, np.ndarray):
        _gru_gradient(*kept, h_before, d_output, d_h.shape[1], d_h, d_input, d_state)
        return
    (reset, update, candidate, recurrent), x, s = kept, _split(d_input, 3), _split(d_state, 3)
    d_h += d_output
    x[2] = d_h * (1 - update) * (1 - candidate * candidate)
    s[2] = x[2] * reset
    x[0] = s[0] = s[2] * recurrent * (1 - reset)
    d_h *= update
    x[1] = s[1] = d_h * (h_before - candidate) * (1 - update)
