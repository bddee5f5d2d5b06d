"""A run from start to end. `run` checks every recipe first, and then takes each through its stages."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path

from repro.backend import Backend
from repro.errors import InputError
from repro.experiment.comparability import UNNAMED
from repro.experiment.estimate import estimate
from repro.experiment.execution import Execution, run_in_process
from repro.experiment.fetch import Consent, fetch_data
from repro.experiment.figures import store_figures
from repro.experiment.jobs import extract_features
from repro.experiment.local import run_in_workers
from repro.experiment.plan import Experiment, Plan, open_experiment
from repro.experiment.preflight import (
    Checks,
    check_files,
    check_resources,
    describe_device,
    warn_of_busy_cores,
)
from repro.experiment.record import record_run, recorded_command, save_record, timed, without_folders
from repro.experiment.scoring import score_jobs
from repro.experiment.self_check import choose_backend, run_checks
from repro.experiment.slurm import run_on_slurm
from repro.files import remove_unfinished
from repro.framework import CPU, Device, chainer, choose_device
from repro.progress import PUBLIC, log
from repro.report.writing import write_report
from repro.settings import Recipe
from repro.store.extension import adopt, copy_jobs, extension_of, extensions, finish_adopting
from repro.store.folder import RunFolder
from repro.store.provenance import conditions
from repro.store.records import Attempt, RunRecord
from repro.store.working import buffered_log, locked, logging_to
from repro.verdict.table import Table
from repro.vision.extraction import feature_maker

NEW_TRIAL = ".new"  # a folder that is never made: a trial that begins anew is checked as if it ran there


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
    homes = [RunFolder(out / recipe.name) for recipe in recipes]
    with ExitStack() as locks:
        for home in homes:
            home.refuse_if_foreign()
            locks.enter_context(locked(home.path))
            finish_adopting(home)

        experiments = [
            open_experiment(recipe, data, _trial_folder(home) if trial else home, seeds, trial)
            for recipe, home in zip(recipes, homes, strict=True)
        ]
        with buffered_log() as machine_lines:
            device = choose_device(execution.device) if execution.local else CPU
            here = conditions(chainer.__version__, device.gpu_name())  # now, before the code can be edited
            log.info(
                f"device: {describe_device(device) if execution.local else execution.device}", extra=PUBLIC
            )
            if execution.local and device == CPU and execution.ops == "stock":
                warn_of_busy_cores(execution)
        with buffered_log() as download_lines:
            fetch_data(experiments, consent)
        shared_lines = machine_lines + download_lines if len(recipes) == 1 else machine_lines
        checked = []
        for experiment in experiments:
            with buffered_log() as lines:
                checked.append((*_preflight(experiment, device, execution), lines))

        for home, (checked_plan, backend, lines) in zip(homes, checked, strict=True):
            attempt = Attempt(**dict(here), command=recorded_command(command))
            attempt.threads = execution.threads if execution.local else None
            attempt.ops = backend.ops if backend.self_check or execution.ops == "stock" else None
            attempt.self_check = backend.self_check

            plan = _prepare_folder(checked_plan, home)
            with nullcontext() if plan.run == home else locked(plan.run.path):
                record = record_run(plan, home, attempt)
                with logging_to(plan.run, shared_lines + lines):
                    table = _stages(plan, record, backend, execution)
            yield _adopt_if_whole(plan, home), table


def _stages(plan: Plan, record: RunRecord, backend: Backend, execution: Execution) -> Table:
    """Extract, train and caption, score, and report. Each stage passes over what is up to date."""
    if len(record.attempts) > 1 and record.attempts[-2].code != record.code:
        log.warning(
            f"{record.name} was begun under another version of the code. Both are recorded.", extra=PUBLIC
        )
    if record.data_name == UNNAMED:
        log.warning(
            "the data is not the paper's. Name it for the tables with --set data.name=NAME", extra=PUBLIC
        )
    if jobs := plan.unfinished():
        if (plan.run.path / "table1.json").exists():  # so that it is true of the grown run meanwhile
            with timed(plan.run, record, "report"):
                score_jobs(plan)
                write_report(plan.run)
        if execution.local:
            with timed(plan.run, record, "features"):
                extract_features(plan, backend)
        with timed(plan.run, record, "training"):
            if not execution.local:
                failures = run_on_slurm(plan, execution)
            elif execution.jobs > 1:
                failures = run_in_workers(plan, jobs, backend, execution)
            else:
                failures = run_in_process(plan, jobs, backend)
            for job, cause in failures.items():
                record.failures[job] = without_folders(cause.replace(f"{plan.run.path}/", ""))
    with timed(plan.run, record, "scoring"):
        score_jobs(plan)
    with timed(plan.run, record, "figures"):  # a few images, which need no speed and so no self-check
        store_figures(plan, Backend(backend.device))
    record.status = "failed" if record.failures else "finished"
    save_record(plan.run, record)
    with timed(plan.run, record, "report"):
        return write_report(plan.run)


def _preflight(experiment: Experiment, device: Device, execution: Execution) -> tuple[Plan, Backend]:
    """Load the plan, check it and the machine, and choose the backend. Nothing in the run changes."""
    log.info(f"{experiment.recipe.name}: rows {', '.join(experiment.recipe.rows)}", extra=PUBLIC)
    checks = Checks(scope=experiment.recipe.name)
    plan = check_files(experiment, checks)
    checks.refuse_problems()
    assert plan
    extension = extension_of(plan.run, plan.recipe.train.epochs)
    ahead = replace(plan, run=extension) if extension.has_begun() else plan
    jobs = ahead.unfinished() if execution.local else []
    extracts = bool(jobs and plan.uncached(feature_maker("fused", device)))
    backend = choose_backend(execution.ops, device, run_checks(plan, jobs, extracts))
    if backend.self_check and backend.self_check.passed:
        checks.note("ops", backend.self_check.detail)
    check_resources([estimate(ahead, backend, execution)], checks, execution.jobs, timed=bool(jobs))
    checks.refuse_problems()
    return plan, backend


def _trial_folder(run: RunFolder) -> RunFolder:
    """Return the run that a trial resumes. One that has ended begins anew: the machine may have changed."""
    if not run.has_begun():
        return run
    record = run.record()
    if not all("--trial" in attempt.command for attempt in record.attempts):
        raise InputError(
            f"{run.path} holds a run that is no trial, so it is left alone. Choose another --out."
        )
    return RunFolder(run.path / NEW_TRIAL) if record.status in ("finished", "failed") else run


def _prepare_folder(plan: Plan, home: RunFolder) -> Plan:
    """Return the plan for the folder to work in: the run's own, unless finished jobs are to train on."""
    if plan.run.path == home.path / NEW_TRIAL:  # the new trial has passed its checks
        home.delete()
        return replace(plan, run=home)
    remove_unfinished(home.path)
    for folder in home.job_folders():
        if not folder.record_file.exists() and (record := folder.record()):
            folder.save(record)  # it was derived from the run's records, which are about to change

    extension = extension_of(home, plan.recipe.train.epochs)
    trains_on = (
        plan.folder(job).summary() and not plan.folder(job).summary(job.recipe.train.epochs)
        for job in plan.jobs
    )
    if not (extension.has_begun() or any(trains_on)):
        for other in extensions(home):
            log.info(f"{other.path} is unfinished. The command that began it goes on with it")
        return plan
    log.info(f"working in {extension.path}, so that the present table stands until the new one is whole")
    extended = replace(plan, run=extension)
    further = {plan.folder(job) for job in extended.unfinished() if plan.summary(job)}
    lacking = {folder for folder in home.job_folders() if not (extension.path / folder.label).exists()}
    copy_jobs(further | lacking, extension)
    remove_unfinished(extension.path)
    return extended


def _adopt_if_whole(plan: Plan, home: RunFolder) -> RunFolder:
    """Move an extension in, unless a finished job would be lost. Return the folder that has the table."""
    if plan.run == home or any(
        home.job(job.name, job.seed, job.is_row).summary() for job in plan.unfinished()
    ):
        return plan.run
    adopt(home, plan.run)
    return home
