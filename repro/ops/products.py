"""The products of one time step, which read a large matrix for few rows."""

from collections.abc import Callable

import numpy as np

from repro.framework import Array
from repro.ops.threads import in_parts, multiplies_small_matrices_in_place

FEW_ROWS, SOME_ROWS = 3, 64
SMALL_MATRIX, SMALL_PRODUCT, BAND = 1 << 16, 10**6, 8  # in numbers, multiplications and rows
TILE_HEIGHT, TILE_WIDTH = 512, 32


def _by_bands(x: np.ndarray, bands: np.ndarray) -> np.ndarray:
    columns, out = np.ascontiguousarray(x.T), np.empty((len(bands), BAND, len(x)), x.dtype)
    in_parts(lambda part: np.matmul(bands[part], columns, out=out[part]), len(bands), bands.size)
    return np.ascontiguousarray(out.reshape(-1, len(x)).T)


def product(x: Array, matrix: Array) -> Array:
    """x @ matrix for one time step, where x has few rows and the matrix is large.

    At this shape OpenBLAS spends its time repacking the matrix. It skips that for vectors and, with
    AVX-512, for products that are small enough; otherwise it packs a left factor faster than a right one.
    """
    if not isinstance(x, np.ndarray) or len(x) > SOME_ROWS or matrix.size < SMALL_MATRIX:
        return x @ matrix
    transposed = matrix.flags.f_contiguous
    in_place = multiplies_small_matrices_in_place() and BAND * x.size <= SMALL_PRODUCT
    if transposed and in_place and matrix.shape[1] % BAND == 0:
        return _by_bands(x, matrix.T.reshape(-1, BAND, len(matrix)))
    if len(x) <= FEW_ROWS:
        return (x[:, None] @ matrix)[:, 0]
    return np.ascontiguousarray((matrix.T @ x.T).T) if transposed else x @ matrix


def multiplier(matrix: Array, most_rows: int) -> Callable[[Array], Array]:
    """x -> x @ matrix, for every step of a backward pass.

    The matrix is cut into tiles once, so that no step repacks it. Forward passes would need it
    transposed first, which costs what the tiles save.
    """
    if (
        not isinstance(matrix, np.ndarray)
        or not multiplies_small_matrices_in_place()
        or most_rows * TILE_HEIGHT * TILE_WIDTH > SMALL_PRODUCT
        or len(matrix) % TILE_HEIGHT
        or matrix.shape[1] % TILE_WIDTH
    ):
        return lambda x: product(x, matrix)
    source = matrix.reshape(len(matrix) // TILE_HEIGHT, TILE_HEIGHT, -1, TILE_WIDTH).transpose(2, 0, 1, 3)
    tiles = np.empty(source.shape, matrix.dtype)  # (across, down, height, width)
    in_parts(lambda part: np.copyto(tiles[part], source[part]), len(tiles), tiles.size)

    def multiply(x: np.ndarray) -> np.ndarray:
        pieces = np.ascontiguousarray(x.reshape(len(x), -1, TILE_HEIGHT).swapaxes(0, 1))
        out = np.empty((len(tiles), len(x), TILE_WIDTH), x.dtype)
        in_parts(lambda part: (pieces @ tiles[part]).sum(1, out=out[part]), len(tiles), tiles.size)
        return out.swapaxes(0, 1).reshape(len(x), -1)

    return multiply
