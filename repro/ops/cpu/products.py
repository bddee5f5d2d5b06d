"""A matrix product whose right factor is packed once, for many products. BLAS packs it for each.

Every sum runs in the order of its terms, so no result depends on the threads.
"""

import math
from functools import partial
from itertools import product as pairs
from typing import Any, NamedTuple

import numpy as np

from repro.framework import Array
from repro.models.packing import Step
from repro.ops.cpu import vectors
from repro.ops.cpu.compiling import MINUS_INFINITY, ONE, inlined, kernel
from repro.ops.cpu.threads import in_parts, one_blas_thread
from repro.ops.cpu.vectors import (
    LANES,
    at_least,
    load,
    load_one,
    multiply_add,
    prefetch,
    store,
    store_one,
    zeros,
)
from repro.ops.kernels import StepFunction

ROWS = 6  # of a tile, whose sums stay in registers
# A block of these sizes stays in the second-level cache.
BLOCK_ROWS = 16 * ROWS
BLOCK_DEPTH = 512
BLOCK_PANELS = 512 // LANES
BLAS_BLOCK = 512  # rows and columns of the result, for one call of BLAS
LINE = 16  # floats in a cache line
NOTHING = np.empty(0, np.float32)


class Left(NamedTuple):
    """A left factor as it lies in memory, so that an image's patches need no copy.

    Row m's terms come in runs of `run`, `step` apart. The runs are `jump` apart, from `starts[m]` on.
    """

    data: np.ndarray  # flat
    starts: np.ndarray
    run: int
    step: int = 1
    jump: int = 0


class Epilogue(NamedTuple):
    """max(floor, product + bias + shortcut). Either array may be empty."""

    bias: np.ndarray = NOTHING
    shortcut: np.ndarray = NOTHING  # flat, and laid out as the result
    floor: np.float32 = MINUS_INFINITY


def aligned(*shape: int) -> np.ndarray:
    """Begins at a cache line, so that no vector lies in two."""
    spare = np.empty(math.prod(shape) + LINE, np.float32)
    skipped = -spare.ctypes.data // 4 % LINE
    return spare[skipped : len(spare) - LINE + skipped].reshape(shape)


def framed(x: np.ndarray, before: int, height: int, width: int) -> np.ndarray:
    """x amid zeros, from row and column `before` on."""
    out = aligned(len(x), height, width, x.shape[3])
    bottom = before + x.shape[1]
    right = before + x.shape[2]
    out[:, :before] = out[:, bottom:] = out[:, :, :before] = out[:, :, right:] = 0
    out[:, before:bottom, before:right] = x
    return out


@kernel
def _pack(
    flat: np.ndarray, down: int, across: int, width: int, panels: np.ndarray, first: int, last: int
) -> None:
    _, depth, lanes = panels.shape
    if across == 1:
        for top in range(0, depth, LINE):
            for panel in range(first, last):
                for k in range(top, min(top + LINE, depth)):
                    row = panels[panel, k]
                    for lane in range(min(lanes, width - panel * lanes)):
                        row[lane] = load_one(flat, k * down + panel * lanes + lane)
    else:
        for panel in range(first, last):
            for top in range(0, depth, 4 * LINE):
                for lane in range(min(lanes, width - panel * lanes)):
                    at = (panel * lanes + lane) * across + top * down
                    column = panels[panel, top:, lane]
                    for k in range(min(4 * LINE, depth - top)):
                        store_one(column, k * lanes, load_one(flat, at + k * down))


def _flat(matrix: np.ndarray) -> tuple[np.ndarray, int, int]:
    """Its first float, and the floats from one row to the next and from one column to the next."""
    return matrix[:1, :1].reshape(-1), matrix.strides[0] // 4, matrix.strides[1] // 4


