"""Zips, which are read where they lie, and tar files, which have no index and so are unpacked once."""

import gzip
import shutil
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO

from filelock import FileLock

from repro.errors import InputError
from repro.files import cache_folder, free_disk, value_digest
from repro.progress import log, size_text

TAR_SUFFIXES = (".tar.gz", ".tgz", ".tar")
# Python 3.12.0 to 3.12.8, 3.13.0 and 3.13.1 lose their place when threads share a ZipFile.
_ONE_READER = threading.RLock()


def _version(path: Path) -> tuple[int, int]:
    return path.stat().st_mtime_ns, path.stat().st_size


@cache
def _open_zip(path: Path, version: tuple[int, int]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path, metadata_encoding="utf-8")  # Linux and macOS write it without saying so
    except UnicodeDecodeError:
        return zipfile.ZipFile(path)


def open_zip(path: Path) -> zipfile.ZipFile:
    """Kept open: reading the directory of train2014.zip takes a second."""
    try:
        return _open_zip(path, _version(path))
    except (zipfile.BadZipFile, OSError) as error:
        raise InputError(f"{path} is not a whole zip file ({error}). Delete it, and get it again.") from error


def zip_members(path: Path) -> list[str]:
    return [
        name for name in open_zip(path).namelist() if not name.startswith("__MACOSX") and name[-1:] != "/"
    ]


@contextmanager
def open_member(path: Path, member: str) -> Iterator[IO[bytes]]:
    with _ONE_READER, open_zip(path).open(member) as stream:
        yield stream


def _unpack(path: Path, folder: Path) -> None:
    """Only plain files are written, so no link can lead a later one out of the folder."""
    with tarfile.open(path) as archive:
        for member in archive:
            name = PurePosixPath(member.name)
            if name.is_absolute() or ".." in name.parts or not (member.isfile() or member.isdir()):
                raise InputError(
                    f"{path} is refused: {member.name!r} leaves its folder, or is no plain file. "
                    "Give a folder of the images."
                )
            if member.size > free_disk(folder):
                raise InputError(f"{path} does not fit into {folder.parent}. Make room, or move REPRO_CACHE.")
            if source := archive.extractfile(member):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
        while archive.fileobj and archive.fileobj.read(1 << 20):  # gzip's checksum comes last
            pass


def unpacked(path: Path) -> Path:
    """A folder in the cache, since the data folder may be read-only."""
    folder = cache_folder() / "unpacked" / value_digest([str(path.resolve()), _version(path)])[:24]
    unfinished = folder.with_suffix(".tmp")
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            log.info(f"unpacking {path} ({size_text(path.stat().st_size)}) into {folder}, once")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            try:
                _unpack(path, unfinished)
                unfinished.rename(folder)
            except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise InputError(f"{path} is not a whole tar file ({error}). Get it again.") from error
            finally:
                shutil.rmtree(unfinished, ignore_errors=True)
    return folder
