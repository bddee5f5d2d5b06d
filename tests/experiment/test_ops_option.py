"""`--ops`, and the self-check. test_gpu.py does the same with wrong kernels."""

import shutil
import sys
import threading

import numpy as np
import pytest

from repro.data.scenes import scenes_folder
from repro.experiment.execution import work
from repro.framework import Device
from repro.ops import cpu
from repro.store.folder import JobFolder, RunFolder
from tests.support import TINY_CYCLE, TINY_TOKENS, WITHOUT_JAVA, load, run_cli, sets

pytestmark = pytest.mark.usefixtures("without_figures")
EN = [*TINY_TOKENS, "--rows", "en"]


def functions_called_in_ops(action):
    called = set()

    def trace(frame, event, argument):
        if frame.f_globals.get("__name__", "").startswith("repro.ops"):
            called.add(frame.f_code.co_name)

    before = sys.gettrace(), threading.gettrace()
    sys.settrace(trace), threading.settrace(trace)
    try:
        assert action().code == 0
    finally:
        sys.settrace(before[0]), threading.settrace(before[1])
    return called


@pytest.mark.parametrize("recipe", [EN, [*TINY_CYCLE, "--rows", "cycle-attn+"]], ids=["tokens", "cycle"])
def test_stock_runs_nothing_of_ops(recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path / "cache"))  # so that the ResNet runs too
    small = sets("data.scenes=24", "train.epochs=1", "decode.max_length=4")
    command = "run", *recipe, *small, "--out", tmp_path, "--ops", "stock"
    assert functions_called_in_ops(lambda: run_cli(*command)) == set()
    command = (
        "caption",
        next(tmp_path.glob("*/rows/*/*/model.npz")),
        scenes_folder(24) / "scenes/0001.png",
        "--ops",
    )
    assert functions_called_in_ops(lambda: run_cli(*command, "stock")) == set()
    assert {"convolve", "lstm_cell", "rows_of"} <= functions_called_in_ops(lambda: run_cli(*command, "fused"))


@pytest.mark.parametrize("recipe", [TINY_TOKENS, TINY_CYCLE], ids=["tokens", "cycle"])
def test_every_jobs_first_losses_agree(recipe, tmp_path, monkeypatch):
    """Both read the same features, whose rounding to float16 would otherwise grow through Adam's updates."""
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("repro.experiment.jobs.feature_maker", lambda ops, device: "stock on cpu")
    for ops in "stock", "fused":
        options = *WITHOUT_JAVA, *sets("train.epochs=1"), "--ops", ops, "--out", tmp_path / ops
        assert run_cli("run", *recipe, *options).code == 0
    jobs = [sorted(tmp_path.glob(f"{ops}/*/*/*/seed-0")) for ops in ("stock", "fused")]
    assert len(jobs[0]) in (3, 8)
    for pair in zip(*jobs, strict=True):
        stock, ours = (JobFolder(path).history()[0] for path in pair)
        assert (stock.ops, ours.ops) == ("stock", "fused")
        assert stock.losses == pytest.approx(ours.losses, rel=1e-4)


@pytest.mark.parametrize("order", [("stock", "fused"), ("fused", "stock")], ids="-".join)
def test_a_run_stops_under_one_and_goes_on_under_the_other(order, tokens_run, tmp_path):
    for epochs, ops in enumerate(order, 1):
        assert run_cli("run", *EN, *sets(f"train.epochs={epochs}"), "--ops", ops, "--out", tmp_path).code == 0
    run, undisturbed = RunFolder(tmp_path / tokens_run.name), RunFolder(tokens_run)
    assert tuple(epoch.ops for epoch in run.job("en", 0).history()) == order
    assert tuple(attempt.ops for attempt in run.record().attempts) == order
    assert run.record().not_comparable == undisturbed.record().not_comparable
    found, expected = (
        dict(np.load(each.job("en", 0).path / "checkpoint.npz")) for each in (run, undisturbed)
    )
    for key in "values", "m", "v":
        assert np.linalg.norm(found[key] - expected[key]) < 1e-4 * np.linalg.norm(expected[key])


@pytest.fixture
def wrong_cell(monkeypatch):
    right = cpu.lstm_cell
    monkeypatch.setattr(
        cpu, "lstm_cell", lambda gates, from_input, *rest: right(gates, from_input * 0.99, *rest)
    )


def test_auto_warns_records_and_goes_on_with_stock(wrong_cell, tokens_run, tmp_path):
    run_cli("run", *EN, "--ops", "fused", "--out", tmp_path).refuses("failed their self-check", "--ops stock")
    assert run_cli("doctor", *EN, "--out", tmp_path).code == 1
    assert run_cli("doctor", *EN, "--out", tmp_path, "--ops", "stock").code == 0
    result = run_cli("run", *EN, "--jobs", "2", "--out", tmp_path)  # whose workers have no wrong cell
    assert result.code == 0 and "Going on with --ops stock" in result.err
    run = RunFolder(tmp_path / tokens_run.name)
    assert (run.record().ops, run.record().self_check.passed) == ("stock", False)
    assert run.job("en", 0).summary().ops == "stock"
    assert "failed self-check" in (run.path / "report.html").read_text(encoding="utf-8")


def test_a_worker_checks_its_own_device(wrong_cell, tokens_run, tmp_path):
    run = RunFolder(shutil.copytree(tokens_run, tmp_path / "run"))
    shutil.rmtree(run.job("en", 0).path)
    with pytest.raises(SystemExit, match="2"):
        work(str(run.path), "data", "cpu", "fused", "en", "0")
    work(str(run.path), "data", "cpu", "auto", "en", "0")
    summary = run.job("en", 0).summary()
    assert (summary.ops, summary.self_check.passed) == ("stock", False)
    assert "failed their self-check" in (run.path / "log.txt").read_text(encoding="utf-8")


def test_an_error_in_fused_code_is_a_failed_check_unless_the_device_is_lost(tmp_path, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("cannot compile /home/MARKER/kernel.cu")

    monkeypatch.setattr(cpu.OutputLayer, "bind", fail)
    assert run_cli("run", *EN, "--out", tmp_path / "a").code == 0
    detail = load(tmp_path / "a/artificial-tokens-demo/run.json")["self_check"]["detail"]
    assert "RuntimeError" in detail and "MARKER" not in detail
    assert "cannot compile" in (tmp_path / "a/artificial-tokens-demo/log.txt").read_text()
    monkeypatch.setattr(Device, "works", lambda self: False)
    run_cli("run", *EN, "--out", tmp_path / "b").refuses("Pass --ops stock")
