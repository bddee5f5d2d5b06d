"""`repro status`: how far each job is, and whether anything is working on the run. It writes nothing."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from statistics import median
from typing import NamedTuple

from repro.cli.options import (
    user_path,
)
from repro.progress import clock
from repro.report.formats import section_as_text
from repro.report.layout import NOTHING, Row, Section
from repro.store.bag import open_run
from repro.store.extension import extensions
from repro.store.folder import JobFolder, RunFolder
from repro.store.origins import Origins, job_seconds
from repro.store.records import Epoch, RunRecord
from repro.store.working import is_locked


class JobStatus(NamedTuple):
    folder: JobFolder
    state: str
    history: list[Epoch]


def _job_status(folder: JobFolder, record: RunRecord, epochs: int) -> JobStatus:
    if folder.summary(epochs):
        state = "finished"
    elif is_locked(folder.path):
        state = "running"
    elif f"{folder.name}, seed {folder.seed}" in record.failures:
        state = "failed"
    else:
        state = "stopped" if folder.has_begun() else "not begun"
    return JobStatus(folder, state, folder.history())


def _seconds_left(job: JobStatus, jobs: list[JobStatus], epochs: int) -> float | None:
    """By its own epochs, or those of its other seeds. None if there are neither."""
    if job.state == "finished":
        return 0
    timed = job.history or [
        e for other in jobs if other.folder.name == job.folder.name for e in other.history
    ]
    return median(entry.seconds for entry in timed) * (epochs - len(job.history)) if timed else None


def _row(job: JobStatus, left: float | None, epochs: int) -> Row:
    best = max(job.history, key=lambda entry: entry.cider, default=None)
    return {
        "Job": job.folder.name,
        "Seed": str(job.folder.seed),
        "State": job.state,
        "Epoch": f"{len(job.history)} of {epochs}",
        "Best validation CIDEr": f"{best.cider:.3f} (epoch {best.epoch})" if best else NOTHING,
        "Spent": clock(job_seconds(job.folder)),
        "Left": "unknown" if left is None else clock(left) if left else NOTHING,
    }


def _section(run: RunFolder, heading: str) -> Section:
    record, epochs = run.record(), run.recipe().train.epochs
    jobs = [_job_status(folder, record, epochs) for folder in run.own_jobs(record)]
    left = [_seconds_left(job, jobs, epochs) for job in jobs]
    finished = sum(job.state == "finished" for job in jobs)
    if (record.status == "running" and is_locked(run.path)) or any(job.state == "running" for job in jobs):
        state = "Running"
    else:
        state = "Killed" if record.status == "running" else record.status.capitalize()
        state += ", with an extension below" if extensions(run) else "; nothing is at work on it"
    lead = [f"{state}. {finished} of {len(jobs)} jobs are done."]
    notes = [f"{job} failed: {cause}" for job, cause in record.failures.items()]
    if finished < len(jobs):
        untimed = f", and {left.count(None)} job(s) not yet timed" if None in left else ""
        lead.append(f"Left: {clock(sum(filter(None, left)))} one at a time, if none stops early{untimed}.")
        if "--slurm" in record.command:
            notes.append("Jobs that wait in Slurm's queue are not seen here; `squeue --me` lists them.")
    notes += Origins.of(run, record).describe_unrecorded()
    rows = [_row(job, seconds, epochs) for job, seconds in zip(jobs, left, strict=True)]
    return Section(heading, rows, notes, lead)


def run_status(path: Path) -> list[Section]:
    with open_run(path) as (run, _, _):
        name = run.record().name
        further = (each for each in extensions(run) if (each.path / "recipe.toml").exists())
        return [_section(run, name), *(_section(each, f"{name}/{each.path.name}") for each in further)]


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=user_path, metavar="RUN")


def main(arguments: Namespace) -> int:
    print("\n".join(map(section_as_text, run_status(arguments.run))), end="")
    return 0
