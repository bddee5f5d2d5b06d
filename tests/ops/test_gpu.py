"""NumPy against CuPy. These run on a real GPU with REPRO_TEST_DEVICE=gpu, and on the simulated device."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from repro.backend import Backend
from repro.experiment import estimate
from repro.experiment.estimate import Resources
from repro.framework import CPU, Device, F, chainer, cuda
from repro.models.attention import Memory
from repro.models.cycle_attn import CycleAttn, Sizes, Texts
from repro.ops.backend import FusedBackend
from repro.ops.gpu import adam, attention, cells, convolution, losses, stepper
from repro.training.task import total_loss
from repro.vision.extraction import IMAGES_PER_BATCH
from repro.vision.feature_cache import ROWS_PER_UPLOAD, FeatureTable
from repro.vision.resnet import build_resnet, extract
from repro.vision.weights import load_weights
from tests.own_networks import assert_a_noisy_network_passes_the_self_check_and_resumes
from tests.small_models import SmallModel, assert_equal_training_and_search
from tests.support import DEVICE, TINY_CYCLE, TINY_TOKENS, load, run_cli, sets

pytestmark = [
    pytest.mark.skipif(DEVICE.gpu is None, reason="needs a GPU and REPRO_TEST_DEVICE=gpu"),
    pytest.mark.usefixtures("without_figures"),
]
simulated = sys.modules.get("tests.simulated_gpu.device")
needs_simulation = pytest.mark.skipif(simulated is None, reason="counts on the simulated device")
SMALLER = sets("data.scenes=24", "vision.size=32", "train.epochs=1", "decode.max_length=5", "decode.beam=2")
SMALLER += sets("train.batch_size=8")
RUNS = {
    "tokens": [*TINY_TOKENS, *SMALLER, *sets("split.validation=6", "split.test=6"), "--rows", "en+jp"],
    "cycle": [*TINY_CYCLE, *SMALLER, *sets("vision.grid=2"), "--rows", "cycle-attn"],
}


@pytest.fixture(autouse=True)
def short_estimates(monkeypatch):
    """The estimate times batches that fill a real GPU, which the simulated one would take long over."""
    if simulated:
        monkeypatch.setitem(estimate.DECODED_IMAGES, "gpu", 2)
        monkeypatch.setattr(estimate, "IMAGES_PER_BATCH", 2)


@pytest.mark.parametrize("name", ["show-and-tell", "cycle-attn"])
def test_training_and_beam_search_agree(name, backend):
    assert_equal_training_and_search(SmallModel(name, Backend(CPU)), SmallModel(name, backend))


@pytest.mark.parametrize("backwards", [False, True] if simulated else [False])
def test_kernels_agree_on_more_than_a_block_of_everything_in_any_order(backwards, monkeypatch):
    """The simulated device runs blocks, and their threads, in one order or the other. A race would show."""
    if simulated:
        monkeypatch.setattr(simulated, "backwards", backwards)
    sizes = Sizes(
        channels=270, units=260, attention=261, encoder=131, words=300, english_words=12, encoder_words=12
    )
    stock, fused = (
        SmallModel("cycle-attn", backend, lengths=(1, 2, 0), sizes=sizes, regions=35)
        for backend in (Backend(CPU), FusedBackend(DEVICE))
    )
    for ours, theirs in zip(fused.search(limit=3), stock.search(limit=3), strict=True):
        assert [h.tokens for h in ours] == [h.tokens for h in theirs]
    assert float(fused.step()) == pytest.approx(float(stock.step()), rel=1e-5)
    expected, found = stock.clipped_gradients(), fused.clipped_gradients()
    for name in expected:
        assert_allclose(found[name], expected[name], rtol=1e-3, atol=1e-8, err_msg=name)


def test_the_dropout_mask_is_numpys_whatever_was_drawn_before():
    on_host, on_gpu = (SmallModel("soft-attn", kind) for kind in (Backend(CPU), FusedBackend(DEVICE)))
    for shape, ratio in (
        ((1, 1), 0.5),
        ((1, 1), 0.5),
        ((7, 75), 0.3),
        ((2, 3), 0.5),
        ((3, 1), 0.9),
        ((4, 4), 0.1),
    ):
        expected, found = (m.network.decoder.dropout_mask(shape, ratio, m.random) for m in (on_host, on_gpu))
        assert np.array_equal(found.get(), expected)
    assert np.array_equal(on_host.random.random(3, np.float32), on_gpu.random.random(3, np.float32))


def test_default_initialisers_and_dropout_pass_the_self_check_and_resume_exactly(tmp_path):
    assert_a_noisy_network_passes_the_self_check_and_resumes(FusedBackend(DEVICE), tmp_path)


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (1, 2), (3, 1), (3, 2), (7, 2)])
@pytest.mark.parametrize(("height", "width"), [(1, 2), (8, 4), (9, 14)])
def test_convolution_is_chainers_at_every_edge(size, stride, height, width):
    random = np.random.default_rng(0)
    shapes = (3, height, width, 5), (size, size, 5, 37), 37
    x, weights, bias = (random.standard_normal(shape, np.float32) for shape in shapes)
    plain = F.convolution_2d(x.transpose(0, 3, 1, 2), weights.transpose(3, 2, 0, 1), bias, stride, size // 2)
    plain = plain.array.transpose(0, 2, 3, 1)
    shortcut = random.standard_normal(plain.shape, np.float32)
    x, weights, bias, on_gpu = map(DEVICE.xp.asarray, (x, weights, bias, shortcut))
    convolve = convolution.Convolution(weights, bias, stride).convolve
    assert_allclose(convolve(x, relu=False).get(), plain, atol=1e-4)
    assert_allclose(convolve(x, True, on_gpu).get(), np.maximum(plain + shortcut, 0), atol=1e-4)
    x[1] = np.nan
    assert np.isnan(convolve(x, relu=True).get()).mean((1, 2, 3)).tolist() == [0, 1, 0]


@pytest.mark.parametrize("padded", [False, True])
def test_pooling_is_chainers_and_keeps_nan(padded):
    x = np.random.default_rng(0).random((3, 9, 14, 5), np.float32)
    x[1, 4, 4] = np.nan
    expected = F.max_pooling_2d(x.transpose(0, 3, 1, 2), 3, 2, int(padded), cover_all=not padded)
    found = convolution.max_pool(DEVICE.xp.asarray(x), padded).get()
    np.testing.assert_array_equal(found, expected.array.transpose(0, 2, 3, 1))


def test_resnet_agrees_and_its_batch_shrinks_to_fit(backend):
    weights = load_weights("resnet-small", None)
    images = np.random.default_rng(0).integers(256, size=(8, 32, 32, 3), dtype=np.uint8)
    expected, resnet = extract(build_resnet(weights), images, 2), backend.place(build_resnet(weights))
    assert_allclose(extract(resnet, images, 2), expected, atol=1e-3)
    pool = DEVICE.xp.get_default_memory_pool()
    try:
        pool.free_all_blocks()
        pool.set_limit(size=pool.total_bytes() + 600_000)  # one image's patches take 150 kB
        assert_allclose(extract(resnet, images, 2), expected, atol=1e-3)
        with pytest.raises(MemoryError):
            extract(resnet, np.zeros((1, 2048, 2048, 3), np.uint8), 2)
    finally:
        pool.set_limit(size=0)


@pytest.mark.parametrize("free", [1 << 30, 0], ids=["resident", "streamed"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_features_reach_the_device(free, dtype, backend, monkeypatch):
    monkeypatch.setattr(Device, "free_bytes", lambda device: free)
    values = np.random.default_rng(0).standard_normal((3, 2, 4)) * [
        1,
        1e-3,
        1e-5,
        2e-7,
    ]  # subnormal halves too
    stored = dict(zip("abc", values.astype(dtype), strict=True))
    features = FeatureTable(stored, {name.upper(): name for name in stored}, backend)
    assert np.array_equal(features[["C", "A", "C"]].get(), np.array([stored[n] for n in "cac"], np.float32))
    assert features.leave_the_device() == bool(free)


@pytest.mark.parametrize("resident", [True, False], ids=["resident", "streamed"])
def test_every_image_gets_its_own_features_while_copies_wait(resident, backend):
    values = np.random.default_rng(0).standard_normal((4 * ROWS_PER_UPLOAD + 1, 2, 4), np.float32)
    stored = {str(row): grid for row, grid in enumerate(values)}
    features = FeatureTable(stored, {name: name for name in stored}, backend, resident)
    batches = [features[names] for names in np.array_split(list(stored), 9)]  # and the host never waits
    assert np.array_equal(np.concatenate([batch.get() for batch in batches]), values)
    assert features.leave_the_device() == resident


@needs_simulation
def test_a_simulated_copy_waits_past_launches_until_the_host_synchronises():
    pinned, pageable = cuda.cupyx.zeros_pinned(3, np.float32), np.zeros(3, np.float32)
    late, staged = DEVICE.xp.empty((2, 3), np.float32)
    late.set(pinned)
    staged.set(pageable)
    total = late + staged
    event = DEVICE.xp.cuda.get_current_stream().record()
    pinned[:], pageable[:] = 1, 10
    assert not event.done and total.get().tolist() == [1, 1, 1] and event.done


@needs_simulation
def test_a_streamed_batch_is_pinned_by_the_reader_and_not_copied_again(backend):
    features = FeatureTable({"a": np.ones((2, 4), np.float32)}, {"A": "a"}, backend, resident=False)
    fetched = features.fetch(["A", "A"])
    simulated.copied_from.clear()
    assert features.place(fetched).get().all()
    assert simulated.copied_from[0] == fetched.ctypes.data in simulated.pinned


def test_kernels_flush_subnormal_floats():
    assert (DEVICE.xp.asarray(np.float32([1e-30])) * np.float32(1e-10)).get() == 0 < np.float32(1e-30) * 1e-10


@pytest.mark.parametrize(
    ("card", "jobs", "stays"), [(39, 1, True), (39, 2, False), (78, 2, True), (78, 3, False)]
)
def test_paper_2s_features_stay_if_they_fit_into_the_jobs_share(card, jobs, stays, monkeypatch):
    tried = []

    def upload(*arguments):
        tried.append(True)
        raise MemoryError

    monkeypatch.setattr(DEVICE.xp.cuda.runtime, "memGetInfo", lambda: (card * 10**9, card * 10**9))
    monkeypatch.setattr(FeatureTable, "_upload", upload)
    DEVICE.give_back_memory()
    stored, names = {"a": np.ones((196, 2048), np.float16)}, dict.fromkeys(map(str, range(31_014)), "a")
    features = FeatureTable(stored, names, Backend(Device(DEVICE.gpu, card * 10**9 // jobs)))
    assert bool(tried) == stays and features.fetch(["7"]).all()  # a failed upload ends in streaming


def run(name, out, *options):
    return run_cli("run", *RUNS[name], "--out", out, "--device", "gpu", *options)


def assert_losses_as_on_the_cpu(name, folder):
    assert run(name, folder / "cpu", "--device", "cpu", "--ops", "stock").code == 0
    histories = list((folder / "gpu").rglob("epochs.jsonl"))
    assert histories
    for path in histories:
        on_cpu = load(folder / "cpu" / path.relative_to(folder / "gpu"))
        assert load(path)["losses"] == pytest.approx(on_cpu["losses"], rel=1e-3)


@pytest.mark.parametrize("name", RUNS)
def test_a_whole_run_agrees(name, ops, tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path))  # so that the GPU extracts the features too
    launched = simulated and simulated.launched
    before = len(launched or ())
    result = run(name, tmp_path / "gpu", "--ops", ops)
    assert result.code == 0, result.err
    assert "--jobs 4 pays" in result.err
    if launched:
        assert any(kernel.startswith("repro_") for kernel in launched[before:]) == (ops == "fused")
    assert_losses_as_on_the_cpu(name, tmp_path)


def rewrite_kernel(monkeypatch, kernel, right, wrong):
    assert kernel.source.count(right) == 1
    monkeypatch.setattr(kernel, "source", kernel.source.replace(right, wrong))
    monkeypatch.setattr(kernel, "compiled", {})


def test_a_wrong_kernel_sends_auto_to_stock_and_stops_fused(tmp_path, monkeypatch):
    rewrite_kernel(monkeypatch, cells._lstm_gradient, "= d * forget_gate;", "= d;")
    run("tokens", tmp_path / "gpu", "--ops", "fused").refuses(
        "failed their self-check on gpu:0", "--ops stock"
    )
    assert not (tmp_path / "gpu").exists()
    result = run("tokens", tmp_path / "gpu")
    assert result.code == 0 and "warning: the fused operations failed their self-check" in result.err
    record = load(tmp_path / "gpu/artificial-tokens-demo/run.json")
    assert (record["status"], record["ops"], record["self_check"]["passed"]) == ("finished", "stock", False)
    assert_losses_as_on_the_cpu("tokens", tmp_path)


@pytest.mark.parametrize(
    ("kernel", "right", "wrong", "phrase"),
    [
        (convolution._gather_patches, "y < height", "y < height - 1", "the ResNet's features"),
        (attention._energy_gradient, "] = to_query;", "] = to_query * (T)0.9;", "attend/0/query"),
        (adam._update, "(T)0.999 * second +", "", "update of"),
        (losses._top_words, "k] = word;", "k] = (word + 1) % words;", "likeliest words"),
        (stepper._extend, "= rows + rank * width + parent;", "= rows + at;", "choice of hypotheses"),
        (cells._lstm, "h[i] = state;", "h[i] = no_such_name;", "CompileException"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_doctor_finds_a_fault_in_each_part(kernel, right, wrong, phrase, tmp_path, monkeypatch):
    rewrite_kernel(monkeypatch, kernel, right, wrong)
    monkeypatch.setattr("repro.cli.doctor.estimate", lambda *arguments: Resources(DEVICE))  # slow here
    result = run_cli("doctor", *RUNS["cycle"], "--rows", "soft-attn", "--device", "gpu", "--out", tmp_path)
    assert result.code == 1 and "FAILED  cycle-attn-demo, ops" in result.out and phrase in result.out, result


def count(action):
    for log in simulated.launched, simulated.products, simulated.copies_to_host:
        log.clear()
    action()
    return len(simulated.launched) + len(simulated.products), len(simulated.copies_to_host)


@needs_simulation
@pytest.mark.parametrize(
    ("name", "words", "most"),
    [
        ("show-and-tell", 15, 125),
        ("cycle-attn", 15, 612),
        ("dual-attn", 22, 504),
        ("fixed-english", 22, 523),
    ],
)
def test_launches_and_copies_of_an_update(name, words, most, monkeypatch):
    monkeypatch.setattr(simulated, "dry", True)
    launches, copies = count(SmallModel(name, FusedBackend(DEVICE), lengths=(words, 2, 0, 3)).step)
    assert launches <= most and copies == 0


@needs_simulation
def test_six_beam_steps_copy_to_the_host_twice():
    launches, copies = count(SmallModel("show-and-tell", FusedBackend(DEVICE)).search)
    assert launches <= 51 and copies == 2


@needs_simulation
def test_paper_2_at_full_size_takes_under_8_gb(backend, monkeypatch):
    """CuPy's pool keeps every block, so its size is the peak. No kernel runs."""
    monkeypatch.setattr(simulated, "dry", True)
    pool, random, xp = DEVICE.xp.get_default_memory_pool(), np.random.default_rng(0), DEVICE.xp
    resnet = backend.place(build_resnet(load_weights("resnet152", None)))
    resnet(xp.empty((IMAGES_PER_BATCH, 450, 450, 3), np.float32), 14)
    peaks = [pool.total_bytes()]
    del resnet
    pool.free_all_blocks()
    sizes = Sizes(2048, 512, 512, 512, 3540, 7474, 3264)
    network = backend.place(CycleAttn(sizes, 0.5, random, english_mode="joint"))
    texts, grid = (
        Texts(*[list(random.integers(3000, size=(32, 40)))] * 3),
        xp.empty((32, 196, 2048), np.float32),
    )
    backend.adam(network, 1, 1).update(lambda: total_loss(network, network(grid, texts, random)))
    with chainer.no_backprop_mode():
        stepper = network.english.stepper([Memory.whole(xp.empty((255, 196, 2048), np.float32))])
        stepper.keep(np.arange(254), np.zeros((254, 3), int))
    peaks.append(pool.total_bytes())
    pool.free_all_blocks()
    # Resident features may take the other half. Stock leaves them less, but paper 2's never fit there.
    assert 1e8 < min(peaks) <= max(peaks) < {"fused": 4e9, "stock": 5e9}[backend.ops]
