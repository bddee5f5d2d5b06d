"""More epochs replace finished jobs, so they are trained in a copy of the run, which then takes its place.

The copy's files are hard links. That is safe because every write replaces a whole file.
"""

import filecmp
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from repro.files import atomic_path, remove_unfinished
from repro.store.folder import EXTENSION, JobFolder, RunFolder
from repro.store.pages import RUN_PAGES, write_page

DONE = ".extended"  # the copy's name from the moment that it counts


def extension_of(run: RunFolder, epochs: int) -> RunFolder:
    """Jobs of different lengths cannot share a table, so each value of train.epochs has its own."""
    return RunFolder(run.path / f"{EXTENSION}{epochs}")


def extensions(run: RunFolder) -> list[RunFolder]:
    return [RunFolder(path.parent) for path in sorted(run.path.glob(f"{EXTENSION}*/run.json"))]


def _link(source: Path, target: Path) -> None:
    try:
        os.link(os.path.realpath(source), target)
    except OSError:  # not every file system has links
        shutil.copyfile(source, target)


def copy_jobs(folders: Iterable[JobFolder], extension: RunFolder) -> None:
    """Copy each job whole or not at all, in place of whatever the extension has of it."""
    temporary = extension.path / ".job"
    for folder in folders:
        target = extension.path / folder.label
        shutil.rmtree(temporary, ignore_errors=True)
        temporary.mkdir(parents=True)
        for path in folder.record_file, folder.checkpoint, *folder.outputs():  # the user's files stay behind
            if path.exists():
                _link(path, temporary / path.name)
        shutil.rmtree(target, ignore_errors=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary.rename(target)


def adopt(run: RunFolder, extension: RunFolder) -> None:
    """Let the extension take the run's place. The caller holds the run's lock."""
    extension.path.rename(run.path / DONE)
    finish_adopting(run)


def finish_adopting(run: RunFolder) -> None:
    """Move an adopted extension's files in, if there are any. It may be begun again after a kill."""
    done = run.path / DONE
    if not done.exists():
        return
    for source in sorted(path for path in done.rglob("[!.]*") if path.is_file()):
        target = run.path / source.relative_to(done)
        if source.relative_to(done).as_posix() in RUN_PAGES:
            write_page(target, source.read_bytes())
        elif not (
            target.exists() and (target.samefile(source) or filecmp.cmp(source, target, shallow=False))
        ):
            remove_unfinished(target.parent)
            with atomic_path(target) as temporary:
                _link(source, temporary)
    shutil.rmtree(done)
