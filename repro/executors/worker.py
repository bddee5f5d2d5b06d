"""One piece of a run in a process of its own, as --jobs and --slurm start it."""

import sys
from pathlib import Path

from repro.errors import USER_ERRORS, explain
from repro.framework import choose_device
from repro.pipeline.jobs import JobRunner, extract_features
from repro.pipeline.resuming import check_recorded_inputs, recorded_plan
from repro.pipeline.state import RunState
from repro.preflight.checks import describe_device
from repro.preflight.self_check import choose_backend, run_checks
from repro.progress import console, log, log_to_console
from repro.runs.folder import RunFolder
from repro.runs.working import logging_to
from repro.training.task import job_title

FEATURES = "(features)"  # in place of a job's name


def worker_arguments(state: RunState, device: str, ops: str, job: str, seed: int) -> list[str]:
    return [str(state.run.path.absolute()), str(state.plan.data.absolute()), device, ops, job, str(seed)]


def work(run_path: str, data: str, device: str, ops: str, job: str, seed: str) -> None:
    log_to_console()
    run = RunFolder(Path(run_path))
    who = "the extraction" if job == FEATURES else job_title(job, int(seed))
    try:
        with logging_to(run, who=who):
            plan = recorded_plan(run, Path(data))
            check_recorded_inputs(plan, run)
            jobs = [] if job == FEATURES else [plan.all_jobs[job]]
            checks = run_checks(plan, jobs, list(plan.images_without_features().values()))
            backend = choose_backend(ops, choose_device(device), checks)
            checked = f"; {backend.self_check.detail}" if backend.self_check else ""
            log.info(f"{who}: on {describe_device(backend.device)}, {backend.ops} operations{checked}")
            extract_features(plan, backend)
            for each in jobs:
                JobRunner(RunState(plan, run), backend).train_and_test(each, int(seed))
    except USER_ERRORS as error:
        console.print(f"error: {explain(error)}")
        sys.exit(2)


if __name__ == "__main__":
    work(*sys.argv[1:])
