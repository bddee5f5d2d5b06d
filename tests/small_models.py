"""Each kind of network at a small size, with one batch."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from repro.framework import chainer
from repro.models.cycle_attn import CycleAttn, DualAttn, Sizes, SoftAttn, Texts, Trans
from repro.models.parameters import parameter_arrays
from repro.models.show_and_tell import ShowAndTell
from repro.papers.cycle_attn.task import EnglishAttention
from repro.training.beam import beam_search

WORDS, CHANNELS = 12, 6
SIZES = Sizes(CHANNELS, 8, 5, 4, WORDS, WORDS, WORDS)
ATTENTIVE = {
    "soft-attn": SoftAttn,
    "trans": Trans,
    "dual-attn": DualAttn,
    "cycle-attn": partial(CycleAttn, english_mode="joint"),
}
KINDS = ["show-and-tell", *ATTENTIVE]
NETWORKS = ATTENTIVE | {"fixed-english": CycleAttn}


class SmallModel:
    def __init__(self, name, backend, lengths=(5, 2, 0, 3), sizes=SIZES, regions=3):
        self.random = random = np.random.default_rng(0)
        captions = [np.array([0, *random.integers(2, WORDS, n), 1], np.int32) for n in lengths]
        self.texts, self.attends = Texts(captions, captions[::-1], captions[::-1]), name in NETWORKS
        self.features = backend.device.xp.asarray(
            random.random((len(lengths), regions, sizes.channels), np.float32)
        )
        if self.attends:
            network = NETWORKS[name](sizes, 0.5, random)
        else:
            network = ShowAndTell(WORDS, CHANNELS, 8, random)
        self.network = backend.place(network)
        self.cached = None
        if name == "fixed-english":
            english = dict(sorted(enumerate(self.texts.english), reverse=True))
            self.cached = EnglishAttention(network.english, english, lambda images: self.features[images])
        self.adam = backend.adam(network, 0.01, 0.5)

    def loss(self):
        if self.attends:
            attention = self.cached[range(len(self.features))] if self.cached else None
            texts = self.texts._replace(english_attention=attention)
            return sum(self.network(self.features, texts, self.random).values())
        return self.network(self.features[:, 0], self.texts.target)

    def step(self):
        loss = self.loss()
        self.adam.update(lambda: loss)
        return loss.array

    def clipped_gradients(self):
        """As Adam's running mean holds them."""
        state = chainer.serializers.DictionarySerializer(path="/")
        state.save(self.adam)
        return {name: array for name, array in state.target.items() if name.endswith("/m")}

    def search(self, limit=7):
        with chainer.no_backprop_mode():
            if self.attends:
                stepper = self.network.decoder.stepper(
                    self.network.memories(self.features, self.texts.source)
                )
            else:
                stepper = self.network.stepper(self.features[:, 0])
            return beam_search(stepper, 0, 1, 3, limit)


def assert_equal_training_and_search(expected, found):
    for _ in range(3):
        assert float(found.step()) == pytest.approx(float(expected.step()), abs=1e-4)
    for key, array in parameter_arrays(found.network).items():
        assert_allclose(array, parameter_arrays(expected.network)[key], atol=2e-4, err_msg=key)
    for ours, theirs in zip(found.search(), expected.search(), strict=True):
        assert [h.tokens for h in ours] == [h.tokens for h in theirs]
        assert_allclose([h.log_likelihood for h in ours], [h.log_likelihood for h in theirs], atol=1e-3)
