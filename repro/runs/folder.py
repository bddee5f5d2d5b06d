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


def _text_if_there(path: Path) -> str | None:
    """It reads without asking first, since a job in another process may move the file in between."""
    try:
        return read_text(path)
    except InputError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            return None
        raise


def _json_if_there(path: Path) -> Any:
    return None if (text := _text_if_there(path)) is None else parse_json(text, path)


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

    @property
    def foundation_file(self) -> Path:
        return self.path / "builds_on.json"

    def foundation(self) -> str | None:
        """The hash of the model that the training so far builds on, if there is one."""
        return _json_if_there(self.foundation_file)

    def summary(self, epochs: int) -> dict[str, Any] | None:
        """None unless the job has finished under this value of train.epochs."""
        summary = _json_if_there(self.summary_file) or {}
        return summary if summary.get("epochs_allowed") == epochs else None

    def captions_file(self, language: str, variant: str = "") -> Path:
        return self.path / (f"test.{language}.{variant}.json" if variant else f"test.{language}.json")

    def statistics_file(self, language: str) -> Path:
        return self.path / f"statistics.{language}.json"

    def history(self) -> list[dict[str, Any]]:
        path = self.path / "epochs.jsonl"
        return [parse_json(line, path) for line in (_text_if_there(path) or "").splitlines()]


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
