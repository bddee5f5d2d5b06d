"""Where things lie in a run folder, and reading them. docs/formats.md describes each file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repro.errors import InputError
from repro.files import parse_json, read_json, read_text
from repro.recipe import read_toml, validate
from repro.records import RESTORE, Value, read_record, validated
from repro.settings import StoredRecipe
from repro.store.figures import Figures
from repro.store.paper import PaperSnapshot
from repro.store.records import (
    FORMAT,
    Epoch,
    JobRecord,
    JobSummary,
    RunRecord,
    StatisticsFile,
    WrittenCaption,
)

JOB_KINDS = ("models", "rows")
OUTPUTS = ("epochs.jsonl", "model.npz", "test.*.json", "statistics.*.json", "summary.json")
EXTENSION = "extension-"
MADE_AGAIN = "Restore it, or delete it, and `repro run` will make it again."


def versioned(kind: type[Value], document: Any, source: object, next_step: str = RESTORE) -> Value:
    """A newer format is refused as such, before its fields are looked at."""
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{source} has format {version}, and this repro reads up to {FORMAT}. Upgrade repro."
        )
    return validated(kind, document, source, next_step)


def _text_if_there(path: Path) -> str | None:
    """It reads without asking first, since a job in another process may move the file in between."""
    try:
        return read_text(path)
    except InputError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            return None
        raise


def _record_if_there(kind: type[Value], path: Path) -> Value | None:
    text = _text_if_there(path)
    return None if text is None else validated(kind, parse_json(text, path), path, MADE_AGAIN)


@dataclass(frozen=True)
class JobFolder:
    path: Path

    @property
    def name(self) -> str:
        return self.path.parent.name

    @property
    def seed(self) -> int:
        return int(self.path.name.removeprefix("seed-"))

    @property
    def is_row(self) -> bool:
        return self.path.parts[-3] == "rows"

    @property
    def label(self) -> str:
        """Its path within the run."""
        return "/".join(self.path.parts[-3:])

    def has_begun(self) -> bool:
        return any(self.path.glob("[!.]*.*"))

    def outputs(self) -> list[Path]:
        return sorted(path for pattern in OUTPUTS for path in self.path.glob(pattern))

    @property
    def record_file(self) -> Path:
        return self.path / "job.json"

    def record(self) -> JobRecord | None:
        """None for a job that has not begun, or is from before jobs had records."""
        path, text = self.record_file, _text_if_there(self.record_file)
        return None if text is None else versioned(JobRecord, parse_json(text, path), path)

    @property
    def model(self) -> Path:
        return self.path / "model.npz"

    @property
    def summary_file(self) -> Path:
        """Written last, so it marks a finished job."""
        return self.path / "summary.json"

    @property
    def builds_on_file(self) -> Path:
        """Only a job that was begun without a record has one."""
        return self.path / "builds_on.json"

    def builds_on(self) -> str | None:
        """The hash of the model that the training so far builds on, if there is one."""
        record = self.record()
        return (record.builds_on or None) if record else _record_if_there(str, self.builds_on_file)

    def stored_summary(self) -> JobSummary | None:
        return _record_if_there(JobSummary, self.summary_file)

    def summary(self, epochs: int) -> JobSummary | None:
        """None unless the job has finished under this value of train.epochs."""
        summary = self.stored_summary()
        return summary if summary and summary.epochs_allowed == epochs else None

    def captions_file(self, language: str, variant: str = "") -> Path:
        return self.path / (f"test.{language}.{variant}.json" if variant else f"test.{language}.json")

    def captions(self, language: str) -> list[str]:
        path = self.captions_file(language)
        return [entry.caption for entry in read_record(list[WrittenCaption], path)] if path.exists() else []

    def statistics_file(self, language: str) -> Path:
        return self.path / f"statistics.{language}.json"

    def statistics(self, language: str) -> StatisticsFile:
        path = self.statistics_file(language)
        return versioned(StatisticsFile, read_json(path), path, MADE_AGAIN)

    def history(self) -> list[Epoch]:
        path = self.path / "epochs.jsonl"
        lines = enumerate((_text_if_there(path) or "").splitlines(), 1)
        return [validated(Epoch, parse_json(line, path), f"{path}, line {n}") for n, line in lines if line]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def log(self) -> Path:
        """An extension writes into the log of its run."""
        extends = self.path.name.startswith(EXTENSION) and (self.path.parent / "run.json").exists()
        return (self.path.parent if extends else self.path) / "log.txt"

    def record(self) -> RunRecord:
        path = self.path / "run.json"
        if not path.is_file():
            inside = sorted(str(found.parent) for found in self.path.glob("*/run.json"))
            hint = (
                f"Did you mean {' or '.join(inside)}?" if inside else "Give a folder that `repro run` made."
            )
            raise InputError(f"{self.path} is not a run: it has no run.json. {hint}")
        return versioned(RunRecord, read_json(path), path)

    def recipe(self) -> StoredRecipe:
        path = self.path / "recipe.toml"
        return validate(StoredRecipe, read_toml(path), path)

    def paper(self) -> PaperSnapshot:
        path = self.path / "paper.json"
        return versioned(
            PaperSnapshot, {"models": [], "variants": [], "same_test_images": False} | read_json(path), path
        )

    def image_digests(self) -> dict[str, str]:
        return read_record(dict[str, str], self.path / "images.json")

    def figures(self) -> Figures | None:
        return _record_if_there(Figures, self.path / "figures.json")

    def job(self, name: str, seed: int, is_row: bool = True) -> JobFolder:
        return JobFolder(self.path / ("rows" if is_row else "models") / name / f"seed-{seed}")

    def own_jobs(self, record: RunRecord) -> list[JobFolder]:
        """Those of the run's rows and seeds, begun or not."""
        names = [*record.models, *record.rows]
        return [self.job(name, seed, name in record.rows) for name in names for seed in record.seeds]

    def job_folders(self) -> list[JobFolder]:
        """All that are there, whoever put them there."""
        paths = (path for kind in JOB_KINDS for path in sorted(self.path.glob(f"{kind}/[!.]*/seed-*")))
        found = (JobFolder(path) for path in paths if re.fullmatch(r"seed-(0|[1-9][0-9]*)", path.name))
        return [folder for folder in found if folder.has_begun()]
