"""`--jobs N`: several jobs side by side, each in a process of its own."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from repro.backend import Backend
from repro.experiment.cores import threads_for_each
from repro.experiment.stages import Executor, Failures
from repro.experiment.state import RunState
from repro.experiment.watching import blocked, last_words, note_failure, watching
from repro.experiment.worker import worker_arguments
from repro.framework import Device, cuda
from repro.papers.base import Job
from repro.processes import die_with_parent

SECONDS_BETWEEN_LOOKS = 0.2


def _log_of(state: RunState, job: Job, seed: int) -> Path:
    return state.run.path / "workers" / f"{job.name}.{seed}.txt"


class Processes(Executor):
    def __init__(self, count: int, device: str, ops: str) -> None:
        """`device` and `ops` are as the user asked for them."""
        self.jobs_at_once, self.device, self.ops = count, device, ops

    def _devices(self, chosen: Device) -> list[str]:
        """Every GPU in turn, unless one was asked for by its number."""
        if chosen.gpu is None or ":" in self.device:
            return [str(chosen)] * self.jobs_at_once
        return [f"gpu:{slot % cuda.cupy.cuda.runtime.getDeviceCount()}" for slot in range(self.jobs_at_once)]

    def _start(
        self, state: RunState, job: Job, seed: int, device: str, ops: str, sharing: int
    ) -> subprocess.Popen[bytes]:
        log_path, arguments = _log_of(state, job, seed), worker_arguments(state, device, ops, job.name, seed)
        log_path.parent.mkdir(exist_ok=True)
        with log_path.open("ab") as stream:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "repro.experiment.worker", *arguments, str(sharing)],
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                env={"OMP_NUM_THREADS": str(threads_for_each(self.jobs_at_once)), **os.environ},
                preexec_fn=die_with_parent(),
            )

    def train(self, state: RunState, backend: Backend) -> Failures:
        failures: Failures = {}
        waiting, idle = state.unfinished(), self._devices(backend.device)
        sharing = Counter(idle[: len(waiting)])
        backend.device.give_back_memory()
        ops = "stock" if backend.ops == "stock" else self.ops  # a check that has failed is not tried again
        running: dict[subprocess.Popen[bytes], tuple[Job, int, str]] = {}
        try:
            with watching(state, list(waiting)) as look:
                while waiting or running:
                    for job, seed in list(waiting):
                        if blocked(failures, job, seed) or state.summary(job, seed):
                            waiting.remove((job, seed))
                        elif idle and state.upstream_digest(job, seed) is not None:
                            waiting.remove((job, seed))
                            device = idle.pop(0)
                            process = self._start(state, job, seed, device, ops, sharing[device] or 1)
                            running[process] = job, seed, device
                    time.sleep(SECONDS_BETWEEN_LOOKS)
                    for process in [process for process in running if process.poll() is not None]:
                        job, seed, device = running.pop(process)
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
        return failures
