"""A run that has a table is extended in a copy, which takes its place when it is done.

The copy's files are hard links. That is safe because every write replaces a whole file.
"""

import os
import shutil
from pathlib import Path

from repro.files import atomic_path, remove_unfinished
from repro.store.folder import EXTENSION, RunFolder
from repro.store.working import locked

DONE = ".extended"  # the copy's name from the moment that it counts


def extension_of(run: RunFolder, epochs: int) -> RunFolder:
    """Jobs of different lengths cannot share a table, so each value of train.epochs has its own."""
    return RunFolder(run.path / f"{EXTENSION}{epochs}")


def extensions(run: RunFolder) -> list[RunFolder]:
    return [RunFolder(path.parent) for path in sorted(run.path.glob(f"{EXTENSION}*/run.json"))]


def _link(source: Path | str, target: Path | str) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has links
        shutil.copyfile(source, target)


def copy_missing_jobs(run: RunFolder, extension: RunFolder) -> None:
    temporary = extension.path / ".job"
    for folder in run.job_folders():
        if not (target := extension.path / folder.label).exists():
            shutil.rmtree(temporary, ignore_errors=True)
            shutil.copytree(folder.path, temporary, copy_function=_link, ignore=shutil.ignore_patterns(".*"))
            target.parent.mkdir(parents=True, exist_ok=True)
            temporary.rename(target)


def _move_in(run: RunFolder) -> None:
    """It may be begun again after a kill."""
    done = run.path / DONE
    for source in sorted(path for path in done.rglob("[!.]*") if path.is_file()):
        target = run.path / source.relative_to(done)
        remove_unfinished(target.parent)
        with atomic_path(target) as temporary:
            _link(source, temporary)
    shutil.rmtree(done)


def adopt(run: RunFolder, extension: RunFolder) -> None:
    """The caller holds the run's lock."""
    extension.path.rename(run.path / DONE)
    _move_in(run)


def finish_adopting(run: RunFolder) -> None:
    if (run.path / DONE).exists():
        with locked(run.path):
            _move_in(run)
