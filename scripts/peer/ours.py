"""The benchmark's workloads, in this package's code."""

from collections.abc import Callable
from functools import partial

import numpy as np

from repro.backend import Backend
from repro.framework import chainer
from repro.models.cycle_attn import CycleAttn, DualAttn, Sizes, SoftAttn, Texts
from repro.models.show_and_tell import ShowAndTell
from repro.papers.cycle_attn.task import EnglishAttention
from repro.training.beam import beam_search
from repro.training.task import total_loss
from repro.vision.feature_cache import FeatureTable
from repro.vision.resnet import build_resnet, extract
from repro.vision.weights import load_weights

from . import workloads as W

Step = Callable[[int], object]
ENGLISH_PLUS_WORDS = 7474


def token_train(backend: Backend) -> Step:
    network = backend.place(ShowAndTell(W.TOKEN_WORDS, W.CHANNELS, W.HIDDEN, np.random.default_rng(0)))
    adam = backend.adam(network, 1e-3, 1.0)
    batches = [(network.xp.asarray(features), captions) for features, captions in W.token_batches()]
    return lambda i: adam.update(network, *batches[i % len(batches)])


def token_beam(backend: Backend) -> Step:
    network = backend.place(ShowAndTell(W.TOKEN_WORDS, W.CHANNELS, W.HIDDEN, np.random.default_rng(0)))
    features = network.xp.asarray(W.beam_features())

    def step(_: int) -> object:
        with chainer.no_backprop_mode():  # no token has the id -1, so nothing ends early
            return beam_search(
                network.stepper(features), W.START, -1, W.BEAM_WIDTH, W.BEAM_STEPS + 1, n_best=1
            )

    return step


def cycle_train(backend: Backend) -> Step:
    random, english = np.random.default_rng(0), W.CYCLE_EN_WORDS
    sizes = Sizes(W.CHANNELS, W.HIDDEN, W.HIDDEN, W.HIDDEN, W.CYCLE_DE_WORDS, english, english)
    network = backend.place(CycleAttn(sizes, 0.5, random, english_mode="literal"))
    adam = backend.adam(network, 4e-4, 5.0)
    batches = [(network.xp.asarray(grid), Texts(de, en, en)) for grid, en, de in W.cycle_batches()]
    return lambda i: adam.update(lambda: total_loss(network, network(*batches[i % len(batches)], random)))


def resnet(backend: Backend, architecture: str, count: int, size: int) -> Step:
    network = backend.place(build_resnet(load_weights(architecture, None)))
    images = network.xp.asarray(np.ascontiguousarray(W.resnet_images(count, size).transpose(0, 2, 3, 1)))
    return lambda _: extract(network, images, grid=1)


def update(kind: type[SoftAttn], words: int, backend: Backend) -> Step:
    """An update as a run of paper 2 makes it: from stored features, and with a fixed English decoder."""
    random = np.random.default_rng(0)
    sizes = Sizes(W.CHANNELS, W.HIDDEN, W.HIDDEN, W.HIDDEN, words, W.CYCLE_EN_WORDS, W.CYCLE_EN_WORDS)
    network = backend.place(kind(sizes, 0.5, random))
    adam = backend.adam(network, 4e-4, 5.0)
    grids: dict[str, np.ndarray] = {}
    english: dict[str, np.ndarray] = {}
    batches = []
    for grid, en, de in W.cycle_batches():
        images = [str(len(grids) + row) for row in range(len(grid))]
        grids.update(zip(images, grid.astype(np.float16), strict=True))
        english.update(zip(images, en, strict=True))
        batches.append((images, Texts(de, en, en)))
    features = FeatureTable(grids, {name: name for name in grids}, backend)
    cached = EnglishAttention(network.english, english, features.__getitem__) if kind is CycleAttn else None

    def step(i: int) -> None:
        images, texts = batches[i % len(batches)]
        texts = texts._replace(english_attention=cached[images] if cached else None)
        adam.update(lambda: total_loss(network, network(features[images], texts, random)))

    return step


WORKLOADS: dict[str, Callable[[Backend], Step]] = {
    "token_train": token_train,
    "token_beam": token_beam,
    "cycle_train": cycle_train,
    "resnet50": lambda backend: resnet(backend, "resnet50", 16, 224),
    "resnet152": lambda backend: resnet(backend, "resnet152", 4, 450),
}
AS_IN_A_RUN: dict[str, Callable[[Backend], Step]] = {
    "token_train": token_train,
    "token_beam": token_beam,
    "english+": partial(update, SoftAttn, ENGLISH_PLUS_WORDS),
    "dual-attn": partial(update, DualAttn, W.CYCLE_DE_WORDS),
    "cycle-attn": partial(update, CycleAttn, W.CYCLE_DE_WORDS),
}
