"""The steps of gpu_check.sh. They share one deadline, and the JSON is written again after each."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from repro.errors import InputError
from repro.files import write_json
from repro.framework import chainer, choose_device
from repro.store.provenance import conditions

WITHOUT_JAVA = ["--set", "score.protocol=plain", "--set", 'score.metrics=["cider", "bleu4"]']
PYTEST = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]


def steps(device: str, scratch: str) -> dict[str, list[str]]:
    """Each step's arguments to Python. Those that tell the most come first."""
    rehearsal = device == "cpu"  # which proves the bundle, so the heavy steps shrink
    on_device = ["--device", device]
    short = [*on_device, *WITHOUT_JAVA, "--ops", "fused", "--set", "train.epochs=3"]
    benchmark = ["scripts/benchmark.py", "--json", "--stock", "--rounds", "2", *on_device]
    oracle_tests = map(str, sorted(Path("tests").glob("test_oracle_*.py")))
    full_size = ["scripts/full_size.py", *on_device]
    gpu_only = {
        "kernels": ["scripts/benchmark.py", "--json", "--kernels", *on_device],
        "jobs_on_one_gpu": [*full_size, "share", "--steps", "150"],
    }
    return {
        "self_check": [*full_size, "self-check"],
        "upload": ["scripts/check_upload.py", device],
        "benchmark": [*benchmark, "token_train"] if rehearsal else benchmark,
        "demo": ["-m", "repro", "run", "demo", *short, "--jobs", "3", "--out", scratch],
        "projection": [*full_size, "project", *(["--share", "0.0005"] if rehearsal else ["--steps", "150"])],
        "numpy_against_cupy": [
            *PYTEST,
            "tests/ops/test_gpu.py",
            "tests/ops/test_fused_ops.py",
            "tests/training/test_beam_search.py",
        ],
        "oracle": [*PYTEST, "-m", "oracle", *oracle_tests],
        "kill_and_resume": ["scripts/check_resume.py", "--kills", "1", *short],
        **({} if rehearsal else gpu_only),
    }


def run_step(arguments: list[str], deadline: float) -> dict[str, Any]:
    """Run Python until the deadline on the monotonic clock. Return the step's entry in the JSON file."""
    began = time.monotonic()
    if began >= deadline:
        return {"ok": False, "seconds": 0, "output": "not run: out of time"}
    command = [sys.executable, "-u", *arguments]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=deadline - began, check=False)
    except subprocess.TimeoutExpired as late:
        tails = [(part or b"").decode(errors="replace")[-3000:] for part in (late.stdout, late.stderr)]
        return {
            "ok": False,
            "seconds": round(deadline - began, 1),
            "output": "\n".join(["out of time", *tails]),
        }
    result: dict[str, Any] = {"ok": done.returncode == 0, "seconds": round(time.monotonic() - began, 1)}
    if not result["ok"]:
        result["output"] = (done.stdout + done.stderr)[-6000:]
    elif done.stdout.startswith("{"):
        result["result"] = json.loads(done.stdout)
    elif {"pytest", "--kills"} & {*arguments}:
        result["output"] = done.stdout.splitlines()[-1]
    return result


def main(target: str, device: str, seconds: str) -> int:
    deadline = time.monotonic() + int(seconds)
    try:
        gpu_name = choose_device(device).gpu_name()
    except InputError as error:
        cause = str(error).splitlines()[0]
        print(f"error: {cause}\n`scripts/gpu_check.sh FILE cpu` rehearses without a GPU.", file=sys.stderr)
        return 2
    report = conditions(chainer.__version__, gpu_name).as_json()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(REPRO_TEST_DEVICE=device, REPRO_CACHE=f"{scratch}/cache", HF_HUB_OFFLINE="1")
        report |= {"device": device, "steps": {}}
        for name, arguments in steps(device, scratch).items():
            report["steps"][name] = result = run_step(arguments, deadline)
            write_json(Path(target), report)
            outcome = "ok" if result["ok"] else "out of time" if time.monotonic() >= deadline else "FAILED"
            print(f"{name}: {outcome} ({result['seconds']} s)", flush=True)
    return int(not all(result["ok"] for result in report["steps"].values()))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
