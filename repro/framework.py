"""The one module that imports Chainer. It applies the shims that 7.8.1 needs today, and picks the device."""

import gc
import os
import random as python_random
import re
import shutil
import subprocess
import sys
import types
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from repro.errors import InputError, first_cause
from repro.progress import log, published_as

PCI_DEVICES = Path("/sys/bus/pci/devices")


def _disable_update(link: Any) -> None:
    """Chainer's own does nothing until an optimizer is set up, and so nothing in a network's `__init__`."""
    for parameter in link.params():
        parameter.update_rule = parameter.update_rule or chainer.UpdateRule()
        parameter.update_rule.enabled = False


def _import_chainer() -> Any:
    sys.path.insert(0, str(Path(__file__).with_name("_vendor")))
    os.environ.setdefault("CHAINER_CUDNN", "0")  # CuPy 14 has no cuDNN
    os.environ.setdefault("CHAINER_TYPE_CHECK", "0")  # it costs more Python time than a small kernel takes
    warnings.filterwarnings("ignore", r"\s*nccl library could not be loaded")
    # The real check needs numpy.distutils and pkg_resources, and only ever warns.
    check: Any = types.ModuleType("chainer._environment_check")
    check.check = lambda: None
    sys.modules[check.__name__] = check
    # NumPy 2 dropped this table, which F.as_strided reads at import.
    sized = {"int": [np.int8, np.int16, np.int32, np.int64], "float": [np.float16, np.float32, np.float64]}
    vars(np).setdefault("sctypes", sized)
    # chainer.testing imports pkg_resources. No other library may see the stand-in.
    stand_in = types.ModuleType("pkg_resources")
    sys.modules.setdefault("pkg_resources", stand_in)
    try:
        import chainer
        import chainer.gradient_check
    finally:
        if sys.modules["pkg_resources"] is stand_in:
            del sys.modules["pkg_resources"]
    chainer.Link.disable_update = _disable_update
    return chainer


chainer = _import_chainer()
F = chainer.functions
L = chainer.links
cuda = chainer.backends.cuda
Array = Any  # of NumPy or of CuPy
Variable = Any  # chainer.Variable, which has no type annotations
Optimizer = Any  # chainer.Optimizer
Link: Any = chainer.Link
Chain: Any = chainer.Chain
FunctionNode: Any = chainer.FunctionNode


