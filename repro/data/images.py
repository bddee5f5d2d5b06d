"""A recipe's images, or the stored features that stand in for them, by the names in the caption files."""

import hashlib
import io
import os
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from pathlib import Path, PurePosixPath

import numpy as np

from repro.data.folder import DataFolder, Entry
from repro.errors import InputError, refuse_any
from repro.files import read_npz
from repro.processes import thread_pool
from repro.progress import progress_bar
from repro.settings import Recipe

MAX_IMAGE_BYTES = 256 << 20
Parts = tuple[str, ...]


def load_grid(raw: bytes, name: object, side: int, channels: int) -> np.ndarray:
    """Read an .npz of one image's features, with the channels first or last, as (regions, channels)."""
    arrays = list(read_npz(io.BytesIO(raw), name, "Give an .npz with one array.").values())
    if len(arrays) != 1 or arrays[0].dtype.kind not in "biuf":
        raise InputError(f"{name}: not an .npz with one array of numbers")
    array = arrays[0].astype(np.float32).squeeze()
    regions = side * side
    grids = [(side, side), (regions,)] if side > 1 else [()]
    channels_last = array.shape in [(*grid, channels) for grid in grids]
    channels_first = side > 1 and array.shape in [(channels, *grid) for grid in grids]
    if channels_last == channels_first:
        cause = "could have the channels first or last" if channels_last else "is not that of the features"
        raise InputError(
            f"{name}: its shape {arrays[0].shape} {cause}. Save it as {(side, side, channels)} or "
            f"{(channels, side, side)}"
        )
    return array.reshape(regions, channels) if channels_last else array.reshape(channels, regions).T.copy()


def _folded(path: str) -> Parts:
    """Split a path into parts that are the same whatever its case, and however its accents are composed."""
    return PurePosixPath(unicodedata.normalize("NFC", path).lower()).parts


class ImageFiles:
    """Finds each name's file. The exact path wins; another case or a dropped folder is forgiven."""

    def __init__(self, folder: DataFolder, recipe: Recipe) -> None:
        self.stored = bool(recipe.vision.features)
        name = recipe.vision.features or recipe.data.image_folder
        self.place = folder.root / name
        self._listings = folder.listings(name)

    @cached_property
    def _by_file_name(self) -> list[dict[str, list[tuple[Parts, Entry]]]]:
        """For each listing, its files by their folded names."""
        indexes = []
        for listing in self._listings:
            index: dict[str, list[tuple[Parts, Entry]]] = {}
            for path, entry in listing.items():
                parts = _folded(path)
                index.setdefault(parts[-1], []).append((parts, entry))
            indexes.append(index)
        return indexes

    def _spellings(self, name: str) -> list[str]:
        paths = list(dict.fromkeys([name, os.path.normpath(name.replace("\\", "/"))]))
        if self.stored:
            return [f"{stem}.npz" for path in paths for stem in (path, re.sub(r"\.[^./]*$", "", path))]
        return paths

    def _matches(self, name: str) -> list[Entry]:
        """Return the files that fit the name best. More than one means that it is ambiguous."""
        paths = self._spellings(name)
        for listing, path in product(self._listings, paths):
            if path in listing:
                return [listing[path]]
        for path in paths:
            if path.startswith((".", "/")) or "/." in path:  # hidden, or outside the folder, and so unlisted
                file = Path(os.path.normpath(self.place / path))
                if os.path.isfile(file):  # noqa: PTH113  (never raises)
                    return [Entry(file)]
        for index, wanted in product(self._by_file_name, filter(None, map(_folded, paths))):
            same_name = index.get(wanted[-1], ())
            # One of the two paths ends with the other.
            if found := [entry for path, entry in same_name if path[-len(wanted) :] == wanted[-len(path) :]]:
                return found
        return []

    def __len__(self) -> int:
        return max(map(len, self._listings), default=0)

    def __contains__(self, name: object) -> bool:
        return bool(self._matches(str(name)))

    def read(self, name: str) -> bytes:
        matches = self._matches(name)
        entry = matches[0] if matches else Entry(self.place / name)
        return entry.read(MAX_IMAGE_BYTES)

    def _check_names(self, names: Sequence[str]) -> None:
        """Refuse unless the names and the files match one to one."""
        matches = {name: self._matches(name) for name in names}
        missing = [name for name in names if not matches[name]]
        kind = "feature files" if self.stored else "images"
        if len(missing) < len(names):
            advice = "Add them, or use those that are there with --set data.images=present."
        else:
            advice = "Put them there, or check --data and the recipe's name for that folder."
        refuse_any(missing, f"{self.place} lacks {len(missing):,} of {len(names):,} {kind}", advice)

        problems: list[str] = []
        first_name: dict[Entry, str] = {}
        for name, entries in matches.items():
            if len(entries) > 1:
                problems.append(f"{name} fits {' and '.join(map(str, entries[:3]))}")
            elif first_name.setdefault(entries[0], name) != name:
                problems.append(f"{first_name[entries[0]]} and {name} both lead to {entries[0]}")
        advice = "Give each image a file of its own, and its exact path in the captions."
        refuse_any(problems, f"the names in the captions do not match the {kind} one to one", advice)

    def digests(self, names: Sequence[str]) -> dict[str, str]:
        """Check the names, and return the hash of each one's file."""
        self._check_names(names)
        digests = {}
        with thread_pool(8) as pool, progress_bar("reading", len(names), "images") as advance:
            hashes = pool.map(lambda name: hashlib.sha256(self.read(name)).hexdigest(), names)
            for name, digest in zip(names, hashes, strict=True):
                digests[name] = digest
                advance(1)
        return digests
