"""Turns the files of earlier releases into today's records, in memory. No other module knows their formats.

Both releases of format 1 are covered. The first wrote no job.json, and fewer fields. Each file is upgraded
by itself, since a run that has grown holds finished jobs of format 1 beside newer ones. Format 2 has
gained some fields since its first release, and those are filled in from the files around a record.
"""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from repro.errors import InputError
from repro.files import file_digest, read_json, read_npz, read_text
from repro.recipe import read_toml
from repro.records import RESTORE, Value, validated
from repro.settings import flatten, setting
from repro.store.records import (
    FORMAT,
    JobRecord,
    JobSummary,
    PlannedJobs,
    RunRecord,
    job_digest,
    shipped_network,
)

Document = dict[str, Any]
NOT_FROM_PIP = ("repro", "python", "chainer")
NO_RECORD = "were begun before jobs kept a record of what made them, and are taken as they are."
RENAMED_LINKS = {"/rightwards/": "/gru_forward/", "/leftwards/": "/gru_backward/"}


def _conditions(old: Document) -> Document:
    """Format 1 stored a diff of the code. Only the names of its files are kept."""
    new: Document = {"precision": "float32", "threads": None, "blas": None, "ops": None, "self_check": None}
    new |= old
    new["changed_files"] = sorted(set(re.findall(r'(?m)^diff --git .* "?b/(.*?)"?$', new.pop("diff", ""))))
    versions = (f"{name}=={version}" for name, version in old["versions"].items() if name not in NOT_FROM_PIP)
    new["packages"] = old.get("packages") or list(versions)
    return new


def _network(paper: str, job: str) -> Document:
    """Format 1 had no fingerprints, so its networks are taken to be the shipped ones."""
    network = shipped_network(paper, job)
    return network.as_json() if network else {"shapes": "unknown", "values": []}


def _settings(run: Path) -> Document:
    """The recipe is read only if it is there, since `repro run` can write it again."""
    path = run / "recipe.toml"
    return flatten(read_toml(path)) if path.exists() else {}


def _run(old: Document, path: Path) -> Document:
    recipe = _settings(path.parent)
    return {"tokenizer_version": 1, **_conditions(old)} | {
        "attempts": [_conditions(attempt) for attempt in old["attempts"]],
        "data_name": old.get("data_name") or recipe.get("data.name", ""),
        "networks": {job: _network(recipe.get("paper", ""), job) for job in old["models"] + old["rows"]},
    }


def _paper(old: Document, path: Path) -> Document:
    table = [{"builds_on": None} | line for line in old["table"]]
    kept = {key: value for key, value in old.items() if key not in ("rule", "departures")}
    return {"same_test_images": False} | kept | {"table": table, "models": [], "variants": []}


def _epochs(folder: Path) -> list[Document]:
    path = folder / "epochs.jsonl"
    return [json.loads(line) for line in read_text(path).splitlines() if line] if path.exists() else []


def _job(old: Document, path: Path) -> Document:
    new = {key: value for key, value in old.items() if key != "begun_without_record"}
    attempts: list[Document] = [
        _conditions(attempt) | {"features": "not recorded"} for attempt in old["attempts"]
    ]
    if old["begun_without_record"]:
        recorded = {epoch for attempt in attempts for epoch in attempt["epochs"]}
        earlier = [entry for entry in _epochs(path.parent) if entry["epoch"] not in recorded]
        attempts[0]["seconds"] += sum(entry["seconds"] for entry in earlier)
    return new | {
        "of": None,
        "network": _network(old["settings"]["paper"], old["job"]),
        "attempts": attempts,
        "notes": [NO_RECORD] if old["begun_without_record"] else [],
    }


def _summary(old: Document, path: Path) -> Document:
    kept = {key: value for key, value in old.items() if key not in ("seed", "builds_on", "job_digest")}
    return {"test_losses": {}, "ops": "fused", "self_check": None} | kept


def _statistics(old: Document, path: Path) -> Document:
    """What was scored can be read off the file itself."""
    cleaning = re.findall(r"clean:(\w+)", old["signature"])[0]
    settings = {
        "protocol": {"ptb": "coco", "2017": "original", "none": "plain"}[cleaning],
        "metrics": sorted(old["diagnostics"]["wrong-images"]),
        "native_meteor": "native-meteor" in old["diagnostics"],
    }
    return old | {"settings": settings}


def _renamed(name: str) -> str:
    for old, new in RENAMED_LINKS.items():
        name = name.replace(old, new)
    return name


def _checkpoint(old: Document, path: Path) -> Document:
    """The new names sort as the old ones did, so the flat arrays keep their order."""
    layout = {_renamed(name): shape for name, shape in old["layout"].items()}
    return {"owner": None} | old | {"layout": layout, "history": [epoch(entry) for entry in old["history"]]}


UPGRADES: dict[str, Callable[[Document, Path], Document]] = {
    "RunRecord": _run,
    "PaperSnapshot": _paper,
    "JobRecord": _job,
    "JobSummary": _summary,
    "StatisticsFile": _statistics,
    "CheckpointHeader": _checkpoint,
}


