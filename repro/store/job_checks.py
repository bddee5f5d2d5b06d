"""What a run asks of its stored jobs, for every command alike.

A job whose key is not the run's is refused. An output that is not current is passed over, and made again.
The records are not signed: they catch slips and damage, but not a forger.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from repro.data.tokenizers import TokenizerVersion, tokenizer_name
from repro.errors import refuse_any
from repro.files import file_digest
from repro.metrics.meteor import MODES
from repro.recipe import describe_value, differences
from repro.settings import Recipe, setting
from repro.store import migrate
from repro.store.folder import JobFolder, RunFolder
from repro.store.records import Fingerprint, JobRecord, JobSummary, PlannedJobs, StatisticsFile, job_digest

NEXT_STEP = (
    "Undo the change, choose another --out, or move that job's folder away. A variant sets other settings "
    "beside the old ones. If only a job's outputs have changed, delete its summary.json, and `repro run` "
    "makes them again."
)


class JobKey(NamedTuple):
    """All that a job's model and captions depend on, but for its seed, its epochs and its upstream model.

    The fingerprint of its network goes with it, and is compared apart because it allows for rounding.
    """

    of: str | None  # a variant's base
    trains: bool
    network_class: str
    settings: Mapping[str, Any]  # those that its training reads
    inputs: Mapping[str, str | None]  # their hashes, by name


class ScoreKey(NamedTuple):
    """All that a job's statistics depend on, but for the references, which are among the job's inputs."""

    captions: str | None  # their hash
    settings: Mapping[str, Any]
    tokenizer: str


def _upstream(folder: JobFolder, record: JobRecord) -> JobFolder | None:
    return folder.run.job(record.needs, folder.seed, record.needs == record.of) if record.needs else None


def has_current_upstream(folder: JobFolder, recipe: Recipe) -> bool:
    """Whether the job has begun, and any model that it builds on is current and the one it began with."""
    record = folder.record()
    if record and (upstream := _upstream(folder, record)):
        summary = current_summary(upstream, recipe)
        return summary is not None and summary.parameters_digest == record.builds_on
    return record is not None


def current_summary(folder: JobFolder, recipe: Recipe) -> JobSummary | None:
    """Return None unless the job is finished: for the recipe's epochs, and on a current upstream model."""
    summary = folder.summary()
    if summary and summary.epochs_allowed == recipe.epochs_of(folder.name):
        return summary if has_current_upstream(folder, recipe) else None
    return None


def score_settings(recipe: Recipe, language: str) -> dict[str, Any]:
    """Return the settings of [score], as they apply to this language."""
    score = recipe.score
    native = score.native_meteor and "meteor" in score.metrics and language in MODES.keys() - {"en"}
    return {"protocol": score.protocol, "metrics": sorted(set(score.metrics)), "native_meteor": native}


def current_statistics(
    folder: JobFolder, language: str, recipe: Recipe, tokenizer_version: TokenizerVersion
) -> StatisticsFile | None:
    """Return None unless the finished job's captions were scored as the recipe asks."""
    stored = folder.statistics(language)
    record = folder.record()
    if not (stored and record):
        return None
    wanted = ScoreKey(
        record.outputs.get(folder.captions_file(language).name),
        score_settings(recipe, language),
        tokenizer_name(recipe.tokenizer_of(language), tokenizer_version),
    )
    return stored if ScoreKey(stored.captions_sha256, stored.settings, stored.tokenizer) == wanted else None


def _bound(settings: Mapping[str, Any], binds: str, row: str) -> dict[str, Any]:
    """Pick the settings that bind the row in this way."""
    lines = {key: setting(key) for key in settings}
    return {key: settings[key] for key, line in lines.items() if line.binds == binds and line.is_read_by(row)}


def _training_settings(settings: Mapping[str, Any], row: str) -> dict[str, Any]:
    """Of values that are alike, the first stands for all."""
    bound = _bound(settings, "train", row)
    return bound | {key: setting(key).alike[0] for key, value in bound.items() if value in setting(key).alike}


def _wanted_key(job: str, recipe: Recipe, inputs: Mapping[str, str | None]) -> JobKey:
    settings = recipe.settings_of(job)
    if variant := recipe.variants.get(job):
        return JobKey(
            variant.of, variant.trains, variant.network, _training_settings(settings, variant.of), inputs
        )
    return JobKey(None, True, "", _training_settings(settings, job), inputs)


