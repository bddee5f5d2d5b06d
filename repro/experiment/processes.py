"""`--jobs N`: several jobs side by side, each in a process of its own."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from repro.backend import Backend
from repro.experiment.cores import threads_for_each
from repro.experiment.gpus import expected_share, share_gpus
from repro.experiment.in_process import InProcess
from repro.experiment.stages import Executor, Failures
from repro.experiment.state import RunState
from repro.experiment.watching import blocked, last_words, note_failure, watching
from repro.experiment.worker import DEVICE_FAILED, worker_arguments
from repro.framework import CPU, Device
from repro.papers.base import Job
from repro.processes import die_with_parent
from repro.progress import log
from repro.training.task import job_title

WORKER = [sys.executable, "-P", "-m", "repro.experiment.worker"]
SECONDS_BETWEEN_LOOKS = 0.2


def _log_of(state: RunState, job: Job, seed: int) -> Path:
    return state.run.path / "workers" / f"{job.name}.{seed}.txt"


class Processes(Executor):
    def __init__(self, count: int, device: str, ops: str) -> None:
        """`device` and `ops` are as the user asked for them."""
        self.jobs_at_once, self.device, self.ops = count, device, ops

    def share_of(self, device: Device, jobs: int) -> Device:
        return device if device == CPU else expected_share(device, self.device, min(jobs, self.jobs_at_once))

    def _start(
        self, state: RunState, job: Job, seed: int, device: Device, ops: str
    ) -> subprocess.Popen[bytes]:
        log_path, arguments = (
            _log_of(state, job, seed),
            worker_arguments(state, str(device), ops, job.name, seed),
        )
        log_path.parent.mkdir(exist_ok=True)
        with log_path.open("ab") as stream:
            return subprocess.Popen(
                [*WORKER, *arguments, str(device.memory or 0)],
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                env={"OMP_NUM_THREADS": str(threads_for_each(self.jobs_at_once)), **os.environ},
                preexec_fn=die_with_parent(),
            )

    def train(self, state: RunState, backend: Backend) -> Failures:
        failures: Failures = {}
        waiting = state.unfinished()
        workers = min(self.jobs_at_once, len(waiting))
        backend.device.give_back_memory()
        idle = [CPU] * workers if backend.device == CPU else share_gpus(self.device, workers)
        ops = "stock" if backend.ops == "stock" else self.ops  # a check that has failed is not tried again
        running: dict[subprocess.Popen[bytes], tuple[Job, int, Device]] = {}
        try:
            with watching(state, list(waiting)) as look:
                while running or (waiting and idle):
                    for job, seed in list(waiting):
                        if blocked(failures, job, seed) or state.summary(job, seed):
                            waiting.remove((job, seed))
                        elif idle and state.upstream_digest(job, seed) is not None:
                            waiting.remove((job, seed))
                            device = idle.pop(0)
                            running[self._start(state, job, seed, device, ops)] = job, seed, device
                    time.sleep(SECONDS_BETWEEN_LOOKS)
                    for process in [process for process in running if process.poll() is not None]:
                        job, seed, device = running.pop(process)
                        if process.returncode == DEVICE_FAILED and device != CPU:
                            log.warning(
                                f"{job_title(job.name, seed)} waits for another worker, and {device} runs "
                                f"one job fewer at a time: {last_words(_log_of(state, job, seed))}"
                            )
                            waiting.insert(0, (job, seed))
                            continue
                        idle.append(device)
                        if not state.summary(job, seed):
                            cause = last_words(_log_of(state, job, seed))
                            if process.returncode < 0:
                                cause += f"; it was killed by {signal.Signals(-process.returncode).name}"
                            note_failure(failures, job, seed, cause)
                    look()
        finally:
            for process in running:
                process.kill()
                process.wait()
        if waiting:
            log.warning(
                f"no worker is left, so this process runs the jobs on {backend.device}, one at a time"
            )
            left = replace(state, wanted=[(job.name, seed) for job, seed in waiting])
            failures |= InProcess().train(left, backend)
        return failures
