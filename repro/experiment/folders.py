"""Chooses the one folder in which a run works. That is its own, but in two cases.

A trial that has ended begins anew, and the old one is deleted once the new one has passed its checks.

More epochs replace finished jobs, so they are trained in a copy of the run, which then takes its place.
The copy's files are hard links. That is safe because every write replaces a whole file.
"""

import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from repro.errors import InputError
from repro.experiment.plan import Plan
from repro.files import atomic_path, remove_unfinished
from repro.progress import log
from repro.store.folder import JobFolder, RunFolder, locked
from repro.store.pages import RUN_FIGURES, RUN_PAGES, remove_page, write_page

NEW_TRIAL = ".new"  # a folder that is never made: a trial that begins anew is checked as if it ran there
DONE = ".extended"  # an extension's name from the moment that it counts


@contextmanager
def claimed(run: RunFolder, trial: bool) -> Iterator[RunFolder]:
    """Hold the run's lock. Yield the folder against which the command is checked."""
    run.refuse_if_foreign()
    with locked(run.path):
        _finish_adopting(run)
        yield _trial_folder(run) if trial and run.has_begun() else run


def _trial_folder(run: RunFolder) -> RunFolder:
    """Only an unfinished trial is resumed, since the machine may have changed."""
    record = run.record()
    if not record.trial:
        raise InputError(
            f"{run.path} holds a run that is no trial, so it is left alone. Choose another --out."
        )
    return RunFolder(run.path / NEW_TRIAL) if record.status in ("finished", "failed") else run


def furthest(plan: Plan) -> Plan:
    """Return the plan for the folder that shows what is left to do."""
    extension = plan.run.extension(plan.recipe.train.epochs)
    return replace(plan, run=extension) if extension.has_begun() else plan


@contextmanager
def working_folder(plan: Plan) -> Iterator[Plan]:
    """Make the folder ready, and yield the plan for it. The plan has passed its checks."""
    home = plan.run
    if home.path.name == NEW_TRIAL:
        home = RunFolder(home.path.parent)
        home.delete()
        plan = replace(plan, run=home)
    remove_unfinished(home.path)
    for folder in home.job_folders():
        if not folder.record_file.exists() and (record := folder.record()):
            folder.save(record)  # it was derived from the run's records, which are about to change

    extension = home.extension(plan.recipe.train.epochs)
    if not (extension.has_begun() or _trains_on(plan)):
        for other in home.extensions():
            log.info(f"{other.path} is unfinished. The command that began it goes on with it")
        yield plan
        return
    log.info(f"working in {extension.path}, so that the present table stands until the new one is whole")
    extended = replace(plan, run=extension)
    further = {plan.folder(job) for job in extended.unfinished() if plan.summary(job)}
    lacking = {folder for folder in home.job_folders() if not (extension.path / folder.label).exists()}
    _copy_jobs(further | lacking, extension)
    remove_unfinished(extension.path)
    with locked(extension.path):
        yield extended
    if not any(plan.folder(job).summary() for job in extended.unfinished()):  # no finished job is lost
        _adopt(home, extension)


def _trains_on(plan: Plan) -> bool:
    """Whether a job has finished under another train.epochs."""
    summaries = ((job, plan.folder(job).summary()) for job in plan.jobs)
    return any(summary and summary.epochs_allowed != job.recipe.train.epochs for job, summary in summaries)


def _link(source: Path, target: Path) -> None:
    try:
        os.link(os.path.realpath(source), target)
    except OSError:  # not every file system has links
        shutil.copyfile(source, target)


def _copy_jobs(folders: Iterable[JobFolder], extension: RunFolder) -> None:
    """Copy each job whole or not at all, in place of whatever the extension has of it."""
    temporary = extension.path / ".job"
    for folder in folders:
        target = extension.path / folder.label
        shutil.rmtree(temporary, ignore_errors=True)
        temporary.mkdir(parents=True)
        for path in folder.record_file, folder.checkpoint, *folder.outputs():  # the user's files stay behind
            if path.exists():
                _link(path, temporary / path.name)
        shutil.rmtree(target, ignore_errors=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary.rename(target)


def _adopt(run: RunFolder, extension: RunFolder) -> None:
    """Let the extension take the run's place. The caller holds the run's lock."""
    for name in RUN_FIGURES:
        if not ((extension.path / name).exists() or run.leads_outside(run.path / name)):
            remove_page(run.path / name)
    extension.path.rename(run.path / DONE)
    _finish_adopting(run)


def _finish_adopting(run: RunFolder) -> None:
    """Move an adopted extension's files in, if there are any. It may be begun again after a kill."""
    done = run.path / DONE
    if not done.exists():
        return
    for source in sorted(path for path in done.rglob("[!.]*") if path.is_file()):
        target = run.path / source.relative_to(done)
        if source.relative_to(done).as_posix() in RUN_PAGES:
            write_page(target, source.read_bytes())
        elif not (
            target.exists() and (target.samefile(source) or filecmp.cmp(source, target, shallow=False))
        ):
            remove_unfinished(target.parent)
            with atomic_path(target) as temporary:
                _link(source, temporary)
    shutil.rmtree(done)
