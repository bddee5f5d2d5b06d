"""Reading and writing files: text, JSON and arrays, hashes, and writes that happen whole or not at all."""

import hashlib
import io
import json
import lzma
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import platformdirs

from repro.errors import InputError, reason

MAX_TEXT_BYTES = 1 << 30  # COCO's largest caption file has 92 MB
# NumPy parses an array's header as Python text, and passes on what its parsers raise.
BAD_ARRAY = (OSError, EOFError, ValueError, TypeError, LookupError, OverflowError, SyntaxError, TokenError)
BAD_STREAM = (EOFError, zlib.error, lzma.LZMAError, OSError)  # `is_damage` tells which OSError is meant
BAD_ZIP = (*BAD_STREAM, zipfile.BadZipFile, RuntimeError, ValueError)


def is_damage(error: Exception) -> bool:
    """Whether the file's content is at fault. gzip and bz2 raise an OSError too, but one without a number."""
    return not isinstance(error, OSError) or error.errno is None


def cache_folder() -> Path:
    return Path(os.environ.get("REPRO_CACHE") or platformdirs.user_cache_dir("caption-repro")).expanduser()


def configs_folder() -> Path:
    """Find original_configs/, which lies inside the package in a wheel, and beside it in a checkout."""
    in_wheel = Path(__file__).with_name("original_configs")
    return in_wheel if in_wheel.is_dir() else in_wheel.parent.with_name(in_wheel.name)


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())


def free_disk(path: Path) -> int:
    return shutil.disk_usage(nearest_existing(path)).free


def read_limited(stream: IO[bytes], name: object, limit: int) -> bytes:
    """Read a stream to its end, but refuse it as soon as it passes `limit` bytes."""
    pieces = []
    size = 0
    while piece := stream.read(1 << 20):
        pieces.append(piece)
        size += len(piece)
        if size > limit:
            raise InputError(f"{name} is over the limit of {limit >> 20:,} MB. Is it the right file?")
    return b"".join(pieces)


def decode(raw: bytes, name: object) -> str:
    try:
        return raw.decode(json.detect_encoding(raw))  # UTF-8, -16 or -32, with a byte-order mark or without
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        raise InputError(f"{name}, line {line}: undecodable bytes. Save the file as UTF-8.") from error


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        with path.open("rb") as stream:
            return decode(read_limited(stream, path, limit), path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {reason(error)}. Check the path.") from error


def parse_json(text: str, name: object) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """JSON's readers differ in which value of a repeated key they take."""
        found = dict(pairs)
        if len(found) < len(pairs):
            for key, value in pairs:
                if value != found[key]:
                    values = f"{value!r:.60} and {found[key]!r:.60}"
                    raise InputError(
                        f"{name} repeats the key {key!r:.60}, with the values {values}. Keep one."
                    )
        return found

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}. Mend the file, or get it again.") from error


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def read_npz(source: Path | IO[bytes], name: object, next_step: str) -> dict[str, np.ndarray]:
    """Read the arrays of an .npz file. Nothing is unpickled."""
    arrays = {}
    part = "its zip directory"
    try:
        with zipfile.ZipFile(source) as archive:
            for part in archive.namelist():
                member = io.BytesIO(archive.read(part))  # whole, so its checksum is tested before its header
                arrays[part.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"cannot read {name}: {reason(error)}. Check the path.") from error
    except (*BAD_ARRAY, *BAD_ZIP) as error:
        raise InputError(f"cannot read {name}: {part} is damaged ({error}). {next_step}") from error
    except MemoryError as error:  # the file may well be sound
        raise MemoryError(f"{name}, {part}: {error}") from error
    return arrays


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the name `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def remove_unfinished(folder: Path) -> None:
    """Delete what a killed process was writing. The caller holds the folder's lock."""
    for path in folder.glob(f".*.{'[0-9a-f]' * 8}.tmp"):  # as `atomic_path` names them, and no user does
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(text.encode())


def json_text(value: Any, indent: int | None = 1) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent, allow_nan=False) + "\n"


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write_text(path, json_text(value, indent))


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def text_digest(text: str) -> str:
    return bytes_digest(text.encode())


def value_digest(value: Any) -> str:
    return text_digest(json.dumps(value, sort_keys=True))


def printable(text: str) -> str:
    """Replace by spaces the line breaks, and all else that a terminal would obey."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