def epoch(entry: Any) -> Any:
    """Upgrade a line of epochs.jsonl, which names no format."""
    return entry | {"ops": entry.get("ops", "fused")} if isinstance(entry, dict) else entry


def arrays(stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {_renamed(name): array for name, array in stored.items()}


def _add_jobs(record: RunRecord, run: Path) -> None:
    """A command that finished has begun all that it asked for. Any other may have asked for every seed."""
    jobs = {}
    for kind, names in ("models", record.models), ("rows", record.rows):
        for name in names:
            begun = [seed for seed in record.seeds if any((run / kind / name).glob(f"seed-{seed}/*.json"))]
            seeds = begun if begun and record.status == "finished" else record.seeds
            jobs[name] = PlannedJobs(seeds=seeds, inputs=[])
    record.jobs = jobs
    record.trial = all("--trial" in attempt.command for attempt in record.attempts)
    record.slurm = "--slurm" in record.command


def _add_network_class(record: JobRecord, run: Path) -> None:
    """It was only in the run's recipe. That of a variant which was copied in stays unknown."""
    record.network_class = _settings(run).get(f"variants.{record.job}.network") if record.of else ""


def inputs_read(record: JobRecord, wanted: Mapping[str, str | None]) -> Mapping[str, str | None]:
    """A job from before job.json has the hashes of all its run's captions, and of no images."""
    if NO_RECORD not in record.notes:
        return record.inputs
    unhashed = {name: digest for name, digest in wanted.items() if name.startswith("images ")}
    return unhashed | {name: digest for name, digest in record.inputs.items() if name in wanted}


def current(kind: type[Value], document: Any, path: Path, next_step: str = RESTORE) -> Value:
    """Validate the document that was read from `path`, after upgrading it. A newer format is refused."""
    fields = document if isinstance(document, dict) else {}
    is_old_summary = kind is JobSummary and "seed" in fields  # which named no format
    version = 1 if is_old_summary else fields.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{path} has format {version}, and this repro reads up to {FORMAT}. Upgrade repro.")
    if version == 1:
        upgrade = UPGRADES.get(kind.__name__, lambda old, path: old)
        try:
            document = upgrade(document, path) | {"format": FORMAT}
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise InputError(f"{path} is not as it should be: {error!r}. {next_step}") from error
    record = validated(kind, document, path, next_step)
    if isinstance(record, RunRecord) and not record.jobs:
        _add_jobs(record, path.parent)
    if isinstance(record, JobRecord) and record.network_class is None:
        _add_network_class(record, path.parents[3])
    return record


def _job_from_its_files(folder: Path, run: Document, summary: Document, files: list[Path]) -> Document:
    """The settings are those in the model, if that is there, and otherwise the run's."""
    name = folder.parent.name
    seed = int(folder.name.removeprefix("seed-"))
    recipe = read_toml(folder.parents[2] / "recipe.toml")
    inputs = run["inputs"]
    made = {"job": name, "seed": summary.get("seed", seed), "recipe": recipe, "weights": inputs["weights"]}
    if summary and (model := folder / "model.npz").exists():
        made = json.loads(read_npz(model, model, RESTORE)["about"].tobytes())
    settings = {
        key: value
        for key, value in flatten(made["recipe"]).items()
        if setting(key).binds not in ("nothing", "path", "epochs")
    }
    inputs = inputs | {"weights": made["weights"]}

    outputs = {path.name: file_digest(path) for path in files}
    for path in (path for path in files if path.name.startswith("statistics.")):
        outputs[path.name.replace("statistics", "test")] = read_json(path)["captions_sha256"]

    upstream = folder / "builds_on.json"
    builds_on = summary.get("builds_on") or (read_json(upstream) if upstream.exists() else "")
    # That release's only upstream models were the English ones, and a row with a + had the one with a +.
    needs = next((model for model in run["models"] if model.endswith("+") == name.endswith("+")), None)
    attempts: list[Document] = [
        {key: value for key, value in attempt.items() if key != "command"}
        | {"device": "gpu" if attempt["hardware"]["gpu"] else "cpu", "seconds": 0.0, "epochs": []}
        for attempt in [each for each in run["attempts"] if "packages" not in each] or run["attempts"]
    ]
    return {
        "format": 1,
        "job": made["job"],
        "seed": made["seed"],
        "settings": settings,
        "inputs": inputs,
        "digest": job_digest(settings, inputs),
        "needs": needs if builds_on else None,
        "builds_on": builds_on,
        "outputs": outputs,
        "attempts": attempts,
        "begun_without_record": True,
    }


def missing_job_record(folder: Path, outputs: list[Path]) -> Document | None:
    """Derive the job.json that the first release did not write. Return None if it was written, and lost."""
    run_file = folder.parents[2] / "run.json"
    summary_file = folder / "summary.json"
    try:
        run = read_json(run_file) if run_file.exists() else {}
        summary = read_json(summary_file) if summary_file.exists() else {}
        if run.get("format") != 1 or summary.get("job_digest") or "format" in summary:
            return None
        return _job_from_its_files(folder, run, summary, outputs)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{folder} or its run is not as it should be: {error!r}. {RESTORE}") from error
