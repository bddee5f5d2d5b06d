"""The choice of device and of CuPy, with a stand-in nvidia-smi, and the demo through its script."""

import os
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from repro import framework
from repro.experiment import execution, preflight
from tests.support import ROOT, TINY_TOKENS, load, run_cli

SCRIPTS = ROOT / "scripts"


def stand_in(folder, monkeypatch, script):
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(framework, "PCI_DEVICES", folder / "pci")


@pytest.fixture
def no_cupy(monkeypatch):
    monkeypatch.setattr(framework.cuda, "available", False)
    monkeypatch.setattr(
        framework.cuda, "_resolution_error", ImportError("No module named 'cupy'"), raising=False
    )


def test_a_gpu_that_is_not_there_is_an_error(tmp_path, monkeypatch, no_cupy):
    stand_in(tmp_path, monkeypatch, "echo 'No devices were found'; exit 6")
    assert framework.choose_device("auto") == framework.CPU
    run_cli("run", *TINY_TOKENS, "--device", "gpu", "--out", tmp_path).refuses("finds no GPU", "--device cpu")


def test_auto_never_falls_back_when_there_is_a_gpu(tmp_path, monkeypatch, no_cupy):
    stand_in(tmp_path, monkeypatch, "echo 'GPU 0: NVIDIA H100 (UUID: GPU-0)'")
    run_cli("run", *TINY_TOKENS, "--device", "auto", "--out", tmp_path).refuses(
        "has a GPU", "No module named 'cupy'"
    )
    assert framework.choose_device("cpu") == framework.CPU


@pytest.mark.parametrize(
    ("said", "card", "broken"),
    [
        ("Failed to initialize NVML: Driver/library version mismatch", None, True),
        ("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", "0x10de", True),
        ("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", "0x1a03", False),
    ],
)
def test_a_broken_driver_is_no_reason_to_take_the_cpu(said, card, broken, tmp_path, monkeypatch, no_cupy):
    stand_in(tmp_path, monkeypatch, f'echo "{said}"; exit 9')
    for name, value in [("vendor", card), ("class", "0x030200")] if card else []:
        (tmp_path / "pci/0").mkdir(parents=True, exist_ok=True)
        (tmp_path / "pci/0" / name).write_text(f"{value}\n")
    if broken:
        run_cli("run", *TINY_TOKENS, "--device", "auto").refuses("driver is broken", said, "--device cpu")
    assert framework.choose_device("cpu" if broken else "auto") == framework.CPU


@pytest.mark.parametrize(
    ("header", "cards", "extra"),
    [
        ("CUDA Version: 12.4", "8.0", "cuda12"),
        ("CUDA Version: 13.0", "7.5 12.0", "cuda13"),
        ("CUDA UMD Version: 13.3", "9.0", "cuda13"),
        ("CUDA Version: 13.0", "9.0 7.0", "cuda12"),
        ("CUDA Version: 13.0", "6.1", "cuda12"),
        ("CUDA Version: 11.8", "8.0", ""),
        ("Failed to initialize NVML", "", ""),
    ],
)
def test_the_script_picks_cupy_by_the_driver_and_the_cards(header, cards, extra, tmp_path, monkeypatch):
    answer = f"[ $# = 0 ] && echo '| Driver Version: 550.54  {header} |' || printf '%s\\n' {cards}"
    stand_in(tmp_path, monkeypatch, answer if cards else f"echo {header}; exit 18")
    script = f'set -euo pipefail; source "{SCRIPTS}/environment.sh"; cuda_extra'
    assert subprocess.check_output(["bash", "-c", script], text=True).strip() == extra


@pytest.mark.parametrize(
    ("jobs", "idle", "advice"), [(1, 7.6, None), (1, 5.2, 5), (2, 5.2, 2), (1, 0.1, 1), (8, 0.1, None)]
)
def test_threads_on_busy_cores_are_warned_of(jobs, idle, advice, monkeypatch):
    warnings = []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(execution, "blas_threads", lambda: 8)
    for module in execution, preflight:
        monkeypatch.setattr(module, "usable_cores", lambda: 8)
    monkeypatch.setattr(preflight.psutil, "cpu_percent", lambda *_, **__: [100 - 100 * idle / 8] * 8)
    monkeypatch.setattr(preflight.log, "warning", lambda text, extra: warnings.append(text))
    preflight.warn_of_busy_cores(execution.Execution(jobs=jobs))
    assert [text.split()[-1] for text in warnings] == ([f"OMP_NUM_THREADS={advice}."] if advice else [])


@pytest.fixture
def checkout(tmp_path):
    """What the scripts read, and a venv whose Python only prints its folder and its arguments."""
    root = tmp_path / "a checkout"
    for folder in "scripts", "build_support":
        shutil.copytree(ROOT / folder, root / folder)
    for file in "pyproject.toml", "constraints.txt":
        shutil.copy(ROOT / file, root)
    for folder in "repro/_vendor", ".venv/bin":
        (root / folder).mkdir(parents=True)
    (root / ".venv/bin/python").write_text('#!/bin/sh\necho "$PWD|$PIP_CONSTRAINT|$*"\n')
    (root / ".venv/bin/python").chmod(0o755)
    return root


