"""Each fused operation against stock Chainer and against numerical gradients, on the device under test."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from repro.backend import Backend
from repro.framework import CPU, F, L, chainer, seeded, to_host
from repro.models.cycle_attn import cycle_loss
from repro.models.packing import Packing, Step
from repro.ops.backend import FusedBackend
from repro.ops.kernels import kernels_for
from repro.ops.layers import Add, CycleLoss, EmbedAndProject, Linear, Masked, Tanh, WeightedMean, WordLoss
from repro.ops.node import FusedNode
from repro.ops.recurrent import AttentiveLSTM, BidirectionalGRU, ImageStep
from repro.ops.resnet import average_to_grid
from tests.small_models import SmallModel, assert_equal_training_and_search
from tests.support import DEVICE

UNITS = 3
BATCHES = pytest.mark.parametrize("lengths", [[2, 4, 1, 4, 3], [1, 1], [3], [1]], ids=str)
put = DEVICE.xp.asarray
kernels = kernels_for(DEVICE.xp)


def draw(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(np.float32) for shape in shapes]


def apply(operation, *inputs):
    node = FusedNode(kernels)
    return node.variables(*node(operation, *inputs))


def check_numerically(fused, inputs):
    wide = tuple(put(x.astype(np.float64)) for x in inputs)
    upstream = tuple(
        put(np.array(g, np.float64)) for g in draw(*(y.shape for y in fused(*map(chainer.Variable, wide))))
    )
    with seeded(np.random.default_rng(0), DEVICE):  # gradient_check draws its direction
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


@BATCHES
@pytest.mark.parametrize("channels", [[], [4], [4, 2]], ids=["plain", "one memory", "two memories"])
def test_the_lstms_gradient(lengths, channels):
    """test_models.py holds its values, and the GRU's, to stock Chainer's."""
    packing, count, slots = Packing(lengths), len(lengths), 3
    mask = np.arange(slots) <= np.arange(count)[::-1, None]  # the last sentence has a single slot
    shapes = [(sum(lengths), 4 * UNITS), (count, UNITS), (count, UNITS), (4 * UNITS, sum(channels) + UNITS)]
    shapes += [s for size in channels for s in [(count, slots, size), (count, slots, 5), (5,), (5, UNITS)]]

    def fused(from_input, h, c, weights, *rest):
        padding = put(np.where(mask, 0, -np.inf).astype(np.float32))
        memories = [x for at in range(0, len(rest), 4) for x in (*rest[at : at + 4], padding)]
        return apply(AttentiveLSTM(packing), from_input, h, c, weights, *memories)

    check_numerically(fused, draw(*shapes))


@BATCHES
def test_the_grus_gradient(lengths):
    inputs = draw((sum(lengths), 2, 3 * UNITS), *[(3 * UNITS, UNITS)] * 2, *[3 * UNITS] * 2)
    check_numerically(lambda *x: apply(BidirectionalGRU(Packing(lengths)), *x), inputs)


def test_take_rows_gives_zeros_for_minus_one():
    (x,) = draw((2, 2, 300))
    _, index = kernels.upload(put(x), np.arange(3), np.array([[3, -1], [0, 3]]))
    assert np.array_equal(to_host(kernels.take_rows(put(x), index)), [x[1, 1], 0 * x[0, 0], x[0, 0], x[1, 1]])


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 3, 2), (3, 1, 2), (3, 2, 1), (4, 3, 5)], ids=str)
def test_products_of_every_layout(shape):
    rows, depth, width = shape

    def views(height, length):
        wide = put(draw((12, 12))[0])
        blocks = [view[:height, :length] for view in (wide, wide.T, wide[::2, ::2], wide[::-1])]
        return [*blocks, DEVICE.xp.broadcast_to(wide[0, :length], (height, length))]

    for x in views(rows, depth):
        for matrix in views(depth, width):
            expected, out = to_host(x) @ to_host(matrix), DEVICE.xp.zeros((rows, width + 2), np.float32)
            kernels.product(x, matrix, out=out[:, 1:-1])
            assert_allclose(to_host(out), np.pad(expected, [(0, 0), (1, 1)]), atol=1e-5)
            assert_allclose(to_host(kernels.batched_product(x[None], matrix[None]))[0], expected, atol=1e-5)


def test_linear():
    check(
        lambda *x: apply(Linear(), *x), lambda *x: (F.linear(*x, n_batch_axes=2),), draw((2, 5, 3), (4, 3), 4)
    )


def test_a_node_adds_up_the_gradients_of_what_several_operations_read():
    shares, mask = draw((2, 5), (2, 3))

    def fused(values, x, unused):
        node = FusedNode(kernels)
        (mean,) = node(WeightedMean(), values, put(shares.astype(values.dtype)))
        node(Tanh(), unused)
        (total,) = node(Add(), *node(Tanh(), mean), x)
        return node.variables(*node(Add(), total, mean), *node(Masked(), x, put(mask)), total)

    def stock(values, x, unused):
        mean = F.sum(values * shares[:, :, None], 1)
        return F.tanh(mean) + x + mean, x * mask, F.tanh(mean) + x

    values, x = draw((2, 5, 3), (2, 3))
    unused = chainer.Variable(put(x))
    check(lambda *x: fused(*x, unused), lambda *x: stock(*x, None), [values, x])
    assert unused.grad is None


def test_the_images_step():
    def stock(gates):
        input_gate, _, cell_input, output_gate = F.split_axis(gates, 4, axis=1)
        c = F.sigmoid(input_gate) * F.tanh(cell_input)
        return F.sigmoid(output_gate) * F.tanh(c), c

    check(lambda gates: apply(ImageStep(), gates), stock, draw((2, 4 * 300)))


@pytest.mark.parametrize("squared", [False, True])
def test_cycle_loss(squared):
    inputs = draw((3, 4, 5), (3, 4, 2), (3, 2, 5))
    check(lambda *x: apply(CycleLoss(squared), *x), lambda *x: (cycle_loss(*x, squared),), inputs)


@pytest.mark.parametrize("tokens", [[3, 0, 3, 5, 3, 0], [2]], ids=str)
def test_embedding(tokens):
    tokens = np.array(tokens, np.int32)
    check(
        lambda *x: apply(EmbedAndProject(tokens), *x),
        lambda table, weights, bias: (F.linear(F.embed_id(tokens, table), weights, bias),),
        draw((7, 3), (4, 3), 4),
    )


@pytest.mark.parametrize("targets", [[3, 0, 299, 150], [2]], ids=str)
def test_word_loss(targets):
    targets, shares = np.array(targets, np.int32), np.linspace(0.5, 1, len(targets), dtype=np.float32)
    check(
        lambda *x: apply(WordLoss(targets, shares), *x),
        lambda *x: (F.sum(F.softmax_cross_entropy(F.linear(*x), targets, reduce="no") * shares),),
        draw((len(targets), 3), (300, 3), 300),
    )


@pytest.mark.parametrize("words", [2, 300])
def test_top_words_and_their_ties(words):
    states, weights, bias = (np.round(x) for x in draw((4, 2), (words, 2), words))  # whole numbers tie often
    output = kernels.OutputLayer(put(weights), put(bias))
    both, functions = output.bind(put(states), 5)
    for function in functions:
        function(Step(0, len(states)))
    found, logs = to_host(both)[:, 0].astype(int), to_host(both)[:, 1]
    expected = F.log_softmax(F.linear(states, weights, bias)).array
    assert np.array_equal(found, np.argsort(-expected, axis=1, kind="stable")[:, :5])
    assert_allclose(logs, np.take_along_axis(expected, found, 1), atol=1e-5)


@pytest.mark.parametrize("limit", [0.1, 1000.0])
def test_adam(limit, monkeypatch):
    monkeypatch.setattr(kernels, "ADAM_BLOCK", 1000)
    weights, x = draw((400, 180), (2, 180))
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
    ours = kernels.Convolution(put(weights), put(bias), stride).convolve(
        put(x), relu=True, shortcut=put(shortcut)
    )
    assert_allclose(to_host(ours), np.maximum(stock + shortcut, 0), atol=1e-4)


def test_cached_english_attention_changes_no_result(monkeypatch):
    monkeypatch.setattr("repro.papers.cycle_attn.task.IMAGES_AT_ONCE", 3)
    stock = SmallModel("fixed-english", Backend(CPU))
    stock.cached = None
    ours = SmallModel("fixed-english", FusedBackend(DEVICE))
    ours.network.english.unroll = None  # so that a pass through the English decoder would fail
    assert_equal_training_and_search(stock, ours)


@pytest.mark.parametrize("padded", [True, False])
def test_pooling(padded):
    x = np.abs(draw((2, 8, 9, 3))[0])
    stock = F.max_pooling_2d(x.transpose(0, 3, 1, 2), 3, 2, int(padded), cover_all=not padded).array
    assert np.array_equal(to_host(kernels.max_pool(put(x), padded)), stock.transpose(0, 2, 3, 1))
    assert_allclose(to_host(average_to_grid(put(x), 1))[:, 0], x.mean((1, 2)), atol=1e-6)