def array_module(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else cuda.cupy


def to_host(array: Array) -> np.ndarray:
    return np.asarray(array) if isinstance(array, np.ndarray | np.generic) else array.get()


class DeviceError(InputError):
    """The GPU is at fault, and the same work may succeed on another."""


@dataclass(frozen=True)
class Device:
    gpu: int | None = None
    memory: int | None = field(default=None, compare=False)  # this process's share in bytes, if it has one

    @property
    def xp(self) -> Any:
        return np if self.gpu is None else cuda.cupy

    def __str__(self) -> str:
        return "cpu" if self.gpu is None else f"gpu:{self.gpu}"

    def place(self, link: Any) -> Any:
        """Move a Chainer link here, and return it."""
        return link.to_device("@numpy" if self.gpu is None else f"@cupy:{self.gpu}")

    def gpu_name(self) -> str | None:
        if self.gpu is None:
            return None
        return cuda.cupy.cuda.runtime.getDeviceProperties(self.gpu)["name"].decode()

    def works(self) -> bool:
        return self.gpu is None or open_gpu(self.gpu) is None

    def synchronize(self) -> None:
        if self.gpu is not None:
            cuda.cupy.cuda.runtime.deviceSynchronize()

    def free_bytes(self) -> int:
        """Return the free GPU memory, within this process's share and CUPY_GPU_MEMORY_LIMIT if set."""
        pool = cuda.cupy.get_default_memory_pool()
        free = cuda.cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        left = [max(0, limit - pool.used_bytes()) for limit in (self.memory, pool.get_limit()) if limit]
        return min([free, *left])

    def give_back_memory(self) -> None:
        """Empty CuPy's pool, so that other processes can use what this one has freed."""
        if self.gpu is not None:
            gc.collect()
            cuda.cupy.get_default_memory_pool().free_all_blocks()


CPU = Device()


@contextmanager
def inference_mode() -> Iterator[None]:
    """For every pass through a network that is not training."""
    with chainer.no_backprop_mode(), chainer.using_config("train", False):
        yield


@contextmanager
def seeded(random: np.random.Generator, device: Device = CPU) -> Iterator[None]:
    """Seed the global generators, which Chainer's initialisers and F.dropout draw from.

    The seed comes from a child of `random`, whose own numbers stay as they are.
    """
    seed = int(random.spawn(1)[0].integers(1 << 32))
    of_numpy, of_python = np.random.get_state(), python_random.getstate()
    np.random.seed(seed)
    python_random.seed(seed)
    if device.gpu is not None:
        # CuPy reads this at its next draw. cupy.random.seed would load cuRAND, which we do not need.
        os.environ["CUPY_SEED"] = str(seed)
        cuda.cupy.random.reset_states()
    try:
        yield
    finally:
        np.random.set_state(of_numpy)
        python_random.setstate(of_python)


def _has_nvidia_card() -> bool:
    """Look for a card on the PCI bus, which needs no driver. Class 03 is that of display controllers."""
    return any(
        (card / "vendor").read_text().strip() == "0x10de" and (card / "class").read_text().startswith("0x03")
        for card in PCI_DEVICES.glob("*")
    )


def _driver_lists_a_gpu() -> bool:
    """Ask nvidia-smi for a GPU. If it fails on a machine that has one, raise DeviceError."""
    program = shutil.which("nvidia-smi")
    if program is None or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        answer = subprocess.run([program, "-L"], capture_output=True, text=True, timeout=60, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise DeviceError(f"nvidia-smi does not answer ({error}). Mend it, or pass --device cpu.") from error
    said = " ".join(f"{answer.stdout} {answer.stderr}".split())
    if answer.returncode == 0 or re.search(r"(?m)^GPU \d+:", answer.stdout):
        return "GPU" in answer.stdout
    # Clusters install nvidia-smi on their CPU nodes too.
    if (
        re.search(r"No devices|couldn't communicate|couldn't find libnvidia-ml", said)
        and not _has_nvidia_card()
    ):
        return False
    raise DeviceError(
        f"the GPU's driver is broken. nvidia-smi exits {answer.returncode}, and says: {said[:300]}\n"
        "Mend the driver (after an update, a reboot often does), or pass --device cpu."
    )


def open_gpu(index: int) -> str | None:
    """Make the GPU current and compute on it. Return what went wrong, if anything."""
    if not cuda.available:
        return f"CuPy does not load: {' '.join(str(first_cause(cuda._resolution_error)).split())}"
    try:
        count = cuda.cupy.cuda.runtime.getDeviceCount()
        if index >= count:
            return f"CuPy sees {count} GPU(s), numbered from 0"
        cuda.cupy.cuda.Device(index).use()
        ones = cuda.cupy.ones((2, 2), np.float32)
        (ones @ ones + 1).get()  # needs the driver, cuBLAS and the kernel compiler
    except Exception as error:  # CuPy's errors share no narrower base
        problem = f"CuPy fails: {' '.join(str(error).split())}"
        if "busy or unavailable" in problem:
            problem += (
                ". In exclusive-process mode, which `nvidia-smi -q -d COMPUTE` shows, a GPU serves one "
                "process only, and the command itself is one"
            )
        return problem
    return None


def gpu_number(request: str) -> int:
    """Check the spelling of a device, and return its number, which is 0 if it has none."""
    match = re.fullmatch(r"auto|cpu|gpu(?::(\d{1,3}))?", request)
    if match is None:
        raise InputError(f"unknown device {request!r}. Use auto, cpu, gpu or gpu:N.")
    return int(match[1] or 0)


def gpus_for(request: str) -> list[int]:
    """Return the GPU that is asked for by its number, or else all. Counting them opens none."""
    if ":" not in request and cuda.available:
        with suppress(cuda.cupy.cuda.runtime.CUDARuntimeError):  # which `open_gpu` will report
            return list(range(cuda.cupy.cuda.runtime.getDeviceCount())) or [0]
    return [gpu_number(request)]


def choose_device(request: str) -> Device:
    """Open `auto`, `cpu`, `gpu` or `gpu:N`. If no GPU can be used, that is an error, never a CPU run."""
    gpu_number(request)
    if request == "cpu" or (request == "auto" and not _driver_lists_a_gpu()):
        return CPU
    problems: list[str] = []
    for index in gpus_for(request):
        problem = open_gpu(index)
        if problem is None:
            for other in problems:
                log.warning(other, extra=published_as("a GPU cannot be used, so the next one is taken"))
            return Device(index)
        problems.append(f"gpu:{index} cannot be used. {problem}.")
    if not _driver_lists_a_gpu():
        raise DeviceError(f"--device {request}: nvidia-smi finds no GPU, and {problem}.\nPass --device cpu.")
    raise DeviceError(
        f"this machine has a GPU, but {' '.join(problems)}\n"
        "Check the number, install CuPy for your driver (pip install '.[cuda12]' or '.[cuda13]' in the "
        "checkout; cards below compute capability 7.5 need cuda12), or pass --device cpu."
    )
