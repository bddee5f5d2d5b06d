"""Each fused operation against stock Chainer and against numerical gradients, on the device under test."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from repro.backend import Backend
from repro.framework import CPU, F, L, chainer, to_host
from repro.models.packing import Packing
from repro.ops import products, threads
from repro.ops.backend import FusedBackend
from repro.ops.convolution import average_to_grid, convolve, max_pool
from repro.ops.embedding import embed_and_project
from repro.ops.gru import gru
from repro.ops.lstm import Attended, lstm
from repro.ops.packing import longest_first, unpack
from repro.ops.softmax import top_words, word_loss
from repro.ops.winograd import transform_kernel
from tests.small_models import SmallModel
from tests.support import DEVICE

UNITS = 3
BATCHES = pytest.mark.parametrize("lengths", [[2, 4, 1, 4, 3], [1, 1], [3], [1]], ids=str)
put = DEVICE.xp.asarray


def draw(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(np.float32) for shape in shapes]


def check_numerically(fused, inputs):
    wide = tuple(put(x.astype(np.float64)) for x in inputs)
    upstream = tuple(
        put(np.array(g, np.float64)) for g in draw(*(y.shape for y in fused(*map(chainer.Variable, wide))))
    )
    np.random.seed(0)  # gradient_check draws its direction here
    chainer.gradient_check.check_backward(fused, wide, upstream, eps=1e-5, atol=1e-6, rtol=1e-5)


def check(fused, stock, inputs):
    """`fused` runs on the device and `stock` on the host. Both return tuples."""
    ours, theirs = ([chainer.Variable(move(x.copy())) for x in inputs] for move in (put, np.asarray))
    outputs, expected = fused(*ours), stock(*theirs)
    upstream = draw(*(y.shape for y in expected))
    for ys, move in (outputs, put), (expected, np.asarray):
        sum(F.sum(y * move(g)) for y, g in zip(ys, upstream, strict=True)).backward()
    pairs = [(a.array, b.array) for a, b in zip(outputs, expected, strict=True)]
    for found, wanted in pairs + [(a.grad, b.grad) for a, b in zip(ours, theirs, strict=True)]:
        assert found.dtype == np.float32
        assert_allclose(to_host(found), 0 if wanted is None else wanted, atol=1e-4, rtol=1e-4)
    check_numerically(fused, inputs)


def rows_of(packing, sentence):
    return np.flatnonzero(packing.sentence == sentence)


@BATCHES
@pytest.mark.parametrize("channels", [[], [4], [4, 2]], ids=["plain", "one memory", "two memories"])
def test_the_lstms_gradient(lengths, channels):
    """test_models.py holds its values, and the GRU's, to stock Chainer's."""
    packing, count, slots = Packing(lengths), len(lengths), 3
    real = np.arange(slots) <= np.arange(count)[::-1, None]  # the last sentence has a single slot
    shapes = [(sum(lengths), 4 * UNITS), (count, UNITS), (count, UNITS), (4 * UNITS, sum(channels) + UNITS)]
    shapes += [s for size in channels for s in [(count, slots, size), (count, slots, 5), (5,), (5, UNITS)]]

    def fused(from_input, h, c, weights, *rest):
        padding = put(np.where(real, 0, -np.inf).astype(np.float32))
        memories = [Attended(*rest[at : at + 4], padding) for at in range(0, len(rest), 4)]
        states, attentions = lstm(packing, from_input, (h, c), weights, memories)
        return states, *attentions

    check_numerically(fused, draw(*shapes))


@BATCHES
def test_the_grus_gradient(lengths):
    inputs = draw((sum(lengths), 3 * UNITS), (3 * UNITS, UNITS), 3 * UNITS)
    check_numerically(lambda *x: (gru(Packing(lengths), *x),), inputs)


@BATCHES
@pytest.mark.parametrize("backwards", [False, True])
def test_packing(lengths, backwards):
    packing, direction = Packing(lengths), slice(None, None, -1 if backwards else 1)

    def stock(rows, each):
        sentences = [rows[rows_of(packing, sentence)[direction]] for sentence in range(len(lengths))]
        return F.pad_sequence(sentences), each[packing.order]

    inputs = draw((sum(lengths), 2), (len(lengths), 2))
    check(
        lambda rows, each: (unpack(packing, rows, backwards), longest_first(packing, each) * 1), stock, inputs
    )


@pytest.mark.parametrize("tokens", [[3, 0, 3, 5, 3, 0], [2]], ids=str)
def test_embedding(tokens):
    tokens = np.array(tokens, np.int32)
    check(
        lambda *x: (embed_and_project(tokens, *x),),
        lambda table, weights, bias: (F.linear(F.embed_id(tokens, table), weights, bias),),
        draw((7, 3), (4, 3), 4),
    )


class Output:
    def __init__(self, weights, bias):
        self.W, self.b = weights, bias


@pytest.mark.parametrize("targets", [[3, 0, 299, 150], [2]], ids=str)
def test_word_loss(targets):
    targets, shares = np.array(targets, np.int32), np.linspace(0.5, 1, len(targets), dtype=np.float32)
    check(
        lambda states, *output: (word_loss(states, Output(*output), targets, shares),),
        lambda *x: (F.sum(F.softmax_cross_entropy(F.linear(*x), targets, reduce="no") * shares),),
        draw((len(targets), 3), (300, 3), 300),
    )


@pytest.mark.parametrize("words", [2, 300])
def test_top_words_and_their_ties(words):
    states, weights, bias = (np.round(x) for x in draw((4, 2), (words, 2), words))  # whole numbers tie often
    found, logs = top_words(
        put(states), Output(chainer.Variable(put(weights)), chainer.Variable(put(bias))), 5
    )
    expected = F.log_softmax(F.linear(states, weights, bias)).array
    assert np.array_equal(found, np.argsort(-expected, axis=1, kind="stable")[:, :5])
    assert_allclose(logs, np.take_along_axis(expected, found, 1), atol=1e-5)


@pytest.mark.parametrize("limit", [0.1, 1000.0])
def test_adam(limit):
    weights, x = draw((400, 180), (2, 180))  # longer than one cached piece
    ours, theirs = DEVICE.place(L.Linear(180, 400, initialW=weights)), L.Linear(180, 400, initialW=weights)
    adam, stock = FusedBackend(DEVICE).adam(ours, 0.01, limit), Backend(CPU).adam(theirs, 0.01, limit)
    for _ in range(3):
        adam.update(lambda: F.sum(F.square(ours(put(x)))) / 100)
        stock.update(lambda: F.sum(F.square(theirs(x))) / 100)
    assert_allclose(to_host(ours.W.array), theirs.W.array, atol=1e-4)
    assert_allclose(to_host(ours.b.array), theirs.b.array, atol=1e-4)


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (1, 2), (3, 1), (3, 2), (7, 2)])
def test_convolution(size, stride):
    x, weights, bias = draw((2, 9, 8, 3), (size, size, 3, 4), 4)
    stock = F.convolution_2d(x.transpose(0, 3, 1, 2), weights.transpose(3, 2, 0, 1), bias, stride, size // 2)
    stock = stock.array.transpose(0, 2, 3, 1)
    (shortcut,) = draw(stock.shape)
    ours = convolve(put(x), put(weights), put(bias), stride, relu=True, shortcut=put(shortcut))
    assert_allclose(to_host(ours.array), np.maximum(stock + shortcut, 0), atol=1e-4)


@pytest.mark.parametrize("side", [4, 7, 14])
def test_convolution_by_tiles(side):
    x, weights, bias = draw((2, side, side + 1, 3), (3, 3, 3, 4), 4)
    by_tiles, direct = (
        convolve(x, w, bias, 1, relu=False).array for w in (transform_kernel(weights), weights)
    )
    assert_allclose(by_tiles, direct, atol=1e-4)


@pytest.mark.parametrize("rows", [1, 3, 20, 70])
@pytest.mark.parametrize("in_place", [True, False])
def test_every_route_of_the_product(rows, in_place, monkeypatch):
    monkeypatch.setattr(products, "multiplies_small_matrices_in_place", lambda: in_place)
    x, square = draw((rows, 600), (600, 600))
    for matrix in square, square.T, square[:-1].T:
        assert_allclose(products.product(x, matrix), x @ matrix, atol=1e-3)


@pytest.mark.parametrize("shape", [(1536, 96), (512, 32), (1024, 40), (600, 64)])
@pytest.mark.parametrize("most_rows", [32, 128])
def test_a_matrix_in_tiles_serves_every_step(shape, most_rows, monkeypatch):
    monkeypatch.setattr(products, "multiplies_small_matrices_in_place", lambda: True)
    monkeypatch.setattr(threads, "CACHED_NUMBERS", 1)
    x, matrix = draw((most_rows, shape[0]), shape)
    multiply = products.multiplier(matrix, most_rows)
    for rows in 1, 7, most_rows:
        assert_allclose(multiply(x[:rows]), x[:rows] @ matrix, atol=1e-3)


def test_threads_change_no_bit(monkeypatch):
    def step():
        model = SmallModel("cycle-attn", FusedBackend(CPU))
        model.step()
        return model.adam.values.tobytes(), model.search()

    monkeypatch.setattr(threads, "CACHED_NUMBERS", 1)
    monkeypatch.setattr(threads, "blas_threads", lambda: 1)
    alone = step()
    monkeypatch.setattr(threads, "blas_threads", lambda: 3)
    assert step() == alone


@pytest.mark.parametrize("padded", [True, False])
def test_pooling(padded):
    x = np.abs(draw((2, 8, 9, 3))[0])
    stock = F.max_pooling_2d(x.transpose(0, 3, 1, 2), 3, 2, int(padded), cover_all=not padded).array
    assert np.array_equal(to_host(max_pool(put(x), padded)), stock.transpose(0, 2, 3, 1))
    assert_allclose(to_host(average_to_grid(put(x), 1))[:, 0], x.mean((1, 2)), atol=1e-6)


def test_every_finite_float16_widens_exactly():
    halves = np.arange(1 << 16).astype(np.int16).view(np.float16)
    halves = halves[np.isfinite(halves)]
    assert FusedBackend(CPU).widen(halves).tobytes() == halves.astype(np.float32).tobytes()
