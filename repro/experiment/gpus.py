"""Shares the GPUs and their memory among the jobs that run side by side."""

import math
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import cycle, islice

from repro.framework import Device, cuda, gpus_for, open_gpu
from repro.processes import die_with_parent
from repro.progress import log

PROBE = [sys.executable, "-P", "-m", "repro.experiment.gpus"]
SECONDS_TO_OPEN = 300


def _free_bytes(gpu: int) -> int | None:
    """None if a worker could not use it. Another process asks, or this one would keep a context there."""
    try:
        answer = subprocess.run(
            [*PROBE, str(gpu)],
            capture_output=True,
            text=True,
            timeout=SECONDS_TO_OPEN,
            preexec_fn=die_with_parent(),
            check=False,
        )
    except subprocess.TimeoutExpired:
        log.warning(f"no worker can use gpu:{gpu}. It has not answered within {SECONDS_TO_OPEN} seconds.")
        return None
    if answer.returncode:
        cause = answer.stderr.strip().rpartition("\n")[2] or f"Exit status {answer.returncode}"
        log.warning(f"no worker can use gpu:{gpu}. {cause}.")
        return None
    return int(answer.stdout.split()[-1])


def share_gpus(request: str, workers: int) -> list[Device]:
    """A device for each worker: the usable GPUs in turn, each with its free memory in equal parts."""
    free: dict[int, int] = {}
    for gpu in gpus_for(request):
        if len(free) < workers and (size := _free_bytes(gpu)) is not None:
            free[gpu] = size
    gpus = list(islice(cycle(free), workers))
    sharing = Counter(gpus)
    return [Device(gpu, memory=free[gpu] // sharing[gpu]) for gpu in gpus]


def expected_share(device: Device, request: str, workers: int) -> Device:
    """The smallest that a worker gets, if all GPUs are like this one."""
    sharing = math.ceil(workers / len(gpus_for(request)))
    if sharing <= 1:
        return device
    device.give_back_memory()
    return replace(device, memory=cuda.cupy.cuda.runtime.memGetInfo()[0] // sharing)


def probe(gpu: str) -> None:
    if problem := open_gpu(int(gpu)):
        sys.exit(problem)
    print(cuda.cupy.cuda.runtime.memGetInfo()[0])


if __name__ == "__main__":
    probe(sys.argv[1])
