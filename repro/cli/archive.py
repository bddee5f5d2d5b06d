"""`repro archive`: a copy of a run that can be published."""

import tempfile
import zipfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import tomli_w

from repro.cli.options import (
    user_path,
)
from repro.errors import InputError
from repro.files import read_text, write_json, write_text
from repro.progress import log
from repro.report.readme import archive_readme, requirements
from repro.report.writing import write_report
from repro.settings import without_paths
from repro.store.bag import write_bag
from repro.store.folder import RunFolder
from repro.store.job_checks import refuse_jobs, stored_run_problems
from repro.store.origins import training_seconds
from repro.store.records import Conditions, RunRecord
from repro.store.results import Results
from repro.store.scrubbing import scrub_command, scrub_text, without_identity
from repro.store.working import is_locked

# Only these and the jobs' outputs are copied, so photographs, references and a user's own files stay behind.
COPIED = ("paper.json", "splits.json", "images.json")
IN_ANY_CODE = ("root", "user")  # as users' names these tell nothing, and a diff must still apply


def _scrub_diff(attempt: Conditions) -> None:
    if attempt.diff:
        attempt.diff = without_identity(attempt.diff, IN_ANY_CODE)


def _published(record: RunRecord, run: RunFolder, scrub: Callable[[str], str]) -> RunRecord:
    record = record.model_copy(deep=True)
    for attempt in record, *record.attempts:
        attempt.command = scrub_command(attempt.command)
        _scrub_diff(attempt)
    record.failures = {job: scrub(cause) for job, cause in record.failures.items()}
    record.stage_seconds["training"] = training_seconds(run)
    if record.status == "running" and not is_locked(run.path):
        record.status = "interrupted"
    return record


def _copy_run(results: Results, copy: Path) -> None:
    run, record = results.run, results.record
    public = [record.name, *record.rows, *record.models, *results.recipe.data.languages]
    scrub = partial(scrub_text, commands=[attempt.command for attempt in record.attempts], public=public)
    jobs = run.own_jobs(record)
    for path in [*(run.path / name for name in COPIED), *(path for job in jobs for path in job.outputs())]:
        if path.suffix != ".npz":
            (copy / path.relative_to(run.path)).parent.mkdir(parents=True, exist_ok=True)
            (copy / path.relative_to(run.path)).write_bytes(path.read_bytes())
    for job in jobs:
        if job_record := job.record():
            for attempt in job_record.attempts:
                _scrub_diff(attempt)
            write_json(copy / job.label / job.record_file.name, job_record.as_json())
    write_json(copy / "run.json", _published(record, run, scrub).as_json())
    write_text(copy / "recipe.toml", tomli_w.dumps(without_paths(results.recipe.settings())))
    if run.log.exists():
        write_text(copy / "log.txt", scrub(read_text(run.log)))
    latest = results.origins.attempts[-1]
    write_text(copy / "requirements.txt", requirements(latest))
    if latest.diff:
        write_text(copy / "changes.diff", diff := without_identity(latest.diff, IN_ANY_CODE))
        if diff != latest.diff:
            log.warning("private names were taken out of changes.diff, so it may no longer apply as it is")


def write_archive(folder: Path, target: Path, with_models: bool) -> bool:
    """Return whether the run is complete."""
    run = RunFolder(folder)
    results = Results(run)  # so that an altered file is named where it lies, and not in our copy
    results.histories()
    refuse_jobs(run, stored_run_problems(run, with_models))
    if target.exists() and not zipfile.is_zipfile(target):
        raise InputError(f"{target} exists and is not a zip, so it is left alone. Choose another name.")
    with tempfile.TemporaryDirectory(prefix="repro-") as name:
        copy = RunFolder(Path(name))
        _copy_run(results, copy.path)
        table = write_report(copy)
        files = (path for path in copy.path.rglob("*") if path.is_file())
        payload = {path.relative_to(copy.path).as_posix(): path for path in files}
        for job in run.own_jobs(results.record):
            if with_models and job.summary_file.exists() and job.model.exists():
                payload[f"{job.label}/{job.model.name}"] = job.model
        write_bag(target, results.record.name, payload, archive_readme(Results(copy), table))
    return table.complete


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=user_path, metavar="RUN")
    parser.add_argument("-o", "--output", type=user_path, required=True, metavar="FILE.zip")
    parser.add_argument("--with-models", action="store_true", help="include each model.npz")


def main(arguments: Namespace) -> int:
    if not write_archive(arguments.run, arguments.output, arguments.with_models):
        log.warning("the run is not complete, and the archive's table says so")
    print(arguments.output)
    return 0
