"""Where jobs run: in this process, or each in a worker process, as --jobs and --slurm start them."""

import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path

from repro.backend import Backend
from repro.errors import USER_ERRORS, InputError, explain
from repro.experiment import mps
from repro.experiment.jobs import describe_end, extract_features, load_features, run_job
from repro.experiment.mps import Environment
from repro.experiment.plan import Plan, RecordedImages, load_plan, recorded_experiment
from repro.experiment.self_check import choose_backend, run_checks
from repro.files import printable
from repro.framework import CPU, Device, DeviceError, chainer, choose_device, cuda, gpus_for, open_gpu
from repro.papers.base import Job
from repro.processes import blas_threads, die_with_parent
from repro.progress import PUBLIC, console, is_worth_a_line, log, log_to_console, progress_bar, published_as
from repro.store.events import describe_error, failure_kind, logging_to
from repro.store.folder import RunFolder
from repro.store.provenance import usable_cores
from repro.training.loop import describe_epoch
from repro.vision.extraction import feature_maker

TAIL_LINES = 20
Failures = dict[str, str]  # by a job's title, the cause. A failed job stops only those that need it
SbatchOptions = dict[str, str | int | bool]
FEATURES = "(features)"  # in place of a job's name
DEVICE_FAILED = 3  # the exit status if the device could not be opened, or had too little memory
SECONDS_FOR_NFS = 75  # it caches a folder's contents for up to 60
WORKER = [sys.executable, "-P", "-m", "repro.experiment.execution", "work"]
PROBE = [sys.executable, "-P", "-m", "repro.experiment.execution", "probe"]
SECONDS_TO_OPEN = 300
SECONDS_BETWEEN_LOOKS = 0.2


