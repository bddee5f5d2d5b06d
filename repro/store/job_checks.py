"""The one check of stored jobs: does each have the key that its run asks for, and the files that it wrote?"""

from collections.abc import Iterator, Mapping
from typing import Any

from repro.errors import refuse_any
from repro.files import file_digest
from repro.recipe import describe_value
from repro.settings import Recipe, setting, settings_table
from repro.store.folder import JobFolder, RunFolder
from repro.store.records import Fingerprint, JobRecord, job_digest

NEXT_STEP = (
    "Undo the change, choose another --out, or move that job's folder away. A variant sets other settings "
    "beside the old ones. If only a job's outputs have changed, delete its summary.json, and `repro run` "
    "makes them again."
)


def _changed_settings(record: JobRecord, wanted: Mapping[str, Any], binds: str) -> Iterator[str]:
    """A setting that is newer than the job had the value that gives the old behaviour."""
    implied = {key: line.if_absent for key, line in settings_table().items() if line.if_absent is not None}
    for key, value in (implied | record.settings).items():
        line = setting(key)
        now = wanted.get(key)
        same = value == now or (value in line.alike and now in line.alike)
        if not same and line.binds == binds and line.is_read_by(record.of or record.job):
            yield f"it was made with {key} = {describe_value(value)}, and the run has {describe_value(now)}"


def _key_problems(
    record: JobRecord, recipe: Recipe, inputs: Mapping[str, str], network: Fingerprint | None
) -> Iterator[str]:
    """Name each difference between what the job has read and what the run would give it."""
    wanted = recipe.settings_of(record.job)
    variant = recipe.variants.get(record.job)
    if record.of != (variant and variant.of):
        yield f"it is {f'a variant of {record.of}' if record.of else 'no variant'}, unlike in the recipe"
    elif variant and variant.trains == (record.needs == record.of):
        yield f"it {'has no' if variant.trains else 'has a'} model of its own, unlike in the recipe"
    yield from _changed_settings(record, wanted, "train")
    changed = [name for name, digest in record.inputs.items() if inputs.get(name, digest) != digest]
    for name in changed:
        hashes = f"{record.inputs[name][:12]}, not {inputs[name][:12]}"
        yield f"it was made from other inputs: {name} has the hash {hashes}"
    if changed:
        yield from _changed_settings(record, wanted, "inputs")
    if network and not network.matches(record.network):
        yield "it was trained with another network: the code now computes something else"


def _output_problems(folder: JobFolder, record: JobRecord, with_models: bool) -> Iterator[str]:
    """A model may be left out to save space, and statistics are made again."""
    for path in folder.output_paths():
        if path == folder.model and not (with_models and path.exists()):
            continue
        if path.exists():
            if file_digest(path) != record.outputs.get(path.name):
                yield f"{path.name} is not the file that this job wrote"
        elif path.name in record.outputs and not path.name.startswith("statistics."):
            yield f"{path.name} is missing"


def _upstream_problems(run: RunFolder, record: JobRecord, recipe: Recipe) -> Iterator[str]:
    """In an extension, more epochs may change an upstream model, and its rows then start anew."""
    if record.needs and not run.is_extension:
        upstream = run.job(record.needs, record.seed, is_row=record.needs == record.of)
        summary = upstream.summary(recipe.settings_of(record.needs)["train.epochs"])
        if summary and summary.parameters_digest != record.builds_on:
            yield f"it builds on another model than that in {upstream.label}"


def job_problems(
    run: RunFolder,
    recipe: Recipe,
    inputs: Mapping[str, str],
    networks: Mapping[str, Fingerprint],
    with_models: bool = True,
) -> list[str]:
    """Hold every job in the folder to the recipe, the inputs' hashes and the networks' fingerprints."""

    def problems_of(folder: JobFolder) -> Iterator[str]:
        summary = folder.summary()  # before the record, which a job on Slurm may be finishing just now
        record = folder.record()
        epochs = recipe.settings_of(folder.name)["train.epochs"]
        if not record:
            yield "job.json is missing"
            return
        if (record.job, record.seed) != (folder.name, folder.seed):
            yield f"it holds {record.job}, seed {record.seed}"
        if record.digest != job_digest(record.settings, record.inputs):
            yield "job.json has been changed"
        if (trained := len(folder.history())) > epochs:
            yield f"it was trained for {trained} epochs, and the run has train.epochs = {epochs}"
        yield from _key_problems(record, recipe, inputs, networks.get(folder.name))
        if summary:
            yield from _output_problems(folder, record, with_models)
            if summary.epochs_allowed == epochs:
                yield from _upstream_problems(run, record, recipe)

    return [f"{folder.label}: {problem}" for folder in run.job_folders() for problem in problems_of(folder)]


def stored_run_problems(run: RunFolder, with_models: bool) -> list[str]:
    """Hold the jobs of a run that is only read to the run's own records."""
    record = run.record()
    return job_problems(run, run.recipe(), record.inputs, record.networks, with_models)


def refuse_jobs(run: RunFolder, problems: list[str]) -> None:
    refuse_any(problems, f"{run.path} holds jobs that do not belong to it, or have changed", NEXT_STEP)
