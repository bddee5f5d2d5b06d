"""Where things lie in a run folder, reading them, and its locks. docs/formats.md describes each file."""

import fcntl
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from filelock import FileLock, Timeout

from repro.errors import InputError
from repro.files import parse_json, read_json, read_text, text_digest, write_json, write_text
from repro.recipe import read_toml, validate
from repro.records import RESTORE, Record, Value, read_record, validated
from repro.settings import StoredRecipe, leads_outside
from repro.store import migrate
from repro.store.pages import RUN_PAGES, is_unchanged
from repro.store.records import (
    Epoch,
    Figures,
    JobRecord,
    JobSummary,
    PaperSnapshot,
    RunRecord,
    StatisticsFile,
    WrittenCaption,
)

JOB_KINDS = ("models", "rows")
DIAGNOSTICS = ("true-english",)  # those for which a job may write further captions
RUN_FILES = "recipe.toml paper.json splits.json images.json figures.json log.txt events.jsonl run.json"
WORKER_FILES = ("*_log.out", "*_submission.sh", "*_submitted.pkl", "*_result.pkl")  # submitit's
LOCK = ".lock"
SECONDS_FOR_LOCK = 0.5  # `is_locked` holds it for a moment
EXTENSION = "extension-"
MADE_AGAIN = "Restore it, or delete it, and `repro run` will make it again."


