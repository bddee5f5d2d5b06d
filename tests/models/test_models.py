"""The stock networks, and the fused ones held to them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from repro.backend import Backend
from repro.framework import CPU, F, L, chainer
from repro.models.decoder import Unrolled
from repro.models.packing import Packing
from repro.ops.backend import FusedBackend
from tests.small_models import KINDS, SmallModel, assert_equal_training_and_search


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("lengths", [(2, 4, 0, 4, 3), (0, 0), (3,), (0,)], ids=str)
def test_fused_gradients_equal_stocks(name, lengths):
    stock, fused = (SmallModel(name, kind(CPU), lengths) for kind in (Backend, FusedBackend))
    for model in stock, fused:
        model.network.cleargrads()
        model.loss().backward()
    expected, found = (
        {key: np.zeros_like(p.array) if p.grad is None else p.grad for key, p in model.network.namedparams()}
        for model in (stock, fused)
    )
    for key, gradient in expected.items():
        assert found[key].dtype == gradient.dtype == np.float32
        assert_allclose(found[key], gradient, atol=1e-5, rtol=1e-4, err_msg=key)
    assert stock.random.random() == fused.random.random()


@pytest.mark.parametrize("name", KINDS)
def test_fused_training_and_search_equal_stocks(name):
    assert_equal_training_and_search(SmallModel(name, Backend(CPU)), SmallModel(name, FusedBackend(CPU)))


@pytest.mark.parametrize(("ratio", "scale"), [(0.5, 2.0), (0.2, 1.25)])
def test_dropout_scales_what_it_keeps(ratio, scale):
    decoder = SmallModel("soft-attn", Backend(CPU)).network.decoder
    decoder.cross_entropy = lambda states, targets, word_weights, mask: states * mask
    x = chainer.Variable(np.ones((200, 200), np.float32))
    y = decoder.word_loss(Unrolled(Packing([200]), None, x, []), ratio, np.random.default_rng(0))
    F.sum(y).backward()
    assert y.dtype == np.float32 and np.unique(y.array).tolist() == [0, scale]
    assert np.mean(y.array == 0) == pytest.approx(ratio, abs=0.01)
    assert np.array_equal(x.grad, y.array)


@pytest.mark.parametrize("part", ["first_h", "output", "attention"])
def test_a_decoder_with_a_link_of_the_users_own_calls_that_link(part):
    def doubled(link):
        def forward(self, *arguments, **options):
            return 2 * L.Linear.forward(self, *arguments, **options)

        link.__class__ = type("Doubled", (L.Linear,), {"forward": forward})

    stock, fused = (SmallModel("dual-attn", Backend(CPU)) for _ in range(2))
    for decoder in stock.network.decoder, fused.network.decoder:
        doubled(decoder.attend[0].key if part == "attention" else decoder[part])
    FusedBackend(CPU).place(fused.network)
    assert type(fused.network.encoder) is not type(stock.network.encoder)
    assert float(fused.loss().array) == pytest.approx(float(stock.loss().array), rel=1e-6)


def test_dropout_follows_chainers_train_flag(backend):
    model = SmallModel("cycle-attn", backend)
    assert float(model.loss().array) != float(model.loss().array)
    with chainer.using_config("train", False):
        found = float(model.loss().array)
    model.network.dropout = 0.0
    assert found == float(model.loss().array)
