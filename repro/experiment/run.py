"""A run from start to end. Check every recipe, and then for each: extract, train, score, report."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from logging import LogRecord
from pathlib import Path
from typing import NamedTuple

from repro.backend import Backend
from repro.experiment.comparability import UNNAMED
from repro.experiment.estimate import estimate
from repro.experiment.execution import Execution, describe_device, run_in_process, run_in_workers
from repro.experiment.fetch import Consent, fetch_data
from repro.experiment.figures import store_figures
from repro.experiment.folders import claimed, furthest, working_folder
from repro.experiment.jobs import extract_features
from repro.experiment.plan import Experiment, Plan, open_experiment
from repro.experiment.preflight import (
    Checks,
    check_files,
    check_resources,
    warn_of_busy_cores,
)
from repro.experiment.record import record_run, recorded_command, save_record, timed, without_folders
from repro.experiment.scoring import score_jobs
from repro.experiment.self_check import choose_backend, run_checks
from repro.experiment.slurm import run_on_slurm
from repro.framework import CPU, Device, chainer, choose_device
from repro.progress import PUBLIC, log
from repro.report.writing import write_report
from repro.settings import Recipe
from repro.store.events import buffered_log, logging_to
from repro.store.folder import RunFolder
from repro.store.provenance import conditions
from repro.store.records import Attempt, RunRecord
from repro.verdict.table import Table
from repro.vision.extraction import feature_maker


class Checked(NamedTuple):
    """A run that has passed its checks. Nothing has been written into its folder."""

    plan: Plan
    backend: Backend
    attempt: Attempt
    lines: list[LogRecord]  # for its log


def run(
    recipes: Sequence[Recipe],
    data: Path,
    out: Path,
    seeds: Sequence[int] | None,
    execution: Execution,
    consent: Consent,
    command: Sequence[str],
    trial: bool = False,
) -> Iterator[tuple[RunFolder, Table]]:
    """Bring each recipe's run in `out` up to date. Yield its table, and the folder that has it."""
    with ExitStack() as locks:
        experiments = []
        for recipe in recipes:
            folder = locks.enter_context(claimed(RunFolder(out / recipe.name), trial))
            experiments.append(open_experiment(recipe, data, folder, seeds, trial))

        for checked in _check_all(experiments, execution, consent, command):
            with working_folder(checked.plan) as plan:
                record = record_run(plan, checked.attempt, slurm=not execution.local)
                with logging_to(plan.run, checked.lines):
                    table = _stages(plan, record, checked.backend, execution)
            yield plan.run if plan.run.has_begun() else plan.run.home, table


def _stages(plan: Plan, record: RunRecord, backend: Backend, execution: Execution) -> Table:
    """Extract, train and caption, score, and report. Each stage passes over what is current."""
    run = plan.run
    _warn_of_record(record)
    if jobs := plan.unfinished():
        if (run.path / "table1.json").exists():  # so that it is true of the grown run meanwhile
            with timed(run, record, "report"):
                score_jobs(plan)
                write_report(run)
        if execution.local:
            with timed(run, record, "features"):
                extract_features(plan, backend)
        with timed(run, record, "training"):
            if not execution.local:
                failures = run_on_slurm(plan, execution)
            elif execution.jobs > 1:
                failures = run_in_workers(plan, jobs, backend, execution)
            else:
                failures = run_in_process(plan, jobs, backend)
            for job, cause in failures.items():
                record.failures[job] = without_folders(cause.replace(f"{run.path}/", ""))
    with timed(run, record, "scoring"):
        score_jobs(plan)
    with timed(run, record, "figures"):  # a few images, which need no speed and so no self-check
        store_figures(plan, Backend(backend.device))
    record.status = "failed" if record.failures else "finished"
    save_record(run, record)
    with timed(run, record, "report"):
        return write_report(run)


def _warn_of_record(record: RunRecord) -> None:
    if len(record.attempts) > 1 and record.attempts[-2].code != record.code:
        log.warning(
            f"{record.name} was begun under another version of the code. Both are recorded.", extra=PUBLIC
        )
    if record.data_name == UNNAMED:
        log.warning(
            "the data is not the paper's. Name it for the tables with --set data.name=NAME", extra=PUBLIC
        )


def _check_all(
    experiments: Sequence[Experiment], execution: Execution, consent: Consent, command: Sequence[str]
) -> list[Checked]:
    """Choose the device, fetch what is missing, and check every run before any begins."""
    with buffered_log() as machine_lines:
        device = choose_device(execution.device) if execution.local else CPU
        here = conditions(chainer.__version__, device.gpu_name())  # now, before the code can be edited
        log.info(f"device: {describe_device(device) if execution.local else execution.device}", extra=PUBLIC)
        if execution.local and device == CPU and execution.ops == "stock":
            warn_of_busy_cores(execution)
    with buffered_log() as download_lines:
        fetch_data(experiments, consent)
    shared_lines = machine_lines + download_lines if len(experiments) == 1 else machine_lines

    checked = []
    for experiment in experiments:
        with buffered_log() as lines:
            plan, backend = _check(experiment, device, execution)
        attempt = Attempt(**dict(here), command=recorded_command(command))
        attempt.threads = execution.threads if execution.local else None
        attempt.ops = backend.ops if backend.self_check or execution.ops == "stock" else None
        attempt.self_check = backend.self_check
        checked.append(Checked(plan, backend, attempt, shared_lines + lines))
    return checked


def _check(experiment: Experiment, device: Device, execution: Execution) -> tuple[Plan, Backend]:
    """Load the plan, check it and the machine, and choose the backend."""
    rows = [job.name for job in experiment.distinct_jobs if job.is_row]
    log.info(f"{experiment.recipe.name}: rows {', '.join(rows)}", extra=PUBLIC)
    checks = Checks(scope=experiment.recipe.name)
    plan = check_files(experiment, checks)
    checks.refuse_problems()
    assert plan
    ahead = furthest(plan)
    jobs = ahead.unfinished() if execution.local else []
    extracts = bool(jobs and plan.uncached(feature_maker("fused", device)))
    backend = choose_backend(execution.ops, device, run_checks(plan, jobs, extracts))
    if backend.self_check and backend.self_check.passed:
        checks.note("ops", backend.self_check.detail)
    check_resources([estimate(ahead, backend, execution)], checks, execution.jobs, timed=bool(jobs))
    checks.refuse_problems()
    return plan, backend