def public_name(image: str) -> str:
    """Return the name under which an image is recorded. It shows no folder outside the data folder."""
    path = PureWindowsPath(image)  # which knows both kinds of slash
    if leads_outside(image) or ":" in image:
        return f"{text_digest(image)[:12]}/{path.name.replace(':', '').lstrip('.')}"
    return image


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock. A folder that was made for this, and has stayed empty, is removed again."""
    made = list(takewhile(lambda path: not path.exists(), [folder, *folder.parents]))
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, timeout=SECONDS_FOR_LOCK)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"another process is working in {folder}. Wait for it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            if made and list(folder.iterdir()) == [folder / LOCK]:
                (folder / LOCK).unlink()
                for path in made:
                    path.rmdir()
        lock.release()


def is_locked(folder: Path) -> bool:
    """The system drops a dead process's lock. Unlike FileLock, this writes nothing."""
    try:
        with (folder / LOCK).open("rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _text_if_there(path: Path) -> str | None:
    """Read without asking first, since a job in another process may move the file in between."""
    try:
        return read_text(path)
    except InputError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            return None
        raise


def _record_if_there(kind: type[Value], path: Path, next_step: str = MADE_AGAIN) -> Value | None:
    text = _text_if_there(path)
    return None if text is None else migrate.current(kind, parse_json(text, path), path, next_step)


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

    @property
    def title(self) -> str:
        return f"{self.name}, seed {self.seed}"

    @property
    def run(self) -> "RunFolder":
        return RunFolder(self.path.parents[2])

    @property
    def record_file(self) -> Path:
        return self.path / "job.json"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.npz"

    @property
    def history_file(self) -> Path:
        return self.path / "epochs.jsonl"

    @property
    def model(self) -> Path:
        return self.path / "model.npz"

    @property
    def summary_file(self) -> Path:
        return self.path / "summary.json"

    def captions_file(self, language: str, diagnostic: str = "") -> Path:
        return self.path / (f"test.{language}.{diagnostic}.json" if diagnostic else f"test.{language}.json")

    def statistics_file(self, language: str) -> Path:
        return self.path / f"statistics.{language}.json"

    def output_paths(self, languages: Iterable[str] | None = None) -> list[Path]:
        """Name all that a job writes in these languages, by default its summary's. Others are the user's."""
        if languages is None:
            summary = self.summary()
            languages = summary.test if summary else ()
        paths = [self.history_file, self.model, self.summary_file]
        for language in languages:
            paths += [self.captions_file(language, diagnostic) for diagnostic in ("", *DIAGNOSTICS)]
            paths.append(self.statistics_file(language))
        return sorted(paths)

    def outputs(self, languages: Iterable[str] | None = None) -> list[Path]:
        return [path for path in self.output_paths(languages) if path.exists()]

    def has_begun(self) -> bool:
        return self.record_file.exists() or self.checkpoint.exists() or bool(self.outputs(languages=()))

    def record(self) -> JobRecord | None:
        """Return None if the job has not begun, or has lost its record."""
        record = _record_if_there(JobRecord, self.record_file, RESTORE)
        if (
            not record
            and self.has_begun()
            and (derived := migrate.missing_job_record(self.path, self.outputs()))
        ):
            return migrate.current(JobRecord, derived, self.record_file)
        return record

    def summary(self) -> JobSummary | None:
        """Return the summary of the job's last end. `job_checks.current_summary` says if it still counts."""
        return _record_if_there(JobSummary, self.summary_file)

    def captions(self, language: str) -> list[str]:
        path = self.captions_file(language)
        return [entry.caption for entry in read_record(list[WrittenCaption], path)] if path.exists() else []

    def statistics(self, language: str) -> StatisticsFile | None:
        return _record_if_there(StatisticsFile, self.statistics_file(language))

    def history(self) -> list[Epoch]:
        path = self.history_file
        return [
            validated(Epoch, migrate.epoch(parse_json(line, path)), f"{path}, line {number}")
            for number, line in enumerate((_text_if_there(path) or "").splitlines(), 1)
            if line
        ]

    def seconds(self) -> float:
        """Return the time that all processes have spent on the job."""
        record = self.record()
        return sum(attempt.seconds for attempt in record.attempts) if record else 0.0

    def save(self, record: JobRecord) -> None:
        write_json(self.record_file, record.as_json())

    def write_output(self, path: Path, content: Record, indent: int | None = 1) -> None:
        """Record the file's hash, and then write it. A kill in between leaves it absent, to be made again."""
        text = content.json_text(indent)
        path.unlink(missing_ok=True)
        if record := self.record():
            record.outputs[path.name] = text_digest(text)
            self.save(record)
        write_text(path, text)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def is_extension(self) -> bool:
        in_a_run = any((self.path.parent / name).exists() for name in ("run.json", *JOB_KINDS))
        return self.path.name.startswith(EXTENSION) and in_a_run

    @property
    def home(self) -> "RunFolder":
        """The run's folder. For an extension, it is that of the run which it extends."""
        return RunFolder(self.path.parent) if self.is_extension else self

    @property
    def log(self) -> Path:
        return self.home.path / "log.txt"

    @property
    def events(self) -> Path:
        return self.home.path / "events.jsonl"

    def extension(self, epochs: int) -> "RunFolder":
        """Jobs of different lengths cannot share a table, so each value of train.epochs has its own."""
        return RunFolder(self.path / f"{EXTENSION}{epochs}")

    def extensions(self) -> list["RunFolder"]:
        return [RunFolder(path.parent) for path in sorted(self.path.glob(f"{EXTENSION}*/run.json"))]

    def has_begun(self) -> bool:
        """A folder with nothing but jobs, copied from other runs, has not."""
        return (self.path / "run.json").exists()

    def refuse_if_foreign(self) -> None:
        """A run may begin in a folder that has nothing, or nothing but jobs from other runs."""
        if self.has_begun() or self.extensions():
            return
        if self.path.is_file() or any(path.name not in JOB_KINDS for path in self.path.glob("[!.]*")):
            raise InputError(
                f"{self.path} exists and is not a run, so it is left alone. Choose another --out."
            )

    def record(self) -> RunRecord:
        path = self.path / "run.json"
        if not path.is_file():
            inside = sorted(str(found.parent) for found in self.path.glob("*/run.json"))
            hint = (
                f"Did you mean {' or '.join(inside)}?" if inside else "Give a folder that `repro run` made."
            )
            raise InputError(f"{self.path} is not a run: it has no run.json. {hint}")
        return migrate.current(RunRecord, read_json(path), path)

    def recipe(self) -> StoredRecipe:
        path = self.path / "recipe.toml"
        return validate(StoredRecipe, read_toml(path), path)

    def paper(self) -> PaperSnapshot:
        path = self.path / "paper.json"
        return migrate.current(PaperSnapshot, read_json(path), path)

    def image_digests(self) -> dict[str, str]:
        """Return each image's hash, by its public name."""
        stored = read_record(dict[str, str], self.path / "images.json")
        return {public_name(name): digest for name, digest in stored.items()}

    def figures(self) -> Figures | None:
        return _record_if_there(Figures, self.path / "figures.json")

    def job(self, name: str, seed: int, is_row: bool = True) -> JobFolder:
        return JobFolder(self.path / ("rows" if is_row else "models") / name / f"seed-{seed}")

    def own_jobs(self, record: RunRecord) -> list[JobFolder]:
        """Return the folders of the run's jobs, begun or not."""
        names = [*record.models, *record.rows]
        return [
            self.job(name, seed, name in record.rows) for name in names for seed in record.jobs[name].seeds
        ]

    def job_folders(self) -> list[JobFolder]:
        """Return all jobs that have begun, whoever put them there."""
        paths = (path for kind in JOB_KINDS for path in sorted(self.path.glob(f"{kind}/[!.]*/seed-*")))
        found = (JobFolder(path) for path in paths if re.fullmatch(r"seed-(0|[1-9][0-9]*)", path.name))
        return [folder for folder in found if folder.has_begun()]

    def training_seconds(self) -> float:
        return round(sum(folder.seconds() for folder in self.job_folders()), 1)

    def leads_outside(self, path: Path) -> bool:
        """Whether a symbolic link puts this path of the run somewhere else."""
        return not path.resolve().is_relative_to(self.path.resolve())

    def delete(self) -> None:
        """Delete the files that repro wrote here, and no others. The caller holds the lock."""
        paths = [path for pattern in WORKER_FILES for path in self.path.glob(f"workers/{pattern}")]
        for folder in self.job_folders():
            paths += [*folder.outputs(), folder.checkpoint, folder.record_file]
            paths += [folder.path / LOCK, self.path / "workers" / f"{folder.name}.{folder.seed}.txt"]
        paths += filter(is_unchanged, (self.path / name for name in RUN_PAGES))
        paths += [self.path / name for name in RUN_FILES.split()]
        for path in (path for path in paths if not self.leads_outside(path)):
            path.unlink(missing_ok=True)
            for parent in path.relative_to(self.path).parents[:-1]:
                with suppress(OSError):  # it holds something else
                    (self.path / parent).rmdir()
