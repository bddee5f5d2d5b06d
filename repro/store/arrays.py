"""Checkpoints and models: an npz of arrays, plus a record as JSON under the name `about`."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from repro.errors import InputError
from repro.files import atomic_path, decode, parse_json, read_npz
from repro.records import Record, Value
from repro.store import migrate


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], about: Record) -> None:
    """Unlike np.savez on some versions, this stamps no time, so equal contents give equal bytes."""
    text = json.dumps(about.as_json(), ensure_ascii=False).encode()
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in {"about": np.frombuffer(text, np.uint8), **arrays}.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_arrays(path: Path, kind: type[Value], next_step: str) -> tuple[dict[str, np.ndarray], Value]:
    arrays = read_npz(path, path, next_step)
    source = f"`about` in {path}"
    if "about" not in arrays:
        raise InputError(f"{path} has no array `about`, so repro did not write it. {next_step}")
    about = parse_json(decode(arrays.pop("about").tobytes(), source), source)
    return migrate.arrays(arrays), migrate.current(kind, about, path, next_step)
