"""Where things lie in a run folder. docs/formats.md describes each file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repro.errors import InputError
from repro.files import parse_json, read_json, read_text
from repro.recipe.loading import read_toml

FORMAT = 1


def check_format(document: Any, name: object) -> None:
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int:
        raise InputError(f"{name} has no format version, so repro did not write it. Check the path.")
    if version > FORMAT:
        raise InputError(f"{name} has format {version}, and this repro reads up to {FORMAT}. Upgrade repro.")


@dataclass(frozen=True)
class JobFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model.npz"

    @property
    def summary_file(self) -> Path:
        """Written last, so it marks a finished job."""
        return self.path / "summary.json"

    def summary(self, epochs: int) -> dict[str, Any] | None:
        """None unless the job has finished under this value of train.epochs."""
        summary = read_json(self.summary_file) if self.summary_file.exists() else {}
        return summary if summary.get("epochs_allowed") == epochs else None

    def captions_file(self, language: str, variant: str = "") -> Path:
        return self.path / (f"test.{language}.{variant}.json" if variant else f"test.{language}.json")

    def statistics_file(self, language: str) -> Path:
        return self.path / f"statistics.{language}.json"

    def history(self) -> list[dict[str, Any]]:
        path = self.path / "epochs.jsonl"
        return [parse_json(line, path) for line in read_text(path).splitlines()] if path.exists() else []


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def record(self) -> dict[str, Any]:
        path = self.path / "run.json"
        if not path.is_file():
            inside = sorted(str(found.parent) for found in self.path.glob("*/run.json"))
            hint = (
                f"Did you mean {' or '.join(inside)}?" if inside else "Give a folder that `repro run` made."
            )
            raise InputError(f"{self.path} is not a run: it has no run.json. {hint}")
        record = read_json(path)
        check_format(record, path)
        return record

    def settings(self) -> dict[str, Any]:
        return read_toml(self.path / "recipe.toml")

    def paper(self) -> dict[str, Any]:
        """The paper's table and claims, and the rule for verdicts, as they were when the run began."""
        return read_json(self.path / "paper.json")

    def job(self, name: str, seed: int, is_row: bool = True) -> JobFolder:
        return JobFolder(self.path / ("rows" if is_row else "models") / name / f"seed-{seed}")
