"""The pointwise part of an LSTM or GRU step, and its gradient. Gates are in PyTorch's order."""

from functools import partial

import numpy as np

from repro.framework import Array
from repro.ops import cpu
from repro.ops.kernels import elementwise
from repro.ops.threads import in_parts

_LSTM_AT = "long long at = i / units * 4 * units + i % units, wide = i / units * width + i % units;"
_lstm = elementwise(
    "lstm",
    "raw T from_input, raw T from_contexts, bool attends, T c_before, int32 units, int32 width",
    "raw T gates, T c, T h",
    _LSTM_AT
    + """
    T g[4];
    for (int k = 0; k < 4; k++) {
        T x = gates[wide + k * units] + from_input[at + k * units];
        if (attends) x += from_contexts[at + k * units];
        gates[wide + k * units] = g[k] = k == 2 ? tanh(x) : sigmoid(x);
    }
    c = g[1] * c_before + g[0] * g[2];
    h = g[3] * tanh(c);
    """,
)
_lstm_gradient = elementwise(
    "lstm_gradient",
    "raw T gates, T c_before, T c, T d_output, T d_h, int32 units, int32 width",
    "T d_c, raw T d_gates, raw T d_from_state",
    _LSTM_AT
    + """
    T input_gate = gates[wide], forget_gate = gates[wide + units];
    T cell_input = gates[wide + 2 * units], output_gate = gates[wide + 3 * units];
    T t = tanh(c), d_state = d_output + d_h, d = d_c + d_state * output_gate * (1 - t * t);
    T g[4] = {
        d * cell_input * input_gate * (1 - input_gate),
        d * c_before * forget_gate * (1 - forget_gate),
        d * input_gate * (1 - cell_input * cell_input),
        d_state * t * output_gate * (1 - output_gate),
    };
    for (int k = 0; k < 4; k++) d_gates[at + k * units] = d_from_state[wide + k * units] = g[k];
    d_c = d * forget_gate;
    """,
)
_GRU_AT = "long long at = i / units * 3 * units + i % units;"
_gru = elementwise(
    "gru",
    "raw T from_input, raw T bias, T h_before, int32 units, int32 width",
    "raw T gates, T candidate, T h",
    _GRU_AT
    + """
    T g[3];
    for (int k = 0; k < 3; k++) {
        T x = gates[at + k * units] + bias[at % width + k * units];
        gates[at + k * units] = g[k] = k == 2 ? x : sigmoid(x + from_input[at + k * units]);
    }
    candidate = tanh(from_input[at + 2 * units] + g[0] * g[2]);
    h = candidate + g[1] * (h_before - candidate);
    """,
)
_gru_gradient = elementwise(
    "gru_gradient",
    "raw T gates, T candidate, T h_before, T d_output, T d_h, int32 units",
    "T d_direct, raw T d_input, raw T d_state",
    _GRU_AT
    + """
    T reset = gates[at], update = gates[at + units], recurrent = gates[at + 2 * units];
    T d = d_output + d_h + d_direct, d_candidate = d * (1 - update) * (1 - candidate * candidate);
    d_input[at] = d_state[at] = d_candidate * recurrent * reset * (1 - reset);
    d_input[at + units] = d_state[at + units] = d * (h_before - candidate) * update * (1 - update);
    d_input[at + 2 * units] = d_candidate;
    d_state[at + 2 * units] = d_candidate * reset;
    d_direct = d * update;
    """,
)


def lstm_cell(
    gates: Array, from_input: Array, from_contexts: Array, c_before: Array, c: Array, h: Array
) -> None:
    """Fill c and h. The first 4H columns of `gates` come as the recurrent product, and leave activated."""
    attends = from_contexts is not None
    inputs = from_input, from_contexts if attends else from_input, attends, c_before
    if isinstance(c, np.ndarray):
        in_parts(partial(cpu.cells.lstm, *inputs, gates, c, h), len(c), from_input.size)
    else:
        _lstm(*inputs, c.shape[1], gates.shape[1], gates, c, h)


def lstm_cell_gradient(
    gates: Array,
    c_before: Array,
    c: Array,
    d_output: Array,
    d_h: Array,
    d_c: Array,
    d_gates: Array,
    d_from_state: Array,
) -> None:
    """Fill d_gates and the first 4H columns of d_from_state, and turn d_c into the gradient of c_before.

    h's gradient is d_output + d_h.
    """
    inputs, outputs = (gates, c_before, c, d_output, d_h), (d_c, d_gates, d_from_state)
    if isinstance(c, np.ndarray):
        in_parts(partial(cpu.cells.lstm_gradient, *inputs, *outputs), len(c), d_gates.size)
    else:
        _lstm_gradient(*inputs, c.shape[1], gates.shape[1], *outputs)


def gru_cell(
    gates: Array, from_input: Array, bias: Array, h_before: Array, candidate: Array, h: Array
) -> None:
    """Fill the candidate and h, (n, directions, H).

    `gates` comes as the recurrent product. It leaves as the two gates, and the candidate's recurrent part.
    """
    if isinstance(h, np.ndarray):
        cpu.cells.gru(from_input, bias, h_before, gates, candidate, h)
    else:
        _gru(from_input, bias, h_before, h.shape[2], bias.size, gates, candidate, h)


def gru_cell_gradient(
    gates: Array,
    candidate: Array,
    h_before: Array,
    d_output: Array,
    d_h: Array,
    d_direct: Array,
    d_input: Array,
    d_state: Array,
) -> None:
    """Fill d_input and d_state. h's gradient is d_output + d_h + d_direct.

    d_direct turns into the part of h_before's gradient that skips the product.
    """
    inputs, outputs = (gates, candidate, h_before, d_output, d_h), (d_direct, d_input, d_state)
    if isinstance(d_h, np.ndarray):
        cpu.cells.gru_gradient(*inputs, *outputs)
    else:
        _gru_gradient(*inputs, d_h.shape[2], *outputs)
