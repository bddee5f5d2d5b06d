"""`--jobs N`: several jobs side by side, each in a process of its own, with its share of the GPUs."""

import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import cycle, islice
from pathlib import Path

from repro.backend import Backend
from repro.experiment import mps
from repro.experiment.execution import (
    Execution,
    Failures,
    blocked,
    failure_in,
    note_failure,
    run_in_process,
    watching,
)
from repro.experiment.mps import Environment
from repro.experiment.plan import Plan
from repro.experiment.worker import DEVICE_FAILED, worker_arguments
from repro.framework import CPU, Device, DeviceError, cuda, gpus_for, open_gpu
from repro.papers.base import Job
from repro.processes import die_with_parent
from repro.progress import PUBLIC, log, published_as
from repro.store.events import failure_kind

WORKER = [sys.executable, "-P", "-m", "repro.experiment.worker"]
PROBE = [sys.executable, "-P", "-m", "repro.experiment.local"]
SECONDS_TO_OPEN = 300
SECONDS_BETWEEN_LOOKS = 0.2


def _probe_in_child(gpu: int, environment: Environment | None = None) -> int:
    """Return the GPU's free memory. A child asks, or this process would keep a context there."""
    try:
        answer = subprocess.run(
            [*PROBE, str(gpu)],
            capture_output=True,
            text=True,
            timeout=SECONDS_TO_OPEN,
            env=environment,
            preexec_fn=die_with_parent(),
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise DeviceError(f"It has not answered within {SECONDS_TO_OPEN} seconds") from error
    if answer.returncode:
        raise DeviceError(answer.stderr.strip().rpartition("\n")[2] or f"Exit status {answer.returncode}")
    return int(answer.stdout.split()[-1])


def _free_bytes(gpu: int) -> int | None:
    """Return None if no worker could use it."""
    try:
        return _probe_in_child(gpu)
    except DeviceError as error:
        log.warning(
            f"no worker can use gpu:{gpu}. {error}.", extra=published_as(f"no worker can use gpu:{gpu}")
        )
        return None


def share_gpus(request: str, workers: int) -> list[Device]:
    """Return a device for each worker: the usable GPUs in turn, each with its free memory in equal parts."""
    free: dict[int, int] = {}
    for gpu in gpus_for(request):
        if len(free) < workers and (size := _free_bytes(gpu)) is not None:
            free[gpu] = size
    gpus = list(islice(cycle(free), workers))
    sharing = Counter(gpus)
    return [Device(gpu, memory=free[gpu] // sharing[gpu]) for gpu in gpus]


def worker_environment(devices: Sequence[Device]) -> AbstractContextManager[Environment]:
    """For as long as workers run on these devices, one on each."""
    gpus = Counter(device.gpu for device in devices if device.gpu is not None)
    return mps.sharing(
        max(gpus.values(), default=0), lambda under: [_probe_in_child(gpu, under) for gpu in gpus]
    )


def probe(gpu: str) -> None:
    if problem := open_gpu(int(gpu)):
        sys.exit(problem)
    print(cuda.cupy.cuda.runtime.memGetInfo()[0])


def _log_of(plan: Plan, job: Job) -> Path:
    return plan.run.path / "workers" / f"{job.name}.{job.seed}.txt"


def _start(
    plan: Plan, job: Job, device: Device, ops: str, environment: Environment
) -> subprocess.Popen[bytes]:
    arguments = worker_arguments(plan, str(device), ops, job.name, job.seed)
    _log_of(plan, job).parent.mkdir(exist_ok=True)
    with _log_of(plan, job).open("ab") as stream:
        return subprocess.Popen(
            [*WORKER, *arguments, str(device.memory or 0)],
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            env=environment,
            preexec_fn=die_with_parent(),
        )


@contextmanager
def _killed_at_exit(processes: Iterable[subprocess.Popen[bytes]]) -> Iterator[None]:
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def run_in_workers(plan: Plan, jobs: Sequence[Job], backend: Backend, execution: Execution) -> Failures:
    """Start each job once a worker is idle and what it needs has finished."""
    failures: Failures = {}
    waiting = list(jobs)
    workers = min(execution.jobs, len(jobs))
    backend.device.give_back_memory()
    idle = [CPU] * workers if backend.device == CPU else share_gpus(execution.device, workers)
    ops = "stock" if backend.ops == "stock" else execution.ops  # a check that has failed is not tried again
    running: dict[subprocess.Popen[bytes], tuple[Job, Device]] = {}
    with worker_environment(idle) as environment, _killed_at_exit(running), watching(plan, jobs) as look:
        environment.setdefault("OMP_NUM_THREADS", str(execution.threads))
        while running or (waiting and idle):
            for job in list(waiting):
                if blocked(failures, job) or plan.summary(job):
                    waiting.remove(job)
                elif idle and plan.upstream_digest(job) is not None:
                    waiting.remove(job)
                    device = idle.pop(0)
                    running[_start(plan, job, device, ops, environment)] = job, device
            time.sleep(SECONDS_BETWEEN_LOOKS)
            for process in [process for process in running if process.poll() is not None]:
                job, device = running.pop(process)
                if process.returncode == DEVICE_FAILED and device != CPU:
                    waits = f"{job} waits for another worker, and {device} runs one job fewer at a time"
                    cause = failure_in(_log_of(plan, job))
                    log.warning(f"{waits}: {cause}", extra=published_as(f"{waits}: {failure_kind(cause)}"))
                    waiting.insert(0, job)
                    continue
                idle.append(device)
                if not plan.summary(job):
                    cause = failure_in(_log_of(plan, job))
                    if process.returncode < 0:
                        cause += f"; it was killed by {signal.Signals(-process.returncode).name}"
                    note_failure(failures, job, cause)
            look()
    if waiting:
        log.warning(
            f"no worker is left, so this process runs the jobs on {backend.device}, one at a time",
            extra=PUBLIC,
        )
        failures |= run_in_process(plan, waiting, backend)
    return failures


if __name__ == "__main__":
    probe(sys.argv[1])
