import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from repro.data.tokenizers import TOKENIZERS
from repro.framework import CPU
from tests.stand_in_gpus import StandInControl
from tests.support import BACKENDS, DEVICE, TINY_CYCLE, TINY_TOKENS, run_cli

# The tests have many a REPRO_CACHE, and compile the CPU's kernels once.
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache/numba"))
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The simulated device takes longest, so it starts first."""
    items.sort(key=lambda item: not item.get_closest_marker("simulated_gpu"))


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """No test touches the network, the user's cache, or the `runs` and `data` in their working folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("working"))
        patch.setenv("REPRO_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hub")))
        patch.setenv("REPRO_DOWNLOADS", os.devnull)
        yield


@pytest.fixture(scope="session", autouse=True)
def every_epoch_is_printed():
    """As on a terminal, so that a test sees what a command has trained."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("repro.progress.BRIEF_SECONDS", 0)
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_runs():
    """Hundreds of tiny runs read the same captions, and none of their files must outlast a power cut."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        for name in "treebank+punkt", "tinysegmenter":
            remembered = cache(TOKENIZERS[name])
            patch.setitem(TOKENIZERS, name, lambda caption, remembered=remembered: list(remembered(caption)))
        yield


@pytest.fixture(scope="session", autouse=True)
def processes_without_cupy(tmp_path_factory):
    """On the CPU, importing CuPy would take a third of the start of each process that a test starts."""
    folder = tmp_path_factory.mktemp("without-cupy")
    if DEVICE == CPU:
        (folder / "cupy.py").write_text("raise ImportError('hidden by tests/conftest.py')")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        yield folder


@pytest.fixture(scope="session", params=BACKENDS)
def ops(request):
    return request.param


@pytest.fixture(scope="session")
def backend(ops):
    """Each of the two, on the device under test."""
    return BACKENDS[ops](DEVICE)


@pytest.fixture
def without_figures(monkeypatch):
    """Drawing takes as long as a tiny run's training."""
    monkeypatch.setattr("repro.report.writing.svg_plots", lambda *arguments: {})


class Oracle:
    def __init__(self, folder):
        self.folder = folder

    def json(self, name):
        return json.loads((self.folder / f"{name}.json").read_text(encoding="utf-8"))

    def npz(self, name):
        with np.load(self.folder / f"{name}.npz") as archive:
            return dict(archive)


@pytest.fixture(scope="session")
def oracle(pytestconfig):
    folder = os.environ.get("REPRO_ORACLE_DIR") or Path(__file__).with_name("oracle")
    return Oracle(pytestconfig.invocation_params.dir / folder)


@pytest.fixture(scope="session")
def real_data(pytestconfig):
    name = os.environ.get("REPRO_TEST_DATA")
    if not name or not (folder := pytestconfig.invocation_params.dir / name).is_dir():
        pytest.skip("REPRO_TEST_DATA does not name a data folder with Multi30K")
    return folder


@pytest.fixture(scope="session")
def tokens_run(tmp_path_factory):
    """A finished run of paper 1 with two seeds. Copy it before changing it."""
    out = tmp_path_factory.mktemp("tokens")
    assert run_cli("run", *TINY_TOKENS, "--seeds", "2", "--out", out).code == 0
    return out / "artificial-tokens-demo"


@pytest.fixture(scope="session")
def cycle_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("cycle")
    assert run_cli("run", *TINY_CYCLE, "--out", out).code == 0
    return out / "cycle-attn-demo"


@pytest.fixture
def mps_control(tmp_path_factory, monkeypatch):
    return StandInControl(tmp_path_factory.mktemp("mps"), monkeypatch)