def pack(matrix: np.ndarray, lanes: int = LANES) -> np.ndarray:
    """(K, N) in any layout to panels (N / lanes, K, lanes), filled up with zeros."""
    depth, width = matrix.shape
    panels = aligned(-(-width // lanes), depth, lanes)
    source = _flat(matrix)
    panels[-1, :, width - (len(panels) - 1) * lanes :] = 0
    in_parts(partial(_pack, *source, width, panels), len(panels), panels.size, least=4 * LANES // lanes)
    return panels


@inlined
def _tile(
    left: Left, row: int, last: int, panel: np.ndarray, k: int, end: int, sums: np.ndarray, ahead: int
) -> None:
    """Adds terms k to `end` to the sums of six rows. A row beyond the last repeats it."""
    data, starts, run, step, jump = left
    a0, a1, a2 = starts[row], starts[min(row + 1, last)], starts[min(row + 2, last)]
    a3, a4, a5 = starts[min(row + 3, last)], starts[min(row + 4, last)], starts[min(row + 5, last)]
    c0 = c1 = c2 = c3 = c4 = c5 = zeros()
    if k:
        c0, c1, c2 = load(sums, 0), load(sums, LANES), load(sums, 2 * LANES)
        c3, c4, c5 = load(sums, 3 * LANES), load(sums, 4 * LANES), load(sums, 5 * LANES)
    while k < end:
        at = k // run * jump + k % run * step
        for _ in range(min(end - k, run - k % run)):
            b = load(panel, k * LANES)
            prefetch(panel, ahead)
            c0 = multiply_add(load_one(data, a0 + at), b, c0)
            c1 = multiply_add(load_one(data, a1 + at), b, c1)
            c2 = multiply_add(load_one(data, a2 + at), b, c2)
            c3 = multiply_add(load_one(data, a3 + at), b, c3)
            c4 = multiply_add(load_one(data, a4 + at), b, c4)
            c5 = multiply_add(load_one(data, a5 + at), b, c5)
            k = k + 1
            at = at + step
            ahead = ahead + LINE
    store(sums, 0, c0)
    store(sums, LANES, c1)
    store(sums, 2 * LANES, c2)
    store(sums, 3 * LANES, c3)
    store(sums, 4 * LANES, c4)
    store(sums, 5 * LANES, c5)


@inlined
def apply_epilogue(
    sums: np.ndarray, epilogue: Epilogue, out: np.ndarray, at: int, column: int, count: int
) -> None:
    bias, shortcut, floor = epilogue
    if count == LANES:
        value = load(sums, 0)
        if len(bias):
            value = multiply_add(ONE, load(bias, column), value)
        if len(shortcut):
            value = multiply_add(ONE, load(shortcut, at), value)
        store(out, at, at_least(floor, value))
        return
    for lane in range(count):
        one: Any = sums[lane]
        if len(bias):
            one += bias[column + lane]
        if len(shortcut):
            one += shortcut[at + lane]
        store_one(out, at + lane, floor if floor > one else one)


@inlined
def _blocks(rows: int, matrices: int, panels: int) -> tuple[int, int, int, int]:
    """A matrix's rows, a block's panels, and the blocks down and across."""
    height = rows // matrices
    group = BLOCK_PANELS if height > 2 * BLOCK_ROWS else BLOCK_PANELS // 8  # so that threads can share
    return height, group, -(-height // BLOCK_ROWS), -(-panels // group)


@kernel
def _multiply_blocks(
    left: Left,
    panels: np.ndarray,
    epilogue: Epilogue,
    out: np.ndarray,
    stride: int,
    width: int,
    sums: np.ndarray,
    first: int,
    last: int,
) -> None:
    matrices, count, depth, _ = panels.shape
    height, group, down, across = _blocks(len(left.starts), matrices, count)
    for block in range(first, last):
        matrix = block // across // down
        leftmost = block % across * group
        top = matrix * height + block // across % down * BLOCK_ROWS
        bottom = min(top + BLOCK_ROWS, (matrix + 1) * height)
        rightmost = min(leftmost + group, count) - 1
        for k in range(0, depth, BLOCK_DEPTH):
            end = min(k + BLOCK_DEPTH, depth)
            for panel in range(leftmost, rightmost + 1):
                kept = sums[panel - leftmost if depth > BLOCK_DEPTH else 0]
                column = panel * LANES
                following = depth + k if panel < rightmost else end
                if panel == rightmost and end < depth:
                    following += (leftmost - panel) * depth
                for row in range(top, bottom, ROWS):
                    # The first tiles each fetch a part of what follows.
                    ahead = following * LANES + min((row - top) // ROWS, LANES // LINE - 1) * (end - k) * LINE
                    _tile(left, row, bottom - 1, panels[matrix, panel], k, end, kept[row - top], ahead)
                    for done in range(row, min(row + ROWS, bottom) if end == depth else row):
                        at = done * stride + column
                        apply_epilogue(
                            kept[done - top], epilogue, out, at, column, min(LANES, width - column)
                        )


def _block_count(left: Left, panels: np.ndarray) -> int:
    *_, down, across = _blocks.py_func(len(left.starts), *panels.shape[:2])
    return len(panels) * down * across


def multiply_blocks(
    left: Left,
    panels: np.ndarray,
    epilogue: Epilogue,
    out: np.ndarray,
    first: int = 0,
    last: int | None = None,
) -> None:
    """On this thread. `panels` is a stack of packed matrices, and each has an equal share of the rows."""
    sums = aligned(BLOCK_PANELS, BLOCK_ROWS, LANES)
    last = _block_count(left, panels) if last is None else last
    _multiply_blocks(left, panels, epilogue, *_flat(out)[:2], out.shape[1], sums, first, last)


def multiply(x: np.ndarray, panels: np.ndarray, out: np.ndarray, bias: np.ndarray | None = None) -> None:
    """out = x @ the packed matrix + bias. `out` may be some columns of a wider array."""
    rows, depth = x.shape
    data, down, across = _flat(x)
    each = np.arange(len(x))
    if depth != panels.shape[1] or len(out) != rows or -(-out.shape[1] // LANES) != len(panels):
        raise ValueError(f"{x.shape} times the panels {panels.shape} is not {out.shape}")
    left = Left(data, each * down, depth, across)
    if across > LINE:  # transposed, so that each term would take a cache line
        lanes = 2 * ROWS
        left = Left(pack(x.T, lanes).ravel(), each // lanes * depth * lanes + each % lanes, depth, lanes)
    epilogue = Epilogue() if bias is None else Epilogue(bias)
    work = partial(multiply_blocks, left, panels[None], epilogue, out)
    in_parts(work, _block_count(left, panels[None]), panels.size * max(rows, LINE) // LINE)


class PackedMatmul:
    """x -> x @ matrix + bias, for many x. The matrix is put in the order that the device wants, once."""

    def __init__(self, matrix: Array, bias: Array = None) -> None:
        self.width = matrix.shape[1]
        self.bias = bias
        self.packed = matrix.dtype == np.float32
        self.matrix = pack(matrix) if self.packed else matrix

    def __call__(self, x: Array, out: Array = None) -> Array:
        if out is None:
            out = np.empty((len(x), self.width), x.dtype)
        if self.packed:
            multiply(x, self.matrix, out, self.bias)
            return out
        np.matmul(x, self.matrix, out=out)
        if self.bias is not None:
            out += self.bias
        return out

    def bind(self, x: Array, out: Array, carried: bool = False) -> StepFunction:
        """The product of a step's rows. It goes to those rows of `out`, or if `carried` to its first rows."""
        return lambda step: self(x[step.rows], out[: step.size] if carried else out[step.rows])


def bind_batched(x: Array, matrices: Array, out: Array, carried: bool = False) -> StepFunction:
    """out[:, k] = x[:, k] @ matrices[k] for each k, as in `PackedMatmul.bind`."""
    products = [PackedMatmul(matrix).bind(x[:, k], out[:, k], carried) for k, matrix in enumerate(matrices)]

    def run(step: Step) -> None:
        for each in products:
            each(step)

    return run


def batched_product(x: Array, matrices: Array) -> Array:
    """x @ matrices, for stacks of them too."""
    return x @ matrices


def product(x: Array, matrix: Array, bias: Array = None, out: Array = None) -> Array:
    """x @ matrix + bias, once. Our kernel is ahead of BLAS at that only with AVX-512."""
    if matrix.dtype != np.float32 or vectors.AVX_512:
        return PackedMatmul(matrix, bias)(x, out)
    if out is None:
        out = np.empty((len(x), matrix.shape[1]), x.dtype)
    corners = list(pairs(*(range(0, size, BLAS_BLOCK) for size in out.shape)))

    def work(first: int, last: int) -> None:
        for top, left in corners[first:last]:
            rows, columns = slice(top, top + BLAS_BLOCK), slice(left, left + BLAS_BLOCK)
            with np.errstate(all="ignore"):  # as in the kernels
                np.matmul(x[rows], matrix[:, columns], out=out[rows, columns])
                if bias is not None:
                    out[rows, columns] += bias[columns]

    with one_blas_thread():
        in_parts(work, len(corners), out.size * len(matrix) // 64)
    return out
