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
from repro.experiment import estimate, execution, jobs, mps

FREE = 80 * 10**9
ERRORS = {
    "broken": "cudaErrorECCUncorrectable: uncorrectable ECC error encountered",
    "exclusive": "cudaErrorDevicesUnavailable: CUDA-capable device(s) is/are busy or unavailable",
}


class StandInControl:
    """nvidia-cuda-mps-control, whose daemon is a file. STAND_IN_FAULT names a part that does not start."""

    def __init__(self, folder, patch):
        self.folder = folder
        self.running = folder / "running"
        self.add_program(
            mps.CONTROL,
            f"""
            [ -d "$CUDA_MPS_PIPE_DIRECTORY" ] && [ "$STAND_IN_FAULT" != daemon ] || exit 1
            if [ "$1" = -d ]; then echo "$CUDA_VISIBLE_DEVICES" >"{self.running}"; exit; fi
            case $(cat) in
                quit*) rm "{self.running}" ;;
                get_server_list) [ "$STAND_IN_FAULT" = server ] || echo 4711 ;;
            esac""",
        )
        patch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
        patch.setattr(mps, "DEFAULT_PIPES", folder)
        for name in "CUDA_MPS_PIPE_DIRECTORY", "CUDA_VISIBLE_DEVICES":
            patch.delenv(name, raising=False)

    def add_program(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def is_running(self):
        return self.running.exists()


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
        print(f"its MPS is in {os.environ.get('CUDA_MPS_PIPE_DIRECTORY')}")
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
    for module in framework, execution, estimate:
        patch.setattr(module, "cuda", SimpleNamespace(available=True, cupy=cupy))
    patch.setattr(framework, "_driver_lists_a_gpu", lambda: True)
    patch.setattr(execution, "load_features", load_features)


if __name__ == "__main__":
    install(pytest.MonkeyPatch(), sys.argv[1])
    {"probe": execution.probe, "work": execution.work}[sys.argv[1]](*sys.argv[2:])