@dataclass(frozen=True)
class Execution:
    """The options --device, --ops, --jobs and --slurm, as the user gave them."""

    device: str = "auto"
    ops: str = "auto"
    jobs: int = 1  # side by side on this machine
    slurm: SbatchOptions | None = None

    @property
    def local(self) -> bool:
        """False if other machines do the heavy work. Each then chooses its own device and operations."""
        return self.slurm is None

    @property
    def threads(self) -> int:
        """For each job."""
        if self.jobs == 1 or "OMP_NUM_THREADS" in os.environ:
            return blas_threads()
        return max(1, usable_cores() // self.jobs)


def describe_device(device: Device) -> str:
    return f"{device.gpu_name() or 'CPU'} ({device}), Chainer {chainer.__version__}"


def note_failure(failures: Failures, job: Job, cause: str) -> None:
    failures[str(job)] = cause
    log.warning(f"{job} failed: {cause}", extra=published_as(f"{job} failed: {failure_kind(cause)}"))


def blocked(failures: Failures, job: Job) -> bool:
    """Return whether what the job needs has failed, and then note that it fails too."""
    if job.needs and str(job.needs) in failures:
        note_failure(failures, job, f"it needs {job.needs.name}, which failed")
        return True
    return False


def run_in_process(plan: Plan, jobs: Sequence[Job], backend: Backend) -> Failures:
    """Run one job after another. They share the features on the device."""
    failures: Failures = {}
    features = load_features(plan, backend)
    for job in jobs:
        try:
            if not blocked(failures, job):
                run_job(plan, job, features)
        except FloatingPointError as error:
            note_failure(failures, job, f"{error}, so it has diverged; the last good checkpoint is kept")
        except InputError as error:
            note_failure(failures, job, str(error))
        except Exception as error:  # it ends the command, whose last line names no job
            log.debug(f"{job} failed: {failure_kind(describe_error(error))}", extra=PUBLIC)
            raise
    return failures


def failure_in(output: Path) -> str:
    """Say why a worker ended. One that was killed has logged nothing itself, so its tail is logged."""
    lines = output.read_text(encoding="utf-8", errors="replace").splitlines() if output.exists() else []
    tail = [printable(line) for line in lines if line.strip() and not line.startswith("submitit ")][
        -TAIL_LINES:
    ]
    causes = [
        line for line in tail if re.search(r"(?i)error\b", line) and not line.startswith((" ", "srun:"))
    ]
    if not any(line.startswith("error: ") for line in causes):
        log.info("\n  ".join([f"{output.name} ends:", *tail]))
    return f"its log is {output}" + (f", which says: {causes[-1].removeprefix('error: ')}" if causes else "")


@contextmanager
def watching(plan: Plan, jobs: Sequence[Job]) -> Iterator[Callable[[], None]]:
    """Keep one display of other processes' work. Yield a function that shows their new epochs and ends."""
    at_work = list(jobs)
    shown = {job: len(plan.kept_epochs(job)) for job in jobs if job.trains}
    total = sum(job.recipe.train.epochs for job in shown)
    # One model's epoch can take five times as long as another's, so their rate predicts nothing.
    with progress_bar("training", total, "epochs", sum(shown.values()), steady=False) as advance:

        def look() -> None:
            ended = {job: summary for job in at_work if (summary := plan.summary(job))}
            for job in shown:
                for entry in plan.kept_epochs(job)[shown[job] :]:
                    if is_worth_a_line(entry.seconds):
                        console.print(f"{job}, {describe_epoch(entry)}")
                    shown[job] += 1
                    advance(1)
            for job, summary in ended.items():
                at_work.remove(job)
                console.print(describe_end(job, summary))
                if summary.self_check and not summary.self_check.passed:  # its own warning went to its log
                    stock = f"{job} ran with --ops stock"
                    log.warning(f"{stock}: {summary.self_check.detail}", extra=published_as(stock))

        yield look


def wait_for_files(are_there: Callable[[], bool]) -> None:
    """Wait for files that another machine has just written."""
    deadline = time.monotonic() + SECONDS_FOR_NFS
    while not are_there() and time.monotonic() < deadline:
        time.sleep(SECONDS_FOR_NFS / 25)


def worker_arguments(plan: Plan, device: str, ops: str, job: str, seed: int) -> list[str]:
    return [str(plan.run.path.absolute()), str(plan.data.absolute()), device, ops, job, str(seed)]


def _recorded_plan(run: RunFolder, data: Path) -> Plan:
    """Load the plan as the command recorded it. A job may wait in a queue while files are edited."""
    plan = load_plan(recorded_experiment(run, data), RecordedImages(run.image_digests()))
    record = run.record()
    changed = [name for name, digest in plan.inputs.items() if record.inputs.get(name) != digest]
    changed += [
        f"network of {job}" for job, was in record.networks.items() if not was.matches(plan.networks[job])
    ]
    if changed:
        raise InputError(f"these have changed since the run began: {', '.join(changed)}. Undo the change.")
    return plan


def work(run_path: str, data: str, device: str, ops: str, name: str, seed: str, memory: str = "0") -> None:
    """Run the job of that name and seed. `memory` is its share of its GPU in bytes, or 0 for all."""
    log_to_console()
    run = RunFolder(Path(run_path))
    who = "the extraction" if name == FEATURES else f"{name}, seed {seed}"
    try:
        with logging_to(run, job=who):
            plan = _recorded_plan(run, Path(data))
            jobs = [job for job in plan.jobs if (job.name, job.seed) == (name, int(seed))]
            wait_for_files(lambda: all(plan.upstream_digest(job) is not None for job in jobs))
            share = replace(choose_device(device), memory=int(memory) or None)
            extracts = not jobs or bool(plan.uncached(feature_maker("fused", share)))
            backend = choose_backend(ops, share, run_checks(plan, jobs, extracts))
            checked = f"; {backend.self_check.detail}" if backend.self_check else ""
            place = f"{who}: on {describe_device(backend.device)}, {backend.ops} operations"
            log.info(place + checked, extra=published_as(place))
            if not jobs:
                extract_features(plan, backend)
            for job in jobs:
                run_job(plan, job, load_features(plan, backend))
    except USER_ERRORS as error:
        console.print(f"error: {explain(error)}")
        sys.exit(DEVICE_FAILED if isinstance(error, DeviceError | MemoryError) else 2)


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
    child: Callable[..., None] = probe if sys.argv[1] == "probe" else work
    child(*sys.argv[2:])
