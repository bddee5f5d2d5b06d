"""A 3 x 3 convolution with a quarter of the multiplications: F(4 x 4, 3 x 3) of Lavin and Gray 2016."""

import numpy as np

from repro.ops.cpu.compiling import inlined, kernel
from repro.ops.cpu.products import Epilogue, Left, aligned, apply_epilogue, framed, multiply_blocks, pack
from repro.ops.cpu.vectors import LANES, load, multiply_add, store, zeros

TILE = 4
WINDOW = 6
POINTS = 0, 1, -1, 0.5, -2  # and infinity. These round less than 0, 1, -1, 2, -2
SIDE_WORTH_TILES = 12  # on a smaller map, reading the larger kernel costs what the tiles save


def _evaluation(coefficients: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


_KERNEL = np.kron(_evaluation(3), _evaluation(3)).astype(np.float32)
_INPUT = np.ascontiguousarray(np.linalg.inv(_evaluation(WINDOW)).T.round(12), np.float32)
_OUTPUT = np.ascontiguousarray(_evaluation(TILE).T, np.float32)


@inlined
def _mix(
    matrix: np.ndarray, x: np.ndarray, at: int, step: int, out: np.ndarray, to: int, stride: int
) -> None:
    """`matrix` times six vectors of channels that lie `step` apart."""
    x0, x1, x2 = load(x, at), load(x, at + step), load(x, at + 2 * step)
    x3, x4, x5 = load(x, at + 3 * step), load(x, at + 4 * step), load(x, at + 5 * step)
    for i in range(len(matrix)):
        total = multiply_add(matrix[i, 1], x1, multiply_add(matrix[i, 0], x0, zeros()))
        total = multiply_add(matrix[i, 3], x3, multiply_add(matrix[i, 2], x2, total))
        store(out, to + i * stride, multiply_add(matrix[i, 5], x5, multiply_add(matrix[i, 4], x4, total)))


@kernel
def _to_points(x: np.ndarray, values: np.ndarray, half: np.ndarray) -> None:
    """From framed images to values (36, N, rows, columns, C)."""
    _, height, width, channels = x.shape
    plane = values.strides[0] // 4
    for tile, (n, row, column) in enumerate(np.ndindex(values.shape[1:4])):
        corner = ((n * height + row * TILE) * width + column * TILE) * channels
        for c in range(0, channels, LANES):
            for i in range(WINDOW):
                _mix(_INPUT, x, corner + i * width * channels + c, channels, half, i * LANES, WINDOW * LANES)
            for j in range(WINDOW):
                to = j * plane + tile * channels + c
                _mix(_INPUT, half, j * WINDOW * LANES, LANES, values, to, WINDOW * plane)


@kernel
def _from_points(
    products: np.ndarray, epilogue: Epilogue, y: np.ndarray, half: np.ndarray, done: np.ndarray
) -> None:
    _, height, width, channels = y.shape
    plane = products.strides[0] // 4
    for tile, (n, row, column) in enumerate(np.ndindex(products.shape[1:4])):
        for c in range(0, channels, LANES):
            for j in range(WINDOW):
                at = j * plane + tile * channels + c
                _mix(_OUTPUT, products, at, WINDOW * plane, half, j * LANES, WINDOW * LANES)
            for i in range(min(TILE, height - row * TILE)):
                _mix(_OUTPUT, half, i * WINDOW * LANES, LANES, done, 0, LANES)
                for j in range(min(TILE, width - column * TILE)):
                    at = ((n * height + row * TILE + i) * width + column * TILE + j) * channels + c
                    apply_epilogue(done[j], epilogue, y, at, c, LANES)


def suits(weights: np.ndarray, stride: int, side: int) -> bool:
    size, _, inputs, outputs = weights.shape
    return (size, stride, inputs % LANES, outputs % LANES) == (3, 1, 0, 0) and side >= SIDE_WORTH_TILES


class ByTiles:
    def __init__(self, weights: np.ndarray) -> None:
        *_, inputs, self.outputs = weights.shape
        self.panels = aligned(WINDOW**2, self.outputs // LANES, inputs, LANES)
        for panels, matrix in zip(self.panels, _KERNEL @ weights.reshape(9, -1), strict=True):
            panels[...] = pack(matrix.reshape(inputs, -1))

    def __call__(self, x: np.ndarray, epilogue: Epilogue) -> np.ndarray:
        count, height, width, channels = x.shape
        rows, columns = -(-height // TILE), -(-width // TILE)
        values, products = (
            aligned(WINDOW**2, count, rows, columns, size) for size in (channels, self.outputs)
        )
        half = aligned(WINDOW**2, LANES)
        y = aligned(count, height, width, self.outputs)
        _to_points(framed(x, 1, TILE * rows + 2, TILE * columns + 2), values, half)
        left = Left(values.ravel(), np.arange(0, values.size, channels), channels)
        multiply_blocks(left, self.panels, Epilogue(), products.reshape(-1, self.outputs))
        _from_points(products, epilogue, y, half, aligned(TILE, LANES))
        return y
