"""NVIDIA's Multi-Process Service, under which the kernels of several jobs run on one card side by side.

Without it the jobs take turns, and a third one gains nothing. The daemon is the run's own: it has private
folders, needs no privilege, and changes no setting of a card.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import mkdtemp

from repro.framework import DeviceError, cuda
from repro.progress import PUBLIC, log, published_as

CONTROL = "nvidia-cuda-mps-control"
DEFAULT_PIPES = Path("/tmp/nvidia-mps")
SECONDS_TO_ANSWER = 60
# A shell minds the daemon until its own input closes. That happens however we end, even by SIGKILL.
MINDER = """
trap '' PIPE
trap 'rm -rf "$CUDA_MPS_PIPE_DIRECTORY"' EXIT
"$0" -d </dev/null >/dev/null || exit
echo started
read -r _
echo quit -t 10 | "$0"
"""
Environment = dict[str, str]


def _ask(command: list[str], environment: Environment | None = None, question: str = "") -> str:
    answer = subprocess.run(
        command, input=question, env=environment, capture_output=True, text=True, timeout=SECONDS_TO_ANSWER
    )
    if answer.returncode:
        raise DeviceError(f"{command[0]} exits {answer.returncode}")
    return answer.stdout.strip()


def _visible_by_uuid() -> Environment:
    """MPS numbers the visible GPUs anew, so a client's numbers would name other cards than the daemon's."""
    if not re.search(r"(^|,)\s*\d", os.environ.get("CUDA_VISIBLE_DEVICES", "")):
        return {}
    runtime = cuda.cupy.cuda.runtime
    places = map(runtime.deviceGetPCIBusId, range(runtime.getDeviceCount()))
    uuids = (_ask(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader", "-i", at]) for at in places)
    return {"CUDA_VISIBLE_DEVICES": ",".join(uuids)}


@contextmanager
def _daemon(open_gpus: Callable[[Environment], object]) -> Iterator[Environment]:
    if not shutil.which(CONTROL):
        raise DeviceError(f"{CONTROL} is not installed")
    environment = os.environ | _visible_by_uuid()
    folder = mkdtemp(prefix="repro-mps-")
    environment |= {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
    minder = subprocess.Popen(
        ["sh", "-c", MINDER, CONTROL],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of the reach of Ctrl-C
    )
    try:
        if not (minder.stdout and minder.stdout.readline()):
            raise DeviceError("its daemon does not start")
        open_gpus(environment)
        if not _ask([CONTROL], environment, "get_server_list\n"):
            raise DeviceError("its server does not start")
        yield environment
    finally:
        minder.communicate()


@contextmanager
def sharing(jobs_on_a_card: int, open_gpus: Callable[[Environment], object]) -> Iterator[Environment]:
    """Yield the workers' environment. `open_gpus` tries one out in a child, and may raise DeviceError."""
    environment = dict(os.environ)
    with ExitStack() as stack:
        if jobs_on_a_card > 2:
            jobs = f"{jobs_on_a_card} jobs share a GPU"
            if "CUDA_MPS_PIPE_DIRECTORY" in environment or (DEFAULT_PIPES / "control").exists():
                log.info(f"{jobs}, and MPS is set up already", extra=PUBLIC)
            else:
                try:
                    environment = stack.enter_context(_daemon(open_gpus))
                    log.info(f"{jobs}, under an MPS daemon of this run's own", extra=PUBLIC)
                except (DeviceError, OSError, subprocess.TimeoutExpired) as error:
                    without = f"{jobs} without NVIDIA's MPS, which would be faster"
                    log.warning(f"{without}: {error}.", extra=published_as(without))
        yield environment
