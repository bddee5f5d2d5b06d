"""`repro status`: how far each job is, and whether anything is working on the run. It writes nothing."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from statistics import median
from typing import NamedTuple

from repro.cli.options import user_path
from repro.progress import clock
from repro.report.formats import section_as_text
from repro.report.layout import NOTHING, Row, Section
from repro.store.bag import open_run
from repro.store.extension import extensions
from repro.store.folder import JobFolder, RunFolder
from repro.store.records import Epoch
from repro.store.results import Results
from repro.store.working import is_locked


class JobStatus(NamedTuple):
    folder: JobFolder
    state: str
    history: list[Epoch]
    epochs: int  # the most that it may train; 0 for a variant that trains nothing


def _job_status(results: Results, folder: JobFolder) -> JobStatus:
    if results.summary(folder):
        state = "finished"
    elif is_locked(folder.path):
        state = "running"
    elif f"{folder.name}, seed {folder.seed}" in results.record.failures:
        state = "failed"
    else:
        state = "stopped" if folder.has_begun() else "not begun"
    variant = results.recipe.variants.get(folder.name)
    epochs = 0 if variant and not variant.trains else results.recipe.settings_of(folder.name)["train.epochs"]
    return JobStatus(folder, state, folder.history(), epochs)


def _seconds_left(job: JobStatus, jobs: list[JobStatus]) -> float | None:
    """Estimate from the job's own epochs, or those of its other seeds. Return None if there are neither."""
    if job.state == "finished" or not job.epochs:
        return 0
    siblings = [entry for other in jobs if other.folder.name == job.folder.name for entry in other.history]
    timed = job.history or siblings
    return median(entry.seconds for entry in timed) * (job.epochs - len(job.history)) if timed else None


def _row(job: JobStatus, left: float | None) -> Row:
    best = max(job.history, key=lambda entry: entry.cider, default=None)
    return {
        "Job": job.folder.name,
        "Seed": str(job.folder.seed),
        "State": job.state,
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
    rows = [_row(job, seconds) for job, seconds in zip(jobs, left, strict=True)]
    return Section(heading, rows, notes + results.job_notes, lead)


def run_status(path: Path) -> list[Section]:
    with open_run(path) as (run, _):
        name = run.record().name
        further = (each for each in extensions(run) if (each.path / "recipe.toml").exists())
        return [_section(run, name), *(_section(each, f"{name}/{each.path.name}") for each in further)]


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=user_path, metavar="RUN")


def main(arguments: Namespace) -> int:
    print("\n".join(map(section_as_text, run_status(arguments.run))), end="")
    return 0
