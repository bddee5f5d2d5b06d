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
    T enter = gates[at], keep = gates[at + units], news = gates[at + 2 * units], show = gates[at + 3 * units];
    T t = tanh(c), d = d_c + d_h * show * (1 - t * t);
    d_gates[at] = d * news * enter * (1 - enter);
    d_gates[at + units] = d * c_before * keep * (1 - keep);
    d_gates[at + 2 * units] = d * enter * (1 - news * news);
    d_gates[at + 3 * units] = d_h * t * show * (1 - show);
    d_c = d * keep;
    """,
)
_gru = elementwise(
    "gru",
    "raw T from_input, raw T from_state, raw T bias, T h_before, int32 units",
    "T reset, T keep, T news, T recalled, T h",
    _AT % 3
    + """
    int j = i % units;
    reset = sigmoid(from_input[at] + from_state[at] + bias[j]);
    keep = sigmoid(from_input[at + units] + from_state[at + units] + bias[j + units]);
    recalled = from_state[at + 2 * units] + bias[j + 2 * units];
    news = tanh(from_input[at + 2 * units] + reset * recalled);
    h = news + keep * (h_before - news);
    """,
)
_gru_gradient = elementwise(
    "gru_gradient",
    "T reset, T keep, T news, T recalled, T h_before, T d_output, int32 units",
    "T d_h, raw T d_input, raw T d_state",
    _AT % 3
    + """
    T d = d_h + d_output, d_news = d * (1 - keep) * (1 - news * news);
    d_input[at] = d_state[at] = d_news * recalled * reset * (1 - reset);
    d_input[at + units] = d_state[at + units] = d * (h_before - news) * keep * (1 - keep);
    d_input[at + 2 * units] = d_news;
    d_state[at + 2 * units] = d_news * reset;
    d_h = d * keep;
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
    enter, keep, news, show = _split(gates, 4)
    np.add(keep * c_before, enter * news, out=c)
    np.multiply(show, np.tanh(c), out=h)


def lstm_cell_gradient(
    gates: Array, c_before: Array, c: Array, d_h: Array, d_c: Array, d_gates: Array
) -> None:
    """Fill d_gates, and turn d_c into the gradient of c_before."""
    if not isinstance(gates, np.ndarray):
        _lstm_gradient(gates, c_before, c, d_h, c.shape[1], d_c, d_gates)
        return
    (enter, keep, news, show), (d_enter, d_keep, d_news, d_show) = _split(gates, 4), _split(d_gates, 4)
    squashed = np.tanh(c)
    shown = d_h * show
    d_c += shown * (1 - squashed * squashed)
    entered = d_c * enter
    np.multiply(shown * squashed, 1 - show, out=d_show)
    np.multiply(entered * news, 1 - enter, out=d_enter)
    np.multiply(entered, 1 - news * news, out=d_news)
    d_c *= keep
    np.multiply(d_c * c_before, 1 - keep, out=d_keep)


def gru_cell(
    from_input: Array, from_state: Array, bias: Array, h_before: Array, kept: Array, h: Array
) -> None:
    """Fill h, and `kept` (4, n, H) for the gradient."""
    if not isinstance(h, np.ndarray):
        _gru(from_input, from_state, bias, h_before, h.shape[1], *kept, h)
        return
    x, s = _split(from_input, 3), _split(from_state + bias, 3)
    reset, keep, news, recalled = kept
    kept[:2], recalled[...] = _sigmoid(x[:2] + s[:2]), s[2]
    np.tanh(x[2] + reset * recalled, out=news)
    np.add(news, keep * (h_before - news), out=h)


def gru_cell_gradient(
    kept: Array, h_before: Array, d_output: Array, d_h: Array, d_input: Array, d_state: Array
) -> None:
    """Fill d_input and d_state, and turn d_h into the direct part of h_before's gradient."""
    if not isinstance(d_h, np.ndarray):
        _gru_gradient(*kept, h_before, d_output, d_h.shape[1], d_h, d_input, d_state)
        return
    (reset, keep, news, recalled), x, s = kept, _split(d_input, 3), _split(d_state, 3)
    d_h += d_output
    x[2] = d_h * (1 - keep) * (1 - news * news)
    s[2] = x[2] * reset
    x[0] = s[0] = s[2] * recalled * (1 - reset)
    d_h *= keep
    x[1] = s[1] = d_h * (h_before - news) * (1 - keep)
