"""The steps of gpu_check.sh. Each has its own time limit, and the JSON is written again after each."""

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


def steps(device: str, scratch: str) -> dict[str, tuple[int, list[str]]]:
    """Each one's seconds and arguments. The seconds add up to under 9 minutes."""
    rehearsal = device == "cpu"  # which proves the bundle, so the heavy steps shrink
    on_device, full_size = ["--device", device], "scripts/full_size.py"
    short = [*on_device, *WITHOUT_JAVA, "--ops", "fused", "--set", "train.epochs=3"]
    benchmark = ["scripts/benchmark.py", "--json", "--stock", "--rounds", "2", *on_device]
    return {
        "numpy_against_cupy": (90, [*PYTEST, "tests/test_gpu.py", "tests/test_fused_ops.py"]),
        "oracle": (30, [*PYTEST, "-m", "oracle", *map(str, sorted(Path("tests").glob("test_oracle_*.py")))]),
        "self_check": (45, [full_size, "self-check", *on_device]),
        "demo": (65, ["-m", "repro", "run", "demo", *short, "--jobs", "2", "--out", scratch]),
        "kill_and_resume": (105, ["scripts/check_resume.py", "--kills", "1", *short]),
        "benchmark": (80, [*benchmark, *["token_train"] * rehearsal]),
        "projection": (120, [full_size, "project", *on_device, "--share", "0.0005" if rehearsal else "0.1"]),
    }


def run_step(arguments: list[str], limit: int) -> dict[str, Any]:
    began = time.monotonic()
    try:
        done = subprocess.run(
            [sys.executable, "-u", *arguments], capture_output=True, text=True, timeout=limit, check=False
        )
    except subprocess.TimeoutExpired as late:
        return {
            "ok": False,
            "seconds": limit,
            "output": "out of time\n"
            + "\n".join(
                (part or b"").decode(errors="replace")[-3000:] for part in (late.stdout, late.stderr)
            ),
        }
    result: dict[str, Any] = {"ok": done.returncode == 0, "seconds": round(time.monotonic() - began, 1)}
    if not result["ok"]:
        return result | {"output": (done.stdout + done.stderr)[-6000:]}
    if done.stdout.startswith("{"):
        return result | {"result": json.loads(done.stdout)}
    return result | ({"output": done.stdout.splitlines()[-1]} if {"pytest", "--kills"} & {*arguments} else {})


def main(target: str, device: str) -> int:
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
        for name, (limit, arguments) in steps(device, scratch).items():
            report["steps"][name] = result = run_step(arguments, limit)
            write_json(Path(target), report)
            print(f"{name}: {'ok' if result['ok'] else 'FAILED'} ({result['seconds']} s)", flush=True)
    return int(not all(result["ok"] for result in report["steps"].values()))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
