"""NumPy against CuPy. These run on a real GPU with REPRO_TEST_DEVICE=gpu, and on the simulated device."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from repro.decoding.beam import beam_search
from repro.framework import CPU, chainer
from repro.models.attentive_decoder import Memory
from repro.models.cycle_captioner import CycleCaptioner, Objective, Sizes
from repro.models.parameters import parameter_arrays
from repro.models.token_captioner import TokenCaptioner
from repro.ops.adam import ClippedAdam
from repro.vision import table
from repro.vision.extraction import IMAGES_PER_BATCH
from repro.vision.resnet import ResNet
from repro.vision.weights import load_weights
from tests.support import DEVICE, TINY_CYCLE, TINY_TOKENS, load, run_cli, sets

pytestmark = pytest.mark.skipif(DEVICE.gpu is None, reason="needs a GPU and REPRO_TEST_DEVICE=gpu")
WORDS, CHANNELS = 12, 6


class Family:
    """A small model of one paper, with one batch."""

    def __init__(self, name, device, longest=5):
        random, self.name = np.random.default_rng(0), name
        self.captions = [
            np.array([0, *random.integers(2, WORDS, n), 1], np.int32) for n in (longest, 2, 0, 3)
        ]
        self.english = self.captions[::-1]
        self.features = device.xp.asarray(random.random((4, 3, CHANNELS), np.float32))
        if name == "tokens":
            self.network = device.place(TokenCaptioner(WORDS, CHANNELS, 8, random))
        else:
            self.network = device.place(CycleCaptioner(Sizes(CHANNELS, 8, 5, 4, WORDS, WORDS, WORDS), random))
        self.adam, self.random = ClippedAdam(list(self.network.params()), 0.01, 0.5), random

    def step(self):
        if self.name == "tokens":
            loss = self.network(self.features[:, 0], self.captions)
        else:
            sentences, aim = (
                (self.captions, self.english, self.english),
                Objective(0.5, True, english="joint"),
            )
            loss = sum(self.network(self.features, *sentences, aim, self.random).values())
        self.adam.update(loss)
        return loss.array

    def search(self):
        with chainer.no_backprop_mode():
            if self.name == "tokens":
                return beam_search(self.network.stepper(self.features[:, 0]), 0, 1, 3, 7)
            memories = self.network.memories(self.features, self.english)
            return beam_search(self.network.decoder.stepper(memories), 0, 1, 3, 7)


@pytest.mark.parametrize("name", ["tokens", "cycle"])
def test_training_and_beam_search_agree(name):
    host, gpu = Family(name, CPU), Family(name, DEVICE)
    for _ in range(3):
        assert float(gpu.step()) == pytest.approx(float(host.step()), abs=1e-4)
    for key, array in parameter_arrays(gpu.network).items():
        assert_allclose(array, parameter_arrays(host.network)[key], atol=2e-4, err_msg=key)
    for ours, theirs in zip(gpu.search(), host.search(), strict=True):
        assert [h.tokens for h in ours] == [h.tokens for h in theirs]
        assert_allclose([h.log_likelihood for h in ours], [h.log_likelihood for h in theirs], atol=1e-3)


def test_resnet_agrees_and_its_batch_shrinks_to_fit():
    weights = load_weights("resnet-small", None)
    images = np.random.default_rng(0).standard_normal((8, 32, 32, 3), np.float32)
    expected, resnet = ResNet(weights).extract(images, 2), DEVICE.place(ResNet(weights))
    assert_allclose(resnet.extract(images, 2), expected, atol=1e-3)
    pool = DEVICE.xp.get_default_memory_pool()
    try:
        pool.free_all_blocks()
        pool.set_limit(size=pool.total_bytes() + 600_000)  # one image's patches take 150 kB
        assert_allclose(resnet.extract(images, 2), expected, atol=1e-3)
        with pytest.raises(MemoryError):
            resnet.extract(np.zeros((1, 2048, 2048, 3), np.float32), 2)
    finally:
        pool.set_limit(size=0)


@pytest.mark.parametrize("share", [0.5, 0.0], ids=["resident", "streamed"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_features_reach_the_device(share, dtype, monkeypatch):
    monkeypatch.setattr(table, "SHARE_OF_GPU", share)
    stored = dict(zip("abc", np.random.default_rng(0).standard_normal((3, 2, 4)).astype(dtype), strict=True))
    features = table.FeatureTable(stored, {name.upper(): name for name in stored}, DEVICE)
    assert np.array_equal(features[["C", "A", "C"]].get(), np.array([stored[n] for n in "cac"], np.float32))


@pytest.mark.parametrize(
    "recipe", [TINY_TOKENS, [*TINY_CYCLE, "--rows", "cycle-attn+"]], ids=["tokens", "cycle"]
)
def test_a_whole_run_agrees(recipe, tmp_path):
    small = sets("data.scenes=24", "vision.size=32", "train.epochs=1", "decode.max_length=5", "decode.beam=2")
    small += sets("split.validation=6", "split.test=6") if recipe is TINY_TOKENS else sets("vision.grid=2")
    for device in "cpu", "gpu":
        result = run_cli("run", *recipe, *small, "--device", device, "--out", tmp_path / device)
        assert result.code == 0, result.err
    histories = list((tmp_path / "gpu").rglob("epochs.jsonl"))
    assert histories
    for path in histories:
        on_cpu = load(tmp_path / "cpu" / path.relative_to(tmp_path / "gpu"))
        assert load(path)["losses"] == pytest.approx(on_cpu["losses"], rel=1e-3)


if simulated := sys.modules.get("tests.simulated_gpu.device"):

    def count(action):
        for log in simulated.launched, simulated.products, simulated.copies_to_host:
            log.clear()
        action()
        return len(simulated.launched) + len(simulated.products), len(simulated.copies_to_host)

    @pytest.mark.parametrize(("name", "most"), [("tokens", 142), ("cycle", 909)])
    def test_launches_and_copies_of_an_update_on_15_words(name, most):
        launches, copies = count(Family(name, DEVICE, longest=15).step)
        assert launches <= most and copies == 0

    def test_six_beam_steps_copy_to_the_host_once_each():
        launches, copies = count(Family("tokens", DEVICE).search)
        assert launches <= 64 and copies == 6

    def test_paper_2_at_full_size_takes_under_8_gb(monkeypatch):
        """CuPy's pool keeps every block, so its size is the peak. No kernel runs."""
        monkeypatch.setattr(simulated, "dry", True)
        pool, random, xp = DEVICE.xp.get_default_memory_pool(), np.random.default_rng(0), DEVICE.xp
        resnet = DEVICE.place(ResNet(load_weights("resnet152", None)))
        resnet(xp.empty((IMAGES_PER_BATCH, 450, 450, 3), np.float32), 14)
        peaks = [pool.total_bytes()]
        del resnet
        pool.free_all_blocks()
        network = DEVICE.place(CycleCaptioner(Sizes(2048, 512, 512, 512, 3540, 7474, 3264), random))
        adam, captions = ClippedAdam(list(network.params()), 1, 1), list(random.integers(3000, size=(32, 40)))
        grid, aim = xp.empty((32, 196, 2048), np.float32), Objective(0.5, True, english="joint")
        adam.update(sum(network(grid, captions, captions, captions, aim, random).values()))
        with chainer.no_backprop_mode():
            stepper = network.english.stepper([Memory.whole(xp.empty((255, 196, 2048), np.float32))])
            stepper.keep(np.arange(254), np.zeros((254, 3), int))
        peaks.append(pool.total_bytes())
        pool.free_all_blocks()
        assert 1e8 < min(peaks) <= max(peaks) < 4e9  # resident features may take the other half
