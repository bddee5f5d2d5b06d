"""Runs the GPU's tests on real CuPy with a simulated device, in a process of its own."""

import importlib.util
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = [
    pytest.mark.simulated_gpu,
    pytest.mark.skipif(
        not (importlib.util.find_spec("cupy") and shutil.which("g++")),
        reason="needs g++ and the extra `simulated-gpu` (REPRO_EXTRAS=simulated-gpu scripts/test.sh)",
    ),
]


def test_on_the_simulated_device(processes_without_cupy, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.environ["PYTHONPATH"].removeprefix(str(processes_without_cupy)))
    files = [
        "tests/ops/test_fused_ops.py",
        "tests/ops/test_gpu.py",
        "tests/training/test_beam_search.py",
        "tests/test_oracle_cycle.py",
    ]
    command = [sys.executable, "-m", "tests.simulated_gpu", "-q", "-p", "no:cacheprovider", *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    assert "skipped" not in done.stdout
