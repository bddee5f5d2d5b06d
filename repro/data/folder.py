"""Finds files in the user's data folder, in their usual layouts and inside zips."""

import gzip
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from repro.data.packed import TAR_SUFFIXES, open_member, unpacked, zip_members
from repro.errors import InputError
from repro.files import MAX_TEXT_BYTES, decode, read_limited

# Folders under the data folder in which people keep these data sets.
USUAL_PARENTS = ("", "annotations", "images", "coco", "coco/annotations", "coco/images", "flickr30k")
NO_IMAGE = re.compile(r"(^|/)(\.|__MACOSX/)|\.(part|unverified)$")
KAGGLE_NAMES = {"flickr30k-images": ["flickr30k/Images"]}


@dataclass(frozen=True)
class Entry:
    """A file, or a member of a zip."""

    path: Path
    member: str = ""

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)

    def read(self, limit: int) -> bytes:
        try:
            opened: Any = open_member(self.path, self.member) if self.member else self.path.open("rb")
            with opened as stream:
                plain: Any = gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream
                return read_limited(plain, self, limit)
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"cannot read {self}: {error}. Check the file, or get it again.") from error

    def text(self) -> str:
        return decode(self.read(MAX_TEXT_BYTES), self)


Listing = dict[str, Entry]  # by the path within a folder or zip


def _list_folder(folder: Path) -> Listing:
    paths, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = [name for name in folders if os.path.realpath(Path(parent, name)) not in seen]
        paths += [Path(parent, name) for name in names]
    return {path.relative_to(folder).as_posix(): Entry(path) for path in sorted(paths)}


def _list_zip(path: Path) -> Listing:
    return {member.replace("\\", "/").removeprefix("./"): Entry(path, member) for member in zip_members(path)}


def _with_inner_folder(listing: Listing, name: str) -> list[Listing]:
    """The files often lie in a further folder of the same name."""
    listing = {path: entry for path, entry in listing.items() if not NO_IMAGE.search(path)}
    inner = {path[len(name) + 1 :]: entry for path, entry in listing.items() if path.startswith(f"{name}/")}
    return [each for each in (listing, inner) if each]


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
            if member := next(
                (member for member in zip_members(path) if f"/{member}".endswith(endings)), None
            ):
                return Entry(path, member)
        return None

    def require(self, *names: str) -> Entry:
        if entry := self.find(*names):
            return entry
        raise InputError(
            f"there is no {names[0]} in {self.root}. Put it there, or give its folder with --data."
        )

    def listings(self, name: str) -> list[Listing]:
        """Of each folder and zip of this name, the folders first. A tar file is the last resort."""
        stem = next((name.removesuffix(end) for end in (".zip", *TAR_SUFFIXES) if name.endswith(end)), name)
        spellings = dict.fromkeys([name, stem, stem.replace("-", "_"), *KAGGLE_NAMES.get(stem, ())])

        def places(*suffixes: str) -> Iterator[tuple[Path, str]]:
            for spelling, suffix in product(spellings, suffixes):
                yield from ((path, Path(spelling).name) for path in self._places(spelling + suffix))

        found = [(_list_folder(path), own) for path, own in places("") if path.is_dir()]
        found += [(_list_zip(path), own) for path, own in places(".zip") if path.is_file()]
        if listings := [each for pair in found for each in _with_inner_folder(*pair)]:
            return listings
        packed = (
            (_list_folder(unpacked(path)), own) for path, own in places(*TAR_SUFFIXES) if path.is_file()
        )
        return _with_inner_folder(*next(packed, ({}, "")))
