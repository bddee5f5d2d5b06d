"""Reads the arrays of an .npz file. Nothing is unpickled."""

import io
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from repro.errors import InputError

# NumPy parses an array's header as Python text, and passes on what its parsers raise.
BAD_ARRAY = (OSError, EOFError, ValueError, TypeError, LookupError, OverflowError, SyntaxError, TokenError)
BAD_ZIP = (zipfile.BadZipFile, zlib.error, RuntimeError)


def read_npz(source: Path | IO[bytes], name: object, next_step: str) -> dict[str, np.ndarray]:
    arrays, part = {}, "its zip directory"
    try:
        with zipfile.ZipFile(source) as archive:
            for part in archive.namelist():
                member = io.BytesIO(archive.read(part))  # whole, so its checksum is tested before its header
                arrays[part.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
    except (*BAD_ARRAY, *BAD_ZIP) as error:
        raise InputError(f"cannot read {name}: {part} is damaged ({error}). {next_step}") from error
    except MemoryError as error:  # the file may well be sound
        raise MemoryError(f"{name}, {part}: {error}") from error
    return arrays
