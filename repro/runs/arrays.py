"""Checkpoints and models: an npz of arrays, plus JSON under the name `about`. Nothing is pickled."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from repro.errors import InputError
from repro.files import atomic_path
from repro.runs.folder import FORMAT, check_format


def write_npz(path: Path, arrays: Mapping[str, np.ndarray], about: Mapping[str, Any]) -> None:
    """Unlike np.savez on some versions, this stamps no time, so equal contents give equal bytes."""
    text = json.dumps({"format": FORMAT, **about}, ensure_ascii=False).encode()
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in {"about": np.frombuffer(text, np.uint8), **arrays}.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_npz(path: Path, next_step: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
            arrays = dict(archive)
        about = json.loads(arrays.pop("about").tobytes())
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path}: it is damaged, or not ours ({error}). {next_step}") from error
    check_format(about, path)
    return arrays, about
