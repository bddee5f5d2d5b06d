"""A run that is killed or runs out of disk goes on, and ends as if nothing had happened."""

import errno
import os
import random
import resource
import signal
import subprocess
import time
from contextlib import suppress

import pytest

from repro.store.folder import RunFolder
from tests.support import COMMAND, TINY_CYCLE, TINY_TOKENS, load, outcome, run_cli

SIGNALS = [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT]


def files_in(*folders):
    return sum(len(names) for folder in folders for _, _, names in os.walk(folder))


def test_killed_at_random_moments(cycle_run, tmp_path, monkeypatch):
    """Moments are counted in files written, so that they spread over the run on any machine."""
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path / "cache"))
    chance, command = random.Random(0), [*COMMAND, "run", *TINY_CYCLE, "--out", tmp_path / "out"]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on "ignore"
    for number in SIGNALS:
        enough = files_in(tmp_path / "out") + chance.randint(5, 14)
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            while files_in(tmp_path / "out") < enough and process.poll() is None:
                time.sleep(0.002)
            process.send_signal(number)
            assert "Traceback" not in process.communicate()[1]
        assert process.returncode == (-number if number == signal.SIGKILL else 130)
        said = "Killed" if number == signal.SIGKILL else "Interrupted"
        status = run_cli("status", tmp_path / "out" / cycle_run.name).out
        assert f"{said}; nothing is at work" in status and "running" not in status.lower()
    assert load(tmp_path / "out" / cycle_run.name / "run.json")["status"] == "interrupted"
    assert run_cli(*command[len(COMMAND) :]).code == 0
    assert outcome(tmp_path / "out" / cycle_run.name) == outcome(cycle_run)
    assert list((tmp_path / "out").rglob("*.tmp")) == []
    run = RunFolder(tmp_path / "out" / cycle_run.name)
    epochs = sum(epoch.seconds for folder in run.job_folders() for epoch in folder.history())
    assert run.record().stage_seconds["training"] >= epochs


@pytest.mark.parametrize("becomes", [None, RuntimeError])
def test_an_interrupt_that_a_library_swallows_still_stops_the_run(becomes, tmp_path, monkeypatch):
    went_on = []

    def swallow(*arguments):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        if becomes:
            raise becomes
        for _ in range(3000):
            time.sleep(0.01)
        went_on.append(True)

    monkeypatch.setattr("repro.experiment.run.choose_backend", swallow)
    assert run_cli("run", *TINY_TOKENS, "--out", tmp_path).code == 130
    assert went_on == [] and list(tmp_path.iterdir()) == []


def test_a_disk_that_fills_at_every_write_in_turn(tmp_path, monkeypatch):
    arguments = "run", *TINY_TOKENS, "--rows", "en", "--out"
    assert run_cli(*arguments, tmp_path / "calm").code == 0
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path / "cache"))
    failed, replace = set(), os.replace

    def fail_once_for_each_file(source, target):
        if str(target) not in failed:
            failed.add(str(target))
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail_once_for_each_file)
    assert run_cli("doctor", *TINY_TOKENS).code == 2 and failed
    with pytest.MonkeyPatch.context() as patch:  # the scenes' 50 files would each take a turn
        patch.setattr(os, "replace", replace)
        run_cli("doctor", *TINY_TOKENS)
    while (result := run_cli(*arguments, tmp_path / "full")).code:
        result.refuses("No space left", "Free some disk space")
    assert len(failed) > 15
    assert outcome(tmp_path / "full/artificial-tokens-demo") == outcome(
        tmp_path / "calm/artificial-tokens-demo"
    )


def test_a_write_that_the_system_cuts_short(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))  # a checkpoint is larger

    arguments = "run", *TINY_TOKENS, "--rows", "en", "--out", tmp_path
    run_cli("doctor", *TINY_TOKENS)
    done = subprocess.run(
        [*COMMAND, *arguments], preexec_fn=limit, capture_output=True, text=True, check=False
    )
    assert done.returncode == 2 and "Free some disk space" in done.stderr
    assert list(tmp_path.rglob("*.npz*")) == []
    assert run_cli(*arguments).code == 0
