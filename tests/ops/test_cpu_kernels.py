"""What only the CPU has: our matrix product, Winograd's tiles, the elementary functions, and threads."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from repro.framework import CPU
from repro.models.packing import Step
from repro.ops import cpu
from repro.ops.backend import FusedBackend
from repro.ops.cpu import lstm_cell, products, threads
from repro.processes import blas, blas_threads
from tests.ops.test_fused_ops import draw
from tests.small_models import SmallModel


@pytest.mark.parametrize("ours", [True, False], ids=["our kernel", "BLAS in blocks"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 600, 17), (97, 513, 64), (530, 30, 577)], ids=str)
def test_products_in_every_layout(shape, ours, monkeypatch):
    monkeypatch.setattr(cpu.vectors, "AVX_512", ours)
    rows, depth, width = shape
    x, matrix, bias = draw((rows, depth), (depth, width), width)

    def layouts(array):
        return array, np.asfortranarray(array), np.repeat(array, 2, 1)[:, ::2], array[::-1].copy()[::-1]

    for left in layouts(x):
        for right in layouts(matrix):
            assert_allclose(products.product(left, right, bias), x @ matrix + bias, atol=1e-3)


def test_a_product_writes_only_its_own_columns_and_refuses_other_shapes():
    (x, matrix), wide = draw((7, 5), (5, 70)), np.zeros((9, 80), np.float32)
    multiply = products.PackedMatmul(matrix)
    multiply(x, wide[1:8, 3:73])
    assert_allclose(wide, np.pad(x @ matrix, [(1, 1), (3, 7)]), atol=1e-5)
    with pytest.raises(ValueError, match="is not"):
        multiply(x[:, :4])


@pytest.mark.parametrize("side", [4, 7, 14])
def test_convolution_by_tiles(side):
    x, weights, bias, shortcut = draw(
        (2, side, side + 1, 64), (3, 3, 64, 128), 128, 2 * side * (side + 1) * 128
    )
    epilogue = cpu.products.Epilogue(bias, shortcut, np.float32(0))
    expected = cpu.convolution.Direct(weights, 1)(x, epilogue)
    assert_allclose(cpu.winograd.ByTiles(weights)(x, epilogue), expected, atol=1e-3)


def test_tanh_and_sigmoid_are_as_exact_as_a_float_and_keep_nan():
    x = np.float32([*np.linspace(-12, 12, 9999), -np.inf, -1e30, 1e-20, 1e30, np.inf, np.nan])[None]
    gates, zero, c, h = np.tile(x, 4), np.zeros_like(x), np.empty_like(x), np.empty_like(x)
    lstm_cell(gates, np.zeros_like(gates), None, zero, zero, c, h)(Step(0, 1))
    sigmoid, _, tanh, _ = np.split(gates, 4, axis=1)
    assert_allclose(tanh, np.tanh(x.astype(float)), rtol=5e-7)
    assert_allclose(sigmoid, np.tanh(x.astype(float) / 2) / 2 + 0.5, atol=3e-7, rtol=0)


def test_exp_is_as_exact_as_a_float_and_keeps_nan():
    logits = np.float32([[0, *np.linspace(-100, 0, 9998), -np.inf], [0] * 9999 + [np.nan]])
    expected, (totals, costs) = np.exp(logits[0, 1:].astype(float)), np.empty((2, 2), np.float32)
    cpu.losses._cross_entropy(logits, np.zeros(2, np.int32), totals, costs, 0, 2)
    assert_allclose(logits[0, 1:], expected, rtol=4e-6, atol=1e-26)
    assert np.isnan(costs).tolist() == [False, True]


@pytest.mark.parametrize("name", ["show-and-tell", "cycle-attn"])
def test_threads_change_no_bit(name, monkeypatch):
    x, matrix = draw((1100, 600), (600, 700))

    def results():
        model = SmallModel(name, FusedBackend(CPU))
        model.step()
        return model.adam.values.tobytes(), model.search(), products.product(x, matrix).tobytes()

    monkeypatch.setattr(threads, "WORTH_A_THREAD", 1)
    monkeypatch.setattr(threads, "blas_threads", lambda: 1)
    alone = results()
    monkeypatch.setattr(threads, "blas_threads", lambda: 3)
    assert results() == alone


def test_no_thread_of_blas_spins_beside_ours():
    def counts():
        return {library["num_threads"] for library in blas().info()}

    model, seen, before = SmallModel("soft-attn", FusedBackend(CPU)), [], blas_threads()
    with blas().limit(limits=2):
        outside = counts()
        model.adam.update(lambda: seen.append(counts()) or model.loss())
        assert seen[0] <= {1} and counts() == outside and blas_threads() == before


def test_every_finite_float16_converts_exactly():
    halves = np.arange(1 << 16).astype(np.int16).view(np.float16)
    halves = halves[np.isfinite(halves)]
    assert FusedBackend(CPU).to_float32(halves).tobytes() == halves.astype(np.float32).tobytes()
