"""One piece of a run in a process of its own, as --jobs and --slurm start it."""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from repro.errors import USER_ERRORS, InputError, explain
from repro.experiment.jobs import extract_features, load_features, run_job
from repro.experiment.plan import Plan, RecordedImages, load_plan, recorded_experiment
from repro.experiment.preflight import describe_device
from repro.experiment.self_check import choose_backend, run_checks
from repro.framework import DeviceError, choose_device
from repro.progress import console, log, log_to_console, published_as
from repro.store.folder import RunFolder
from repro.store.working import logging_to
from repro.vision.extraction import feature_maker

FEATURES = "(features)"  # in place of a job's name
DEVICE_FAILED = 3  # the exit status if the device could not be opened, or had too little memory
SECONDS_FOR_NFS = 75  # it caches a folder's contents for up to 60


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
            jobs = [job for job in plan.jobs if str(job) == who]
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


if __name__ == "__main__":
    work(*sys.argv[1:])
