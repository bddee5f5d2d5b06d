"""Finds files in the user's data folder, in their usual layouts and inside zips and tar files."""

import gzip
import os
import re
import shutil
import tarfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from filelock import FileLock

from repro.errors import InputError, reason
from repro.files import (
    BAD_STREAM,
    BAD_ZIP,
    MAX_TEXT_BYTES,
    cache_folder,
    decode,
    free_disk,
    is_damage,
    read_limited,
    value_digest,
)
from repro.progress import log, size_text

# Folders under the data folder in which people keep these data sets.
USUAL_PARENTS = ("", "annotations", "images", "coco", "coco/annotations", "coco/images", "flickr30k")
NO_IMAGE = re.compile(r"(^|/)(\.|__MACOSX/)|\.(part|unverified)$")
KAGGLE_NAMES = {"flickr30k-images": ["flickr30k/Images"]}
TAR_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar")
MAX_TAR_BLOCKS = 32_768  # in a record, as `tar -b` sets it. tar's default is 20
GZIP_MAGIC = b"\x1f\x8b"
# Python 3.12.0 to 3.12.8, 3.13.0 and 3.13.1 lose their place when threads share a ZipFile.
_ZIP_LOCK = threading.RLock()


def _version(path: Path) -> tuple[int, int]:
    return path.stat().st_mtime_ns, path.stat().st_size


@cache
def _cached_zip(path: Path, version: tuple[int, int]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path, metadata_encoding="utf-8")  # Linux and macOS write it without saying so
    except UnicodeDecodeError:
        return zipfile.ZipFile(path)


def _open_zip(path: Path) -> zipfile.ZipFile:
    """Open a zip, and keep it open: reading the directory of train2014.zip takes a second."""
    try:
        return _cached_zip(path, _version(path))
    except BAD_ZIP as error:
        raise InputError(f"{path} is not a whole zip file ({error}). Delete it, and get it again.") from error


def _zip_members(path: Path) -> list[str]:
    names = _open_zip(path).namelist()
    return [name for name in names if not name.startswith("__MACOSX") and not name.endswith("/")]


@dataclass(frozen=True)
class Entry:
    """A file, or a member of a zip."""

    path: Path
    member: str = ""

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        if self.member:
            with _ZIP_LOCK, _open_zip(self.path).open(self.member) as member:
                yield member
        else:
            with self.path.open("rb") as file:
                yield file

    def read(self, limit: int) -> bytes:
        """Return the contents, gunzipped if need be. More than `limit` bytes are refused."""
        try:
            with self._open() as stream:
                plain: Any = gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == GZIP_MAGIC else stream
                return read_limited(plain, self, limit)
        except RuntimeError as error:  # a password, or a compression that Python lacks
            raise InputError(f"cannot read {self}: {error}. Unpack the zip.") from error
        except BAD_ZIP as error:
            if isinstance(error, OSError) and not is_damage(error):
                raise InputError(f"cannot read {self}: {reason(error)}. Check the file.") from error
            raise InputError(f"cannot read {self}: it is damaged ({error}). Get it again.") from error

    def text(self) -> str:
        return decode(self.read(MAX_TEXT_BYTES), self)


def _is_tar_padding(archive: Any, zeros: int) -> bool:
    """Whether tar wrote this many zeros at the end. An unfinished download may have them too.

    tar writes two blocks of them after the last file, and then fills the record.
    """
    if zeros <= 2 * tarfile.RECORDSIZE:
        return True
    sizes = (blocks * tarfile.BLOCKSIZE for blocks in range(1, MAX_TAR_BLOCKS + 1))
    marker = 2 * tarfile.BLOCKSIZE
    if not any(-(archive.offset + marker) % size == zeros - marker for size in sizes):
        return False
    archive.fileobj.seek(max(0, archive.offset - marker))
    return any(archive.fileobj.read(marker))  # or else they began within the last file


def _check_end_of_tar(archive: Any) -> None:
    """Raise ReadError unless only zeros follow the last member. tarfile takes a bad header for the end."""
    archive.fileobj.seek(archive.offset)
    length = 0
    while block := archive.fileobj.read(1 << 20):  # to the very end, where gzip's checksum is
        if block.strip(b"\0"):
            raise tarfile.ReadError(f"no valid header at byte {archive.offset:,}")
        length += len(block)
    if length < tarfile.BLOCKSIZE:
        raise tarfile.ReadError("it is cut short")
    if not _is_tar_padding(archive, length):
        raise tarfile.ReadError(f"it has nothing but zeros from byte {archive.offset:,} on")


