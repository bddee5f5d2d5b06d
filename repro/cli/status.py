"""`repro status`: how far each job is, and whether anything is working on the run. It writes nothing."""

from argparse import ArgumentParser, Namespace
from enum import StrEnum
from pathlib import Path
from statistics import median
from typing import NamedTuple

from repro.cli.options import user_path
from repro.progress import clock
from repro.report.formats import section_as_text
from repro.report.layout import NOTHING, Row, Section
from repro.store.bag import open_run
from repro.store.folder import JobFolder, RunFolder, is_locked
from repro.store.records import Epoch
from repro.store.results import Results


class JobState(StrEnum):
    FINISHED = "finished"
    RUNNING = "running"
    FAILED = "failed"
    STOPPED = "stopped"
    NOT_BEGUN = "not begun"


class JobStatus(NamedTuple):
    folder: JobFolder
    state: JobState
    history: list[Epoch]
    epochs: int  # the most that it may train; 0 for a variant that trains nothing


def _job_status(results: Results, folder: JobFolder) -> JobStatus:
    if folder in results.finished:
        state = JobState.FINISHED
    elif is_locked(folder.path):
        state = JobState.RUNNING
    elif folder.title in results.record.failures:
        state = JobState.FAILED
    else:
        state = JobState.STOPPED if folder.has_begun() else JobState.NOT_BEGUN
    variant = results.recipe.variants.get(folder.name)
    epochs = 0 if variant and not variant.trains else results.recipe.epochs_of(folder.name)
    return JobStatus(folder, state, folder.history(), epochs)


def _seconds_left(job: JobStatus, jobs: list[JobStatus]) -> float | None:
    """Estimate from the job's own epochs, or those of its other seeds. Return None if there are neither."""
    if job.state is JobState.FINISHED or not job.epochs:
        return 0
    siblings = [entry for other in jobs if other.folder.name == job.folder.name for entry in other.history]
    timed = job.history or siblings
    return median(entry.seconds for entry in timed) * (job.epochs - len(job.history)) if timed else None


def _row(job: JobStatus, left: float | None) -> Row:
    best = max(job.history, key=lambda entry: entry.cider, default=None)
    return {
        "Job": job.folder.name,
        "Seed": str(job.folder.seed),
        "State": job.state.value,
        "Epoch": f"{len(job.history)} of {job.epochs}" if job.epochs else "decodes only",
        "Best validation CIDEr": f"{best.cider:.3f} (epoch {best.epoch})" if best else NOTHING,
        "Spent": clock(job.folder.seconds()),
        "Left": "unknown" if left is None else clock(left) if left else NOTHING,
    }


def _section(run: RunFolder, heading: str) -> Section:
    results = Results(run, with_scores=False)
    record = results.record
    jobs = [_job_status(results, folder) for folder in results.jobs]
    left = [_seconds_left(job, jobs) for job in jobs]
    finished = len(results.finished)
    at_work = any(job.state is JobState.RUNNING for job in jobs)
    if at_work or (record.status == "running" and is_locked(run.path)):
        state = "Running"
    else:
        state = "Killed" if record.status == "running" else record.status.capitalize()
        state += ", with an extension below" if run.extensions() else "; nothing is at work on it"
    lead = [f"{state}. {finished} of {len(jobs)} jobs are done."]
    notes = [f"{job} failed: {cause}" for job, cause in record.failures.items()]
    if finished < len(jobs):
        untimed = f", and {left.count(None)} job(s) not yet timed" if None in left else ""
        lead.append(f"Left: {clock(sum(filter(None, left)))} one at a time, if none stops early{untimed}.")
        if record.slurm:
            notes.append("Jobs that wait in Slurm's queue are not seen here; `squeue --me` lists them.")
    rows = [_row(job, seconds) for job, seconds in zip(jobs, left, strict=True)]
    return Section(heading, rows, notes + results.job_notes, lead)


def run_status(path: Path) -> list[Section]:
    with open_run(path) as (run, _):
        name = run.record().name
        further = (each for each in run.extensions() if (each.path / "recipe.toml").exists())
        return [_section(run, name), *(_section(each, f"{name}/{each.path.name}") for each in further)]


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=user_path, metavar="RUN")


def main(arguments: Namespace) -> int:
    print("\n".join(map(section_as_text, run_status(arguments.run))), end="")
    return 0
