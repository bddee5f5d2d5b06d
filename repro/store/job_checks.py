"""Holds each job's folder to its own record, and that record to the run that it lies in."""

from collections.abc import Iterator, Mapping
from typing import Any

from repro.errors import InputError, refuse_any
from repro.files import file_digest
from repro.recipe import describe_value, flatten
from repro.records import Record
from repro.settings import is_path
from repro.store.arrays import read_arrays
from repro.store.folder import JobFolder, RunFolder
from repro.store.records import JobRecord, job_digest

# These change no number of a job, but for train.epochs, which only says where it stops.
FREE_SETTINGS = ("name", "rows", "data.name", "data.images", "train.epochs")
NEXT_STEP = (
    "Undo the change, or move that job's folder away. "
    "If only a job's outputs have changed, delete its summary.json, and `repro run` makes them again."
)


class _ModelHeader(Record):
    """What every model.npz says of its origin."""

    job: str
    seed: int
    recipe: dict[str, Any]
    weights: str


def binding_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    flat = flatten(settings)
    return {key: flat[key] for key in sorted(flat) if key not in FREE_SETTINGS and not is_path(key)}


def _foreign(
    folder: JobFolder,
    origin: JobRecord | _ModelHeader,
    settings: Mapping[str, Any],
    inputs: Mapping[str, str],
) -> Iterator[str]:
    """Only the job's own keys are looked at, since a later version may add settings."""
    if (origin.job, origin.seed) != (folder.name, folder.seed):
        yield f"it holds {origin.job}, seed {origin.seed}"
    made_with, read = (
        (origin.settings, origin.inputs)
        if isinstance(origin, JobRecord)
        else (binding_settings(origin.recipe), {"weights": origin.weights})
    )
    for key, value in made_with.items():
        if value != (now := settings.get(key)):
            yield f"it was made with {key} = {describe_value(value)}, and the run has {describe_value(now)}"
    for name, digest in read.items():
        if inputs.get(name, digest) != digest:
            yield f"it was made from other inputs: {name} has the hash {digest[:12]}, not {inputs[name][:12]}"


def _changed_outputs(folder: JobFolder, record: JobRecord, with_models: bool) -> Iterator[str]:
    """A model may be left out to save space, and statistics are made again."""
    present = {path.name: path for path in folder.outputs()}
    for name in record.outputs.keys() - present.keys() - {folder.model.name}:
        if not name.startswith("statistics."):
            yield f"{name} is missing"
    for name, path in present.items():
        if (with_models or path != folder.model) and file_digest(path) != record.outputs.get(name):
            yield f"{name} is not the file that this job wrote"


def _problems(
    folder: JobFolder, settings: Mapping[str, Any], inputs: Mapping[str, str], with_models: bool
) -> Iterator[str]:
    record, summary, bound = folder.record(), folder.stored_summary(), binding_settings(settings)
    if (trained := len(folder.history())) > (allowed := settings["train"]["epochs"]):
        yield f"it was trained for {trained} epochs, and the run has train.epochs = {allowed}"
    if record:
        if record.digest != job_digest(record.settings, record.inputs):
            yield "job.json has been changed"
        yield from _foreign(folder, record, bound, inputs)
        yield from sorted(_changed_outputs(folder, record, with_models)) if summary else ()
        return
    if summary and summary.job_digest:
        yield "job.json is missing"
    if summary and summary.seed != folder.seed:
        yield f"it holds seed {summary.seed}"
    if summary and with_models and folder.model.exists():
        try:
            yield from _foreign(folder, read_arrays(folder.model, _ModelHeader, "")[1], bound, inputs)
        except InputError as error:
            yield str(error).strip()
    for language in summary.test if summary else ():
        captions, scored = folder.captions_file(language), folder.statistics_file(language).exists()
        if scored and not (
            captions.exists() and file_digest(captions) == folder.statistics(language).captions_sha256
        ):
            yield f"{captions.name} is not the file that was scored"


def job_problems(
    run: RunFolder, settings: Mapping[str, Any], inputs: Mapping[str, str], with_models: bool = True
) -> list[str]:
    """`settings` and `inputs` are the run's."""
    return [
        f"{folder.label}: {problem}"
        for folder in run.job_folders()
        for problem in _problems(folder, settings, inputs, with_models)
    ]


def stored_run_problems(run: RunFolder, with_models: bool) -> list[str]:
    """For a run that is only read. `repro run` would train a row again whose upstream model has changed."""
    record, recipe = run.record(), run.recipe()
    problems = job_problems(run, recipe.settings(), record.inputs, with_models)
    upstream_of = {line.row: line.builds_on for line in run.paper().table}
    for folder in run.job_folders():
        summary, job = folder.summary(recipe.train.epochs), folder.record()
        if summary and (needs := job.needs if job else upstream_of.get(folder.name)):
            upstream = run.job(needs, folder.seed, needs in record.rows)
            if (found := upstream.stored_summary()) and found.parameters_digest != summary.builds_on:
                problems.append(f"{folder.label}: it builds on another model than that in {upstream.label}")
    return problems


def refuse_jobs(run: RunFolder, problems: list[str]) -> None:
    refuse_any(problems, f"{run.path} holds jobs that do not belong to it, or have changed", NEXT_STEP)
