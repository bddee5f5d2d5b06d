"""One piece of a run in a process of its own, as --jobs and --slurm start it."""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from repro.errors import USER_ERRORS, explain
from repro.experiment.checks import describe_device
from repro.experiment.jobs import JobRunner, extract_features
from repro.experiment.resuming import check_recorded_inputs, recorded_plan
from repro.experiment.self_check import choose_backend, run_checks
from repro.experiment.state import RunState
from repro.framework import DeviceError, choose_device
from repro.progress import console, log, log_to_console
from repro.store.folder import RunFolder
from repro.store.working import logging_to
from repro.training.task import job_title

FEATURES = "(features)"  # in place of a job's name
DEVICE_FAILED = 3  # the exit status if the device could not be opened, or had too little memory
SECONDS_FOR_NFS = 75  # it caches a folder's contents for up to 60


def wait_for_files(are_there: Callable[[], bool]) -> None:
    """Those that another machine has just written."""
    deadline = time.monotonic() + SECONDS_FOR_NFS
    while not are_there() and time.monotonic() < deadline:
        time.sleep(SECONDS_FOR_NFS / 25)


def worker_arguments(state: RunState, device: str, ops: str, job: str, seed: int) -> list[str]:
    return [str(state.run.path.absolute()), str(state.plan.data.absolute()), device, ops, job, str(seed)]


def work(run_path: str, data: str, device: str, ops: str, job: str, seed: str, memory: str = "0") -> None:
    """`memory` is the job's share of its GPU in bytes, or 0 for all that is free."""
    log_to_console()
    run = RunFolder(Path(run_path))
    who = "the extraction" if job == FEATURES else job_title(job, int(seed))
    try:
        with logging_to(run, who=who):
            plan = recorded_plan(run, Path(data))
            check_recorded_inputs(plan, run)
            jobs, state = [] if job == FEATURES else [plan.all_jobs[job]], RunState(plan, run)
            wait_for_files(lambda: all(state.upstream_digest(each, int(seed)) is not None for each in jobs))
            checks = run_checks(plan, jobs, list(plan.images_without_features().values()))
            backend = choose_backend(ops, replace(choose_device(device), memory=int(memory) or None), checks)
            checked = f"; {backend.self_check.detail}" if backend.self_check else ""
            log.info(f"{who}: on {describe_device(backend.device)}, {backend.ops} operations{checked}")
            extract_features(plan, backend)
            for each in jobs:
                JobRunner(state, backend).train_and_test(each, int(seed))
    except USER_ERRORS as error:
        console.print(f"error: {explain(error)}")
        sys.exit(DEVICE_FAILED if isinstance(error, DeviceError | MemoryError) else 2)


if __name__ == "__main__":
    work(*sys.argv[1:])
