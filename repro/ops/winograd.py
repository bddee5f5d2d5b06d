"""A 3 x 3 convolution with a quarter of the multiplications: F(4 x 4, 3 x 3) of Lavin and Gray 2016."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

TILE, WINDOW = 4, 6
POINTS = 0, 1, -1, 0.5, -2  # and infinity. These round less than 0, 1, -1, 2, -2


def _evaluation(coefficients: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


def _on_both_axes(matrix: np.ndarray) -> np.ndarray:
    return np.kron(matrix, matrix).astype(np.float32)


_KERNEL = _on_both_axes(_evaluation(3))
_INPUT = _on_both_axes(np.linalg.inv(_evaluation(WINDOW)).T)
_OUTPUT = _on_both_axes(_evaluation(TILE).T)


def transform_kernel(weights: np.ndarray) -> np.ndarray:
    """(3, 3, inputs, outputs) to (6, 6, inputs, outputs)."""
    return (_KERNEL @ weights.reshape(9, -1)).reshape(WINDOW, WINDOW, *weights.shape[2:])


def convolve_tiles(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Stride 1 and padding 1, for x (N, H, W, C) and a transformed kernel."""
    count, height, width, channels = x.shape
    rows, columns = -(-height // TILE), -(-width // TILE)
    padded = np.zeros((count, TILE * rows + 2, TILE * columns + 2, channels), x.dtype)
    padded[:, 1 : height + 1, 1 : width + 1] = x
    windows = sliding_window_view(padded, (WINDOW, WINDOW), axis=(1, 2))[:, ::TILE, ::TILE]
    values = _INPUT @ windows.transpose(4, 5, 0, 1, 2, 3).reshape(WINDOW**2, -1)
    products = values.reshape(WINDOW**2, -1, channels) @ kernel.reshape(WINDOW**2, channels, -1)
    tiles = (_OUTPUT @ products.reshape(WINDOW**2, -1)).reshape(TILE, TILE, count, rows, columns, -1)
    y = tiles.transpose(2, 3, 0, 4, 1, 5).reshape(count, TILE * rows, TILE * columns, -1)
    return np.ascontiguousarray(y[:, :height, :width])
