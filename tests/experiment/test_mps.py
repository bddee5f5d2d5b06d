"""Jobs that share a GPU get an MPS daemon of the run's own. A script stands in for NVIDIA's program."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from repro.experiment import mps
from repro.framework import DeviceError

pytestmark = pytest.mark.usefixtures("mps_control")


@pytest.fixture
def logged(monkeypatch):
    lines = []
    monkeypatch.setattr(mps.log, "info", lambda text, extra: lines.append(text))
    monkeypatch.setattr(mps.log, "warning", lambda text, extra: lines.append(f"warning: {text}"))
    return lines


def opens(environment):
    pass


@pytest.mark.parametrize("error", [None, RuntimeError, KeyboardInterrupt])
def test_the_daemon_ends_with_the_work(error, mps_control, logged):
    tried = []
    try:
        with mps.sharing(3, tried.append) as environment:
            assert mps_control.is_running() and tried == [environment]
            if error:
                raise error
    except (RuntimeError, KeyboardInterrupt):
        pass
    assert tried and not mps_control.is_running()
    assert not Path(tried[0]["CUDA_MPS_PIPE_DIRECTORY"]).exists()
    assert logged == ["3 jobs share a GPU, under an MPS daemon of this run's own"]
    assert "CUDA_MPS_PIPE_DIRECTORY" not in os.environ


def test_the_daemon_ends_when_the_whole_process_group_is_killed(mps_control):
    program = "from repro.experiment import mps\nwith mps.sharing(3, len): print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    ) as run:
        assert run.stdout.readline() and mps_control.is_running()
        os.killpg(run.pid, signal.SIGKILL)
    deadline = time.monotonic() + 60
    while mps_control.is_running() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not mps_control.is_running()


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [
        ("missing", "is not installed"),
        ("daemon", "its daemon does not start"),
        ("server", "its server does not start"),
        ("client", "CuPy fails"),
    ],
)
def test_jobs_go_on_without_it(fault, phrase, mps_control, logged, monkeypatch):
    def open_gpus(environment):
        if fault == "client":
            raise DeviceError("CuPy fails")

    monkeypatch.setenv("STAND_IN_FAULT", fault)
    if fault == "missing":
        monkeypatch.setattr(mps, "CONTROL", "no-such-program")
    with mps.sharing(3, open_gpus) as environment:
        assert environment == os.environ and not mps_control.is_running()
    assert (
        len(logged) == 1
        and logged[0].startswith("warning: 3 jobs share a GPU without")
        and phrase in logged[0]
    )


@pytest.mark.parametrize("case", ["two jobs", "the user's folder", "the default folder"])
def test_no_daemon_is_started_where_none_is_needed(case, mps_control, logged, monkeypatch):
    if case == "the user's folder":
        monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", "/theirs")
    if case == "the default folder":
        (mps.DEFAULT_PIPES / "control").touch()
    with mps.sharing(2 if case == "two jobs" else 3, opens) as environment:
        assert environment == os.environ and not mps_control.is_running()
    assert logged == ([] if case == "two jobs" else ["3 jobs share a GPU, and MPS is set up already"])


@pytest.mark.parametrize(
    ("visible", "passed"), [("3,1", "GPU-at-0,GPU-at-1"), ("MIG-1a,GPU-2b", "MIG-1a,GPU-2b")]
)
def test_visible_gpus_are_named_by_their_uuids(visible, passed, mps_control, monkeypatch):
    mps_control.add_program("nvidia-smi", 'echo "GPU-$4"')
    runtime = SimpleNamespace(getDeviceCount=lambda: 2, deviceGetPCIBusId="at-{}".format)
    monkeypatch.setattr(
        mps, "cuda", SimpleNamespace(cupy=SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)))
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with mps.sharing(3, opens) as environment:
        assert environment["CUDA_VISIBLE_DEVICES"] == passed == mps_control.running.read_text().strip()
