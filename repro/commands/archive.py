"""`repro archive`: a copy of a run that can be published."""

import tempfile
import zipfile
from pathlib import Path

import tomli_w

from repro.errors import InputError
from repro.files import read_text, write_json, write_text
from repro.recipe.settings import without_paths
from repro.report.writing import write_report
from repro.runs.bag import write_bag
from repro.runs.folder import RunFolder
from repro.runs.records import RunRecord
from repro.runs.results import Results
from repro.runs.scrubbing import scrub_command, scrub_text

# Only what is named here is copied, so photographs, references and a user's own files stay behind.
COPIED = ("paper.json", "splits.json", "images.json")
COPIED_FROM_JOBS = ("epochs.jsonl", "summary.json", "test.*.json", "statistics.*.json")


def _scrub(record: RunRecord) -> None:
    for attempt in record, *record.attempts:
        attempt.command = scrub_command(attempt.command)
    record.failures = {job: scrub_text(cause) for job, cause in record.failures.items()}


def write_archive(folder: Path, target: Path, with_models: bool) -> bool:
    """Return whether the run is complete."""
    run = RunFolder(folder)
    results = Results(run)  # so that an altered file is named where it lies, and not in our copy
    results.histories()
    record = results.record
    if target.exists() and not zipfile.is_zipfile(target):
        raise InputError(f"{target} exists and is not a zip, so it is left alone. Choose another name.")
    jobs = [
        run.job(name, seed, name in record.rows)
        for name in record.rows + record.models
        for seed in record.seeds
    ]
    with tempfile.TemporaryDirectory(prefix="repro-") as name:
        copy = Path(name)
        sources = [path for job in jobs for pattern in COPIED_FROM_JOBS for path in job.path.glob(pattern)]
        for path in [*(run.path / file for file in COPIED), *sources]:
            (copy / path.relative_to(run.path)).parent.mkdir(parents=True, exist_ok=True)
            (copy / path.relative_to(run.path)).write_bytes(path.read_bytes())
        _scrub(record)
        write_json(copy / "run.json", record.as_json())
        write_text(copy / "recipe.toml", tomli_w.dumps(without_paths(results.recipe.settings())))
        if (run.path / "log.txt").exists():
            write_text(copy / "log.txt", scrub_text(read_text(run.path / "log.txt")))
        table = write_report(RunFolder(copy))
        payload = {path.relative_to(copy).as_posix(): path for path in copy.rglob("*") if path.is_file()}
        models = [job.model for job in jobs if with_models and job.model.exists()]
        write_bag(
            target, record.name, payload | {path.relative_to(run.path).as_posix(): path for path in models}
        )
    return table.complete
