"""What real machines do to a first run: unusable GPUs, and too little memory."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from repro import framework
from repro.backend import Backend
from repro.experiment import estimate, execution, run
from repro.framework import Device, choose_device
from repro.vision import feature_cache
from repro.vision.feature_cache import FeatureStore, FeatureTable
from tests import stand_in_gpus
from tests.support import TINY_TOKENS, run_cli

pytestmark = pytest.mark.usefixtures("without_figures")
GB = 10**9


@pytest.fixture
def cards(monkeypatch):
    def install(kinds, **memory):
        monkeypatch.setenv("STAND_IN_GPUS", kinds)
        stand_in_gpus.install(monkeypatch, "parent", **memory)
        monkeypatch.setattr(execution, "PROBE", [sys.executable, stand_in_gpus.__file__, "probe"])
        monkeypatch.setattr(execution, "WORKER", [sys.executable, stand_in_gpus.__file__, "work"])

    return install


@pytest.fixture
def logged(monkeypatch):
    lines = []
    monkeypatch.setattr(framework.log, "info", lines.append)
    monkeypatch.setattr(framework.log, "warning", lambda text, **fields: lines.append(f"warning: {text}"))
    return lines


def run_jobs(out, monkeypatch, count=2):
    """The checks run on the CPU, and training on the stand-ins. Return all that was printed."""

    def on_gpus(plan, jobs, backend, options):
        return execution.run_in_workers(
            plan, jobs, Backend(choose_device("auto")), replace(options, device="auto")
        )

    monkeypatch.setattr(run, "run_in_workers", on_gpus)
    options = "--rows", "en", "--seeds", count, "--jobs", count, "--ops", "stock", "--out", out
    result = run_cli("run", *TINY_TOKENS, *options)
    assert result.code == 0, result.err
    assert len(list(out.glob("*/rows/en/seed-*/summary.json"))) == count
    return result.out + result.err + "".join(path.read_text() for path in out.glob("*/workers/*.txt"))


def test_jobs_pass_over_a_broken_gpu_and_share_the_other(cards, tmp_path, monkeypatch):
    cards("broken sound")
    printed = run_jobs(tmp_path, monkeypatch)
    assert "no worker can use gpu:0. CuPy fails: cudaErrorECCUncorrectable" in printed
    assert printed.count(f"gpu:1 has {40 * GB} bytes") == 2


def test_three_jobs_on_a_gpu_run_under_mps(cards, mps_control, tmp_path, monkeypatch):
    cards("sound")
    printed = run_jobs(tmp_path, monkeypatch, count=3)
    assert "3 jobs share a GPU, under an MPS daemon" in printed and printed.count("repro-mps-") == 3
    assert not mps_control.is_running()


def test_jobs_are_put_back_and_the_parent_is_the_last_resort(cards, tmp_path, monkeypatch):
    cards("taken full")
    monkeypatch.setattr(execution, "_free_bytes", lambda gpu: GB)
    printed = run_jobs(tmp_path, monkeypatch)
    assert printed.count("waits for another worker") == 2
    assert "exclusive-process mode" in printed and "out of memory" in printed
    assert "this process runs the jobs on gpu:0" in printed


def test_a_job_that_is_put_back_goes_to_the_other_gpu(cards, tmp_path, monkeypatch):
    cards("sound taken")
    monkeypatch.setattr(execution, "_free_bytes", lambda gpu: GB)
    printed = run_jobs(tmp_path, monkeypatch)
    assert printed.count("waits for another worker") == 1 and printed.count(f"gpu:0 has {GB} bytes") == 2


@pytest.mark.parametrize(
    ("request_", "workers", "shares"),
    [
        ("auto", 1, [(0, 80)]),
        ("auto", 3, [(0, 40), (2, 24), (0, 40)]),
        ("gpu:2", 2, [(2, 12), (2, 12)]),
        ("gpu:1", 2, []),
    ],
)
def test_each_gpus_memory_is_divided_among_its_workers(request_, workers, shares, cards, monkeypatch):
    cards("sound broken sound")
    monkeypatch.setattr(execution, "_free_bytes", [80, None, 24].__getitem__)
    assert [(device.gpu, device.memory) for device in execution.share_gpus(request_, workers)] == shares


@pytest.mark.parametrize(("free", "used", "left"), [(80, 0, 40), (55, 0, 40), (55, 10, 30), (20, 0, 20)])
def test_what_a_sibling_holds_is_not_taken_off_twice(free, used, left, cards):
    cards("sound", free=free * GB, used=used * GB)
    assert Device(0, memory=40 * GB).free_bytes() == left * GB


def test_the_estimate_expects_a_workers_share(cards):
    cards("sound sound")
    shares = [estimate._expected_share(Device(0), "auto", workers) for workers in (0, 2, 3, 4)]
    assert [share.free_bytes() // GB for share in shares] == [80, 80, 40, 40]


def test_a_failed_import_of_cupy_names_its_cause(monkeypatch):
    error = ImportError("\n======\nFailed to import CuPy.\n======\n")
    error.__cause__ = ImportError("libcudart.so.13: cannot open shared object file")
    monkeypatch.setattr(framework, "cuda", SimpleNamespace(available=False, _resolution_error=error))
    assert framework.open_gpu(0) == "CuPy does not load: libcudart.so.13: cannot open shared object file"


@pytest.mark.parametrize(
    ("card", "host", "phrases"),
    [
        (40, 16, ["24.9 GB of features are resident on gpu:0"]),
        (24, 40, ["24.9 GB of features are streamed from the cache, since the job has 24.0 GB on gpu:0"]),
        (24, 16, ["are streamed", "warning: 24.9 GB of features are streamed, and the host has 16.0 GB"]),
    ],
)
def test_the_log_says_where_the_features_are(card, host, phrases, cards, logged, monkeypatch):
    cards("sound", free=card * GB)
    monkeypatch.setattr(feature_cache, "host_memory", lambda: host * GB)
    monkeypatch.setattr(FeatureTable, "_upload", lambda self, *_: setattr(self, "_resident", "uploaded"))
    store = FeatureStore("paper 2's size")
    store.add(["a"], np.ones((1, 196, 2048), np.float16))
    FeatureTable(store, dict.fromkeys(map(str, range(31_014)), "a"), Backend(Device(0)))
    assert all(phrase in line for phrase, line in zip(phrases, logged, strict=True)), logged


@pytest.mark.parametrize("fits", [True, False])
def test_the_estimate_times_streaming_where_the_run_will_stream(fits, tmp_path, monkeypatch):
    streamed = []
    monkeypatch.setattr(estimate, "fits_on_gpu", lambda size, device: fits)
    monkeypatch.setattr(FeatureTable, "leave_the_device", lambda self: streamed.append(self))
    monkeypatch.setattr(
        estimate, "_time_job", lambda *a: (1800, 1800, 0) if a[2].features in streamed else (0, 0, 0)
    )
    monkeypatch.setattr(feature_cache, "host_memory", lambda: 0)
    result = run_cli("doctor", *TINY_TOKENS, "--rows", "en", "--ops", "stock", "--out", tmp_path)
    for phrase in "en 60 minutes", "will be streamed", "Every epoch will read them from the disk":
        assert (phrase in result.out + result.err) != fits, result


@pytest.mark.parametrize(
    ("line", "limits"),
    [
        ("0::/slurm/job/step", {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": 4096}),
        ("4:memory:/job\n3:cpu,cpuacct:/", {"memory/job/memory.limit_in_bytes": 4096}),
        ("4:memory:/docker/outside", {"memory/memory.limit_in_bytes": 4096}),
    ],
)
def test_the_hosts_memory_is_that_of_the_cgroup(line, limits, tmp_path, monkeypatch):
    monkeypatch.setattr(feature_cache, "CGROUPS", tmp_path)
    monkeypatch.setattr(feature_cache, "OWN_CGROUPS", tmp_path / "own")
    assert feature_cache.host_memory() > 4096
    for name, text in {"own": line, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert feature_cache.host_memory() == 4096