def _extract_tar(path: Path, folder: Path) -> None:
    if not hasattr(tarfile, "data_filter"):
        raise InputError(f"Python before 3.11.4 cannot unpack {path} safely. Unpack it, and give its folder.")
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if not (member.isfile() or member.isdir()):
                    raise tarfile.FilterError(f"{member.name!r} is no plain file")
                if member.size > free_disk(folder):
                    raise InputError(f"{path} does not fit into {folder.parent}. Move REPRO_CACHE.")
                archive.extract(member, folder, filter="data")
            _check_end_of_tar(archive)
    except tarfile.FilterError as error:
        raise InputError(f"{path} is refused: {error}. Give a folder of the images.") from error
    except (tarfile.TarError, *BAD_STREAM) as error:
        if not is_damage(error):
            raise
        raise InputError(f"{path} is a damaged tar file ({error}). Get it again.") from error


def _unpacked(path: Path) -> Path:
    """Unpack a tar file, which has no index, once. It goes into the cache, as the data may be read-only."""
    folder = cache_folder() / "tars" / value_digest([str(path.resolve()), _version(path)])[:24]
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():  # another process may have unpacked it while this one waited
            log.info(f"unpacking {path} ({size_text(path.stat().st_size)}) into {folder}, once")
            unfinished = folder.with_suffix(".tmp")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            try:
                _extract_tar(path, unfinished)
                unfinished.rename(folder)
            finally:
                shutil.rmtree(unfinished, ignore_errors=True)
    return folder


Listing = dict[str, Entry]  # by the path within a folder or zip


def _list_folder(folder: Path) -> Listing:
    paths = []
    seen = set()  # a link may lead back to a parent
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = [name for name in folders if os.path.realpath(Path(parent, name)) not in seen]
        paths += [Path(parent, name) for name in names]
    return {path.relative_to(folder).as_posix(): Entry(path) for path in sorted(paths)}


def _list_zip(path: Path) -> Listing:
    return {name.replace("\\", "/").removeprefix("./"): Entry(path, name) for name in _zip_members(path)}


def _with_inner_folder(listing: Listing, name: str) -> list[Listing]:
    """Return the listing of the images, and that of an inner folder of this name, where they often lie."""
    listing = {path: entry for path, entry in listing.items() if not NO_IMAGE.search(path)}
    prefix = f"{name}/"
    inner = {path.removeprefix(prefix): entry for path, entry in listing.items() if path.startswith(prefix)}
    return [each for each in (listing, inner) if each]


class DataFolder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def _places(self, name: str) -> list[Path]:
        return list(dict.fromkeys(self.root / parent / Path(name).expanduser() for parent in USUAL_PARENTS))

    def find(self, *names: str) -> Entry | None:
        """Return the first of these relative paths that exists, gzipped or not, loose or in a zip."""
        spellings = [spelling for name in names for spelling in (name, f"{name}.gz")]
        for spelling in spellings:
            for path in self._places(spelling):
                if path.is_file():
                    return Entry(path)
        endings = tuple(f"/{spelling}" for spelling in spellings)
        zips = (path for place in self._places("") for path in sorted(place.glob("*.zip")))
        for path in filter(zipfile.is_zipfile, zips):  # a damaged one may have nothing to do with this file
            for member in _zip_members(path):
                if f"/{member}".endswith(endings):
                    return Entry(path, member)
        return None

    def require(self, *names: str) -> Entry:
        if entry := self.find(*names):
            return entry
        raise InputError(
            f"there is no {names[0]} in {self.root}. Put it there, or give its folder with --data."
        )

    def listings(self, name: str) -> list[Listing]:
        """List each folder and zip of this name, the folders first. A tar file is the last resort."""
        stem = next((name.removesuffix(end) for end in (".zip", *TAR_SUFFIXES) if name.endswith(end)), name)
        spellings = dict.fromkeys([name, stem, stem.replace("-", "_"), *KAGGLE_NAMES.get(stem, ())])

        def places(*suffixes: str) -> Iterator[tuple[Path, str]]:
            for spelling, suffix in product(spellings, suffixes):
                for path in self._places(spelling + suffix):
                    yield path, Path(spelling).name

        listings = []
        for path, inner in places(""):
            if path.is_dir():
                listings += _with_inner_folder(_list_folder(path), inner)
        for path, inner in places(".zip"):
            if path.is_file():
                listings += _with_inner_folder(_list_zip(path), inner)
        if listings:
            return listings
        for path, inner in places(*TAR_SUFFIXES):
            if path.is_file():
                return _with_inner_folder(_list_folder(_unpacked(path)), inner)
        return []
