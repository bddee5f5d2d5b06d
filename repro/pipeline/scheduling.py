"""Runs the unfinished jobs, each after what it needs. One that fails stops only those that need it."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from repro.framework import cuda
from repro.papers.base import Job
from repro.pipeline.cores import threads_for_each
from repro.pipeline.jobs import Workshop
from repro.processes import die_with_parent
from repro.progress import console, log, progress_bar
from repro.training.loop import describe_epoch

Failures = dict[str, str]  # by a job's title, the cause
SECONDS_BETWEEN_LOOKS = 0.2


def title(job: str, seed: int) -> str:
    return f"{job}, seed {seed}"


def note_failure(failures: Failures, job: Job, seed: int, cause: str) -> None:
    failures[title(job.name, seed)] = cause
    log.warning(f"{title(job.name, seed)} failed: {cause}")


def blocked(failures: Failures, job: Job, seed: int) -> bool:
    if job.needs and title(job.needs, seed) in failures:
        note_failure(failures, job, seed, f"it needs {job.needs}, which failed")
        return True
    return False


def run_in_turn(workshop: Workshop) -> Failures:
    failures: Failures = {}
    for job, seed in workshop.unfinished():
        # A job is up to date again if the model that it builds on came out as before.
        if blocked(failures, job, seed) or workshop.summary(job, seed):
            continue
        try:
            workshop.train_and_test(job, seed)
        except FloatingPointError as error:
            note_failure(failures, job, seed, f"{error}; the last good checkpoint is kept")
    return failures


def worker_arguments(workshop: Workshop, device: str, job: str, seed: int) -> list[str]:
    return [str(workshop.run.path.absolute()), str(workshop.plan.data.absolute()), device, job, str(seed)]


@contextmanager
def watching(workshop: Workshop, jobs: list[tuple[Job, int]]) -> Iterator[Callable[[], None]]:
    """One display for other processes' work. Yields a function that shows their new epochs."""
    shown = {(job.name, seed): len(workshop.kept_epochs(job, seed)) for job, seed in jobs}
    total = len(jobs) * workshop.plan.recipe.train.epochs
    # One model's epoch can take five times as long as another's, so their rate predicts nothing.
    with progress_bar("epochs", total, sum(shown.values()), steady=False) as advance:

        def look() -> None:
            for job, seed in jobs:
                for entry in workshop.kept_epochs(job, seed)[shown[job.name, seed] :]:
                    console.print(f"{title(job.name, seed)}, {describe_epoch(entry)}")
                    shown[job.name, seed] += 1
                    advance(1)

        yield look


def _log_of(workshop: Workshop, job: Job, seed: int) -> Path:
    return workshop.run.path / "workers" / f"{job.name}.{seed}.txt"


def _start(workshop: Workshop, job: Job, seed: int, device: str, threads: int) -> subprocess.Popen[bytes]:
    log_path = _log_of(workshop, job, seed)
    log_path.parent.mkdir(exist_ok=True)
    with log_path.open("ab") as stream:
        return subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "repro.pipeline.worker",
                *worker_arguments(workshop, device, job.name, seed),
            ],
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            env={"OMP_NUM_THREADS": str(threads), **os.environ},
            preexec_fn=die_with_parent(),
        )


def worker_devices(workshop: Workshop, request: str, count: int) -> list[str]:
    """Every GPU in turn, unless one was asked for by its number."""
    if workshop.device.gpu is None or ":" in request:
        return [str(workshop.device)] * count
    return [f"gpu:{slot % cuda.cupy.cuda.runtime.getDeviceCount()}" for slot in range(count)]


def run_side_by_side(workshop: Workshop, request: str, count: int) -> Failures:
    failures: Failures = {}
    waiting, idle = workshop.unfinished(), worker_devices(workshop, request, count)
    threads = threads_for_each(count)
    running: dict[subprocess.Popen[bytes], tuple[Job, int, str]] = {}
    try:
        with watching(workshop, list(waiting)) as look:
            while waiting or running:
                for job, seed in list(waiting):
                    if blocked(failures, job, seed) or workshop.summary(job, seed):
                        waiting.remove((job, seed))
                    elif idle and workshop.foundation(job, seed) is not None:
                        waiting.remove((job, seed))
                        device = idle.pop(0)
                        running[_start(workshop, job, seed, device, threads)] = job, seed, device
                time.sleep(SECONDS_BETWEEN_LOOKS)
                for process in [process for process in running if process.poll() is not None]:
                    job, seed, device = running.pop(process)
                    idle.append(device)
                    if not workshop.summary(job, seed):
                        note_failure(failures, job, seed, f"its log is {_log_of(workshop, job, seed)}")
                look()
    finally:
        for process in running:
            process.kill()
            process.wait()
    return failures