def _stored_key(record: JobRecord, wanted: JobKey) -> JobKey:
    """A setting that is newer than the job had the value that gives the old behaviour."""
    newer = {key: value for key in wanted.settings if (value := setting(key).if_absent) is not None}
    return JobKey(
        of=record.of,
        trains=record.of is None or record.needs != record.of,
        network_class=wanted.network_class if record.network_class is None else record.network_class,
        settings=_training_settings(newer | record.settings, record.of or record.job),
        inputs=migrate.inputs_read(record, wanted.inputs),
    )


def _describe_difference(stored: JobKey, wanted: JobKey, record: JobRecord, recipe: Recipe) -> Iterator[str]:
    """Say how two unequal keys differ. Other inputs come with the settings that may have chosen them."""
    if stored.of != wanted.of:
        yield f"it is {f'a variant of {stored.of}' if stored.of else 'no variant'}, unlike in the recipe"
    if stored.trains != wanted.trains:
        yield f"it {'has a' if stored.trains else 'has no'} model of its own, unlike in the recipe"
    if stored.network_class != wanted.network_class:
        ours, theirs = (key.network_class or "the paper's" for key in (stored, wanted))
        yield f"it was trained with another network: its class is {ours}, and the run has {theirs}"
    settings = recipe.settings_of(record.job)
    changed = list(differences(stored.settings, wanted.settings))
    if inputs := differences(stored.inputs, wanted.inputs):
        changed += _bound(differences(record.settings, settings), "inputs", record.of or record.job)
    for key in changed:
        made_with = describe_value(record.settings.get(key, setting(key).if_absent))
        yield f"it was made with {key} = {made_with}, and the run has {describe_value(settings.get(key))}"
    for name, (before, now) in inputs.items():
        if before and now:
            yield f"it was made from other inputs: {name} has the hash {before[:12]}, not {now[:12]}"
        else:
            yield f"it was made from other inputs: {'with' if before else 'without'} {name}"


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


def _upstream_problems(folder: JobFolder, record: JobRecord, recipe: Recipe) -> Iterator[str]:
    """In an extension, more epochs may change an upstream model, and its rows then start anew."""
    if (upstream := _upstream(folder, record)) and not folder.run.is_extension:
        summary = current_summary(upstream, recipe)
        if summary and summary.parameters_digest != record.builds_on:
            yield f"it builds on another model than that in {upstream.label}"


def job_problems(
    run: RunFolder,
    recipe: Recipe,
    jobs: Mapping[str, PlannedJobs],
    inputs: Mapping[str, str],
    networks: Mapping[str, Fingerprint],
    with_models: bool = True,
) -> list[str]:
    """Hold every seed that the folder has of these jobs to the recipe, the inputs and the networks."""

    def problems_of(folder: JobFolder) -> Iterator[str]:
        summary = folder.summary()  # before the record, which a job on Slurm may be finishing just now
        record = folder.record()
        epochs = recipe.epochs_of(folder.name)
        if not record:
            yield "job.json is missing"
            return
        if (record.job, record.seed) != (folder.name, folder.seed):
            yield f"it holds {record.job}, seed {record.seed}"
        if record.digest != job_digest(record.settings, record.inputs):
            yield "job.json has been changed"
        if (trained := len(folder.history())) > epochs:
            yield f"it was trained for {trained} epochs, and the run has train.epochs = {epochs}"
        names = jobs[folder.name].inputs or record.inputs
        wanted = _wanted_key(folder.name, recipe, {name: inputs.get(name) for name in names})
        if (stored := _stored_key(record, wanted)) != wanted:
            yield from _describe_difference(stored, wanted, record, recipe)
        if (network := networks.get(folder.name)) and not network.matches(record.network):
            yield "it was trained with another network: the code now computes something else"
        if summary:
            yield from _output_problems(folder, record, with_models)
            if summary.epochs_allowed == epochs:
                yield from _upstream_problems(folder, record, recipe)

    folders = [folder for folder in run.job_folders() if folder.name in jobs]
    return [f"{folder.label}: {problem}" for folder in folders for problem in problems_of(folder)]


def stored_run_problems(run: RunFolder, with_models: bool) -> list[str]:
    """Hold the jobs of a run that is only read to the run's own records."""
    record = run.record()
    return job_problems(run, run.recipe(), record.jobs, record.inputs, record.networks, with_models)


def refuse_jobs(run: RunFolder, problems: list[str]) -> None:
    refuse_any(problems, f"{run.path} holds jobs that do not belong to it, or have changed", NEXT_STEP)
