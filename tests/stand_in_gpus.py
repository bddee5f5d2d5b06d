"""GPUs that open or fail as STAND_IN_GPUS says, while the CPU does their work.

python tests/stand_in_gpus.py probe|work ARGUMENTS runs that child of `--jobs` on them.
"""

import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from repro import framework
from repro.backend import Backend
from repro.experiment import estimate, execution, jobs, local, worker

FREE = 80 * 10**9
ERRORS = {
    "broken": "cudaErrorECCUncorrectable: uncorrectable ECC error encountered",
    "exclusive": "cudaErrorDevicesUnavailable: CUDA-capable device(s) is/are busy or unavailable",
}


def install(patch, role, free=FREE, used=0):
    """A card is `sound`, `broken`, `exclusive` (the parent has it), or `taken` or `full` once probed."""
    cards = os.environ["STAND_IN_GPUS"].split()

    def use(card):
        if card == "broken" or (card == "exclusive" and role != "parent"):
            raise RuntimeError(ERRORS[card])
        if card == "taken" and role == "work":
            raise RuntimeError(ERRORS["exclusive"])

    def load_features(plan, backend):
        print(f"{backend.device} has {backend.device.memory} bytes")
        if role == "work" and cards[backend.device.gpu] == "full":
            raise MemoryError
        return jobs.load_features(plan, Backend(framework.CPU))

    runtime = SimpleNamespace(
        CUDARuntimeError=RuntimeError,
        getDeviceCount=lambda: len(cards),
        getDeviceProperties=lambda index: {"name": b"Stand-in"},
        memGetInfo=lambda: (free, FREE),
    )
    pool = SimpleNamespace(
        free_bytes=lambda: 0, used_bytes=lambda: used, get_limit=lambda: 0, free_all_blocks=lambda: None
    )
    ones = type("Ones", (np.ndarray,), {"get": lambda self: self})
    cupy = SimpleNamespace(
        cuda=SimpleNamespace(runtime=runtime, Device=lambda i: SimpleNamespace(use=lambda: use(cards[i]))),
        get_default_memory_pool=lambda: pool,
        ones=lambda *arguments: np.ones(*arguments).view(ones),
    )
    for module in framework, local, estimate:
        patch.setattr(module, "cuda", SimpleNamespace(available=True, cupy=cupy))
    patch.setattr(framework, "_driver_lists_a_gpu", lambda: True)
    for module in execution, worker:
        patch.setattr(module, "load_features", load_features)


if __name__ == "__main__":
    install(pytest.MonkeyPatch(), sys.argv[1])
    {"probe": local.probe, "work": worker.work}[sys.argv[1]](*sys.argv[2:])
