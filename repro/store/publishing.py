"""What of a run goes into an archive: listed files, and the known fields of its records.

Nothing is copied and then scrubbed. Free text, such as log.txt and the causes of failures, stays behind.
"""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import tomli_w

from repro.errors import refuse_any
from repro.files import json_text, read_json, write_json, write_text
from repro.recipe import expand_groups, read_toml, shipped_recipes
from repro.records import Record, read_record
from repro.settings import is_path, leads_outside, without_paths
from repro.store.events import failure_kind, read_events
from repro.store.folder import RunFolder, is_locked
from repro.store.records import ImageId
from repro.store.results import Results

WITHHELD = "the detail is in the run's own log"
RAW_LOGS = "raw-logs"
VALUES_KEPT = ("--device", "--ops", "--rows", "--seeds", "--jobs")
PLACEHOLDERS = {"--data": "DATA", "--out": "OUT", "--accept-checksum": "CHECKSUM"}
SLURM_KEPT = re.compile(r"exclusive|(time|(gpus|cpus|mem)([-_][a-z_-]+)?)=[\d:-]+[KMGT]?B?")
GPU_PACKAGES = ("cupy", "cuda-", "nvidia-")  # they need not be installed where the archive is made
PACKAGE_NAME = re.compile(r"[\w.-]+")


def public_command(command: Sequence[str]) -> list[str]:
    """Return the command with a placeholder for each word that is not known to be public."""
    words = [part for word in command for part in (word.split("=", 1) if word.startswith("--") else [word])]
    shown = ["repro", *words[1:2]]
    option = ""
    for word in words[2:]:
        if re.fullmatch(r"--[a-z-]+", word):
            shown.append(word)
            option = word
            continue
        key, _, value = (part.strip() for part in word.partition("="))
        if option == "--slurm":  # it takes all words up to the next option
            shown.append(word if SLURM_KEPT.fullmatch(word) else "OPTION")
            continue
        if option == "--set":  # the recipe has the value
            is_plain = not is_path(key) and re.fullmatch(r"[\d.e+-]+|true|false", value)
            shown.append(word if is_plain else f"{key}={'PATH' if is_path(key) else 'VALUE'}")
        elif option in VALUES_KEPT:
            shown.append(word)
        elif option in PLACEHOLDERS:
            shown.append(PLACEHOLDERS[option])
        else:
            shown.append(word if set(expand_groups([word])) <= shipped_recipes().keys() else "RECIPE")
        option = ""
    return shown


def _package_name(requirement: str) -> str:
    return re.sub(r"[_.]", "-", PACKAGE_NAME.findall(requirement)[0].lower())


@cache
def _dependencies() -> frozenset[str]:
    """Return the names of repro's dependencies, and of theirs."""
    found: set[str] = set()
    waiting = ["caption-repro", "submitit"]
    while waiting:
        name = waiting.pop()
        if name not in found:
            found.add(name)
            with suppress(metadata.PackageNotFoundError):
                required = metadata.requires(name) or ()
                waiting += [_package_name(each) for each in required if "extra ==" not in each]
    return frozenset(found)


def public_packages(pins: Sequence[str]) -> list[str]:
    """Keep the pins of repro's dependencies, without local version labels. Other packages are the user's."""
    return [
        pin.partition("+")[0]
        for pin in pins
        if _package_name(pin) in _dependencies() or pin.startswith(GPU_PACKAGES)
    ]


# By a field's name, what is published in place of its value.
PUBLISHED_AS = {
    "command": public_command,
    "packages": public_packages,
    "versions": lambda versions: {name: version.partition("+")[0] for name, version in versions.items()},
    "failures": lambda failures: {job: failure_kind(cause) for job, cause in failures.items()},
    "self_check": lambda check: (
        check and {"passed": check.passed, "detail": "" if check.passed else WITHHELD}
    ),
}


def known_fields(value: Any) -> Any:
    """Return a record as JSON, without the fields that this version does not know."""
    if isinstance(value, Record):
        names = (name for name in type(value).model_fields if name in value.model_fields_set)
        return {name: PUBLISHED_AS.get(name, known_fields)(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {key: known_fields(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [known_fields(item) for item in value]
    return value


def _strings(value: Any) -> Iterator[str]:
    """Yield every key and string of a JSON document, but the captions that a model wrote."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from () if key == "caption" else _strings(item)
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, str):
        yield value


def _refuse_paths(copy: Path) -> None:
    """A path can also be an image's id or a name, where no placeholder can stand for it."""
    problems = []
    for path in [copy / "recipe.toml", *sorted(copy.rglob("*.json"))]:
        document = read_json(path) if path.suffix == ".json" else read_toml(path)
        if found := next(filter(leads_outside, _strings(document)), None):
            problems.append(f"{path.relative_to(copy)}: {found}")
    refuse_any(
        problems, "the archive would publish these paths", "Give the data ids and names that are no paths."
    )


def copy_public_files(results: Results, copy: Path) -> None:
    """Write the run's records, captions and statistics into the folder `copy`."""
    run = results.run
    record = results.record.model_copy(deep=True)
    record.stage_seconds["training"] = results.training_seconds
    if record.status == "running" and not is_locked(run.path):
        record.status = "interrupted"
    write_json(copy / "run.json", known_fields(record))
    write_json(copy / "paper.json", known_fields(results.paper))
    write_json(copy / "images.json", run.image_digests())
    write_json(
        copy / "splits.json", read_record(dict[str, dict[str, list[ImageId]]], run.path / "splits.json")
    )
    write_text(copy / "recipe.toml", tomli_w.dumps(without_paths(read_toml(run.path / "recipe.toml"))))
    events = (json_text(known_fields(event), indent=None) for event in read_events(run.events))
    write_text(RunFolder(copy).events, "".join(events))
    for folder in results.jobs:
        if not (job := folder.record()):
            continue
        names = {path.name for path in folder.output_paths()}  # 0.2.0 could record a user's file too
        job.outputs = {name: digest for name, digest in job.outputs.items() if name in names}
        write_json(copy / folder.label / folder.record_file.name, known_fields(job))
        for path in folder.outputs():
            if path != folder.model and path.name in (*job.outputs, "epochs.jsonl"):
                (copy / folder.label / path.name).write_bytes(path.read_bytes())  # job.json has its hash
    _refuse_paths(copy)


def copy_raw_logs(run: RunFolder, copy: Path) -> None:
    """Copy log.txt and workers/ as they are, with the paths that they hold. No link is followed out."""
    for path in [run.path / run.log.name, *sorted(run.path.glob("workers/[!.]*"))]:
        if path.is_file() and not run.leads_outside(path):
            target = copy / RAW_LOGS / path.relative_to(run.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
