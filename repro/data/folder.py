"""Finds files in the user's data folder, in their usual layouts and inside zips, without copying."""

import gzip
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from repro.errors import InputError
from repro.files import MAX_TEXT_BYTES, decode, read_limited

# Folders under the data folder in which people keep these data sets.
USUAL_PARENTS = ("", "annotations", "images", "coco", "coco/annotations", "coco/images", "flickr30k")


@cache
def _open_zip(path: Path, version: tuple[int, int]) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


def open_zip(path: Path) -> zipfile.ZipFile:
    """Kept open: reading the directory of train2014.zip takes a second."""
    try:
        return _open_zip(path, (path.stat().st_mtime_ns, path.stat().st_size))
    except (zipfile.BadZipFile, OSError) as error:
        raise InputError(f"{path} is not a whole zip file ({error}). Delete it, and get it again.") from error


@dataclass(frozen=True)
class Entry:
    """A file, or a member of a zip."""

    path: Path
    member: str = ""

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)

    def read(self, limit: int) -> bytes:
        try:
            stream: Any = open_zip(self.path).open(self.member) if self.member else self.path.open("rb")
            with stream:
                plain: Any = gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream
                return read_limited(plain, self, limit)
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"cannot read {self}: {error}. Check the file, or get it again.") from error

    def text(self) -> str:
        return decode(self.read(MAX_TEXT_BYTES), self)


def name_key(name: str) -> str:
    """Names match whatever their case and however their accents are composed."""
    return unicodedata.normalize("NFC", name).lower()


def _members(path: Path) -> Iterator[str]:
    return (
        name for name in open_zip(path).namelist() if not name.startswith("__MACOSX") and name[-1:] != "/"
    )


class DataFolder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def _places(self, name: str) -> list[Path]:
        return list(dict.fromkeys(self.root / parent / Path(name).expanduser() for parent in USUAL_PARENTS))

    def find(self, *names: str) -> Entry | None:
        """The first of these relative paths that exists, gzipped or not, loose or in a zip."""
        spellings = [spelling for name in names for spelling in (name, f"{name}.gz")]
        for path in (place for spelling in spellings for place in self._places(spelling)):
            if path.is_file():
                return Entry(path)
        endings = tuple(f"/{spelling}" for spelling in spellings)
        # A damaged zip is passed over: it may have nothing to do with this file.
        for path in filter(
            zipfile.is_zipfile, (z for place in self._places("") for z in sorted(place.glob("*.zip")))
        ):
            if member := next((member for member in _members(path) if f"/{member}".endswith(endings)), None):
                return Entry(path, member)
        return None

    def require(self, *names: str) -> Entry:
        if entry := self.find(*names):
            return entry
        raise InputError(
            f"there is no {names[0]} in {self.root}. Put it there, or give its folder with --data."
        )

    def list_folder(self, name: str) -> dict[str, Entry]:
        """The files of a folder or zip of this name, by `name_key`. Loose files win."""
        entries: dict[str, Entry] = {}
        for spelling in dict.fromkeys([name, name.replace("-", "_")]):
            for place in self._places(spelling):
                for folder in filter(Path.is_dir, (place, place / place.name)):
                    for path in sorted(folder.iterdir()):
                        if not path.name.startswith(".") and path.suffix != ".part":
                            entries.setdefault(name_key(path.name), Entry(path))
            for path in filter(Path.is_file, self._places(spelling.removesuffix(".zip") + ".zip")):
                for member in _members(path):
                    entries.setdefault(name_key(PurePosixPath(member).name), Entry(path, member))
        return entries