def installs(checkout, script="test.sh", *arguments):
    """Run a script from another folder, and return the arguments of each `pip install`."""
    env = os.environ | {"REPRO_VENV": "", "REPRO_EXTRAS": "", "REPRO_CUDA": "cuda12", "PIP_CONSTRAINT": "own"}
    command = [checkout / "scripts" / script, *arguments]
    said = subprocess.check_output(command, cwd=checkout.parent, env=env, stderr=subprocess.STDOUT, text=True)
    calls = [line.split("|") for line in said.splitlines() if "-m pip install" in line]
    assert all((folder, own) == (str(checkout), "own") for folder, own, _ in calls)
    return [call for *_, call in calls]


@pytest.mark.parametrize(
    ("command", "extras"), [(["test.sh"], "test"), (["reproduce_table1.sh", "--slurm"], "cuda12,slurm")]
)
def test_the_scripts_pin_pip_the_build_and_the_packages(checkout, command, extras):
    pip, package = installs(checkout, *command)
    assert pip.endswith(" --constraint constraints.txt pip")
    assert package.endswith(
        f" --constraint constraints.txt --build-constraint constraints.txt -e .[{extras}]"
    )


@pytest.mark.parametrize(
    "changed", ["constraints.txt", "pyproject.toml", ".venv/lib/python3.11/site-packages/repro/__init__.py"]
)
def test_the_script_installs_again_only_for_other_versions_or_when_a_copy_hides_the_checkout(
    checkout, changed
):
    assert installs(checkout) and not installs(checkout)
    (checkout / changed).parent.mkdir(parents=True, exist_ok=True)
    (checkout / changed).write_text("# changed\n")
    assert installs(checkout)


@pytest.mark.parametrize(("version", "numpy"), [("3.11", "numpy==1"), ("3.12", "numpy==2")])
def test_the_gpu_bundle_downloads_the_pins_of_the_other_machine(version, numpy, checkout, monkeypatch):
    (checkout / "constraints.txt").write_text(
        "# pins\nnumpy==1 ; python_full_version < '3.12'\nnumpy==2 ; python_full_version >= '3.12'\nsix==3\n"
    )

    def download(command, check):
        (option,) = (part for part in command if part.startswith("--constraint="))
        raise InterruptedError(Path(option.partition("=")[2]).read_text())

    bundle = runpy.run_path(checkout / "scripts/gpu_bundle.py")["main"]
    monkeypatch.setattr(subprocess, "run", download)
    with pytest.raises(InterruptedError, match=f"^{numpy}\nsix==3\n$"):
        bundle(checkout / ".bundle", version)


def test_the_gpu_check_has_one_deadline_and_keeps_the_output_of_the_step_that_met_it():
    step = runpy.run_path(SCRIPTS / "gpu_check.py")["run_step"]
    deadline = time.monotonic() + 2
    result = step(["-c", "import time; print('so far'); time.sleep(60)"], deadline)
    assert not result["ok"] and "out of time\nso far" in result["output"]
    assert step(["-c", "pass"], deadline) == {"ok": False, "seconds": 0, "output": "not run: out of time"}


def test_the_demo_from_another_folder(tmp_path):
    stamp = Path(sys.prefix) / "repro-installed"
    if not (stamp.exists() and stamp.read_text().startswith(f"{SCRIPTS.resolve().parent} ")):
        pytest.skip("needs the environment that scripts/test.sh makes for this checkout")
    command = [SCRIPTS / "reproduce_table1.sh", "--device", "cpu"]
    environment = os.environ | {"REPRO_VENV": sys.prefix}
    done = subprocess.run(command, cwd=tmp_path, env=environment, text=True, capture_output=True, check=True)
    assert done.stdout.count("Table 1, on synthetic images") == done.stdout.count("far above") == 2
    *_, verb, archive = done.stdout.split()
    assert verb == "compare" and (SCRIPTS.parent / archive).is_file()
    assert done.stderr.count(": finished, with epoch") == 11
    assert "english, seed 0, epoch 2:" not in done.stderr
    assert "english, seed 0, epoch 2:" in (tmp_path / "runs/cycle-attn-demo/log.txt").read_text()
    for name, count in ("artificial-tokens-demo", 20), ("cycle-attn-demo", 18):
        table = load(tmp_path / "runs" / name / "table1.json")
        assert table["complete"] and len(table["cells"]) == count
        assert len(run_cli("compare", tmp_path / "runs" / name).out.splitlines()) <= 45
        assert not any(entry["problem"] for entry in table["diagnostics"])
        cider = {(c["row"], c["language"]): c["ours"] for c in table["cells"] if c["metric"] == "cider"}
        for entry in table["diagnostics"]:
            assert entry["scores"]["wrong-images"]["cider"] < cider[entry["row"], entry["language"]] / 2
    assert len(set(cider.values())) == 6 and cider["dual-attn", "de"] > cider["trans", "de"]
    for language in "en", "jp":
        results = load(tmp_path / f"runs/artificial-tokens-demo/rows/en+jp/seed-0/test.{language}.json")
        assert all(result["caption"].isascii() == (language == "en") for result in results)
