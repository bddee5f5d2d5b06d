"""Writes tables, reports and figures, which users edit. Only an unchanged one is overwritten."""

from contextlib import suppress
from pathlib import Path

from repro.errors import InputError
from repro.files import atomic_path, bytes_digest, file_digest, write_json
from repro.progress import log, published_as
from repro.records import read_record

HASHES = ".repro-hashes.json"  # in each folder with pages: by a file's name, the hashes that repro gave it
RUN_FIGURES = ("figures/scores.svg", "figures/claims.svg", "figures/curves.svg")
RUN_PAGES = ("table1.json", "table1.md", "table1.tex", "claims.tex", "report.html", *RUN_FIGURES)


def _hashes(folder: Path) -> dict[str, list[str]]:
    with suppress(InputError):  # without the record, each page counts as edited, and so is kept
        return read_record(dict[str, list[str]], folder / HASHES)
    return {}


def was_written(path: Path) -> bool:
    """Whether repro has recorded writing a page of this name, whatever has become of it."""
    return path.name in _hashes(path.parent)


def is_unchanged(path: Path) -> bool:
    return path.is_file() and file_digest(path) in _hashes(path.parent).get(path.name, ())


def _move_aside(path: Path, digest: str) -> None:
    """The name has the file's hash, so it never replaces another edit."""
    aside = path.replace(path.with_stem(f"{path.stem}.edited-{digest[:8]}"))
    edited = "has been edited" if was_written(path) else "may have been edited"
    log.warning(
        f"{path} {edited}, so it is kept as {aside.name}",
        extra=published_as(f"{path.name} {edited}, so it was moved aside"),
    )


def remove_page(path: Path) -> None:
    """Take away a page whose numbers are gone. If it is not as repro wrote it, it is moved aside."""
    if is_unchanged(path):
        path.unlink()
    elif path.is_file():
        _move_aside(path, file_digest(path))


def write_page(path: Path, content: bytes) -> None:
    """Write the page. If the file there is not as repro wrote it, that is moved aside first."""
    digests = [bytes_digest(content)]
    if path.is_file() and (present := file_digest(path)) not in digests:
        if is_unchanged(path):
            digests.append(present)  # it stays ours if a kill falls between the two writes below
        else:
            _move_aside(path, present)
    write_json(path.with_name(HASHES), _hashes(path.parent) | {path.name: digests})
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)
