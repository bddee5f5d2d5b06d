"""A recipe's images, or the stored features that stand in for them, by the names in the caption files."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from pathlib import Path, PurePosixPath

from repro.data.folder import DataFolder, Entry
from repro.errors import refuse_any
from repro.processes import thread_pool
from repro.progress import progress_bar
from repro.settings import Recipe

MAX_IMAGE_BYTES = 256 << 20


Parts = tuple[str, ...]


def _folded(path: str) -> Parts:
    """The same whatever its case, and however its accents are composed."""
    return PurePosixPath(unicodedata.normalize("NFC", path).lower()).parts


class ImageFiles:
    """The exact path wins. Another case or a dropped folder is forgiven where only one file fits."""

    def __init__(self, folder: DataFolder, recipe: Recipe) -> None:
        self.stored = bool(recipe.vision.features)
        name = recipe.vision.features or recipe.data.image_folder
        self.place, self._listings = folder.root / name, folder.listings(name)

    @cached_property
    def _by_last_part(self) -> list[dict[str, list[tuple[Parts, Entry]]]]:
        indexes: list[dict[str, list[tuple[Parts, Entry]]]] = [{} for _ in self._listings]
        for index, listing in zip(indexes, self._listings, strict=True):
            for path, entry in listing.items():
                parts = _folded(path)
                index.setdefault(parts[-1], []).append((parts, entry))
        return indexes

    def _paths(self, name: str) -> list[str]:
        paths = list(dict.fromkeys([name, os.path.normpath(name.replace("\\", "/"))]))
        if self.stored:
            return [f"{stem}.npz" for path in paths for stem in (path, re.sub(r"\.[^./]*$", "", path))]
        return paths

    def _candidates(self, name: str) -> Iterator[list[Entry]]:
        """The likeliest first."""
        paths = self._paths(name)
        yield from ([listing[path]] for listing in self._listings for path in paths if path in listing)
        # Listings hold no hidden file, and none outside the folder.
        unlisted = (
            Path(os.path.normpath(self.place / path)) for path in paths if path[:1] in "./" or "/." in path
        )
        yield from ([Entry(path)] for path in unlisted if os.path.isfile(path))  # noqa: PTH113  (never raises)
        for index, wanted in product(self._by_last_part, filter(None, map(_folded, paths))):
            same_end = index.get(wanted[-1], ())
            yield [entry for parts, entry in same_end if parts[-len(wanted) :] == wanted[-len(parts) :]]

    def _fitting(self, name: str) -> list[Entry]:
        return next(filter(None, self._candidates(name)), [])

    def __len__(self) -> int:
        return max(map(len, self._listings), default=0)

    def __contains__(self, name: object) -> bool:
        return bool(self._fitting(str(name)))

    def read(self, name: str) -> bytes:
        return (self._fitting(name) or [Entry(self.place / name)])[0].read(MAX_IMAGE_BYTES)

    def _check_names(self, names: Sequence[str]) -> None:
        fitting = {name: self._fitting(name) for name in names}
        missing = [name for name in names if not fitting[name]]
        kind = "feature files" if self.stored else "images"
        refuse_any(
            missing,
            f"{self.place} lacks {len(missing):,} of {len(names):,} {kind}",
            "Add them, or use those that are there with --set data.images=present."
            if len(missing) < len(names)
            else "Put them there, or check --data and the recipe's name for that folder.",
        )
        problems: list[str] = []
        first_name: dict[Entry, str] = {}
        for name, entries in fitting.items():
            if entries[1:]:
                problems.append(f"{name} fits {' and '.join(map(str, entries[:3]))}")
            elif first_name.setdefault(entries[0], name) != name:
                problems.append(f"{first_name[entries[0]]} and {name} both lead to {entries[0]}")
        advice = "Give each image a file of its own, and its exact path in the captions."
        refuse_any(problems, f"the names in the captions do not match the {kind} one to one", advice)

    def digests(self, names: Sequence[str]) -> dict[str, str]:
        self._check_names(names)
        digests = {}
        with thread_pool(8) as pool, progress_bar("reading", len(names), "images") as advance:
            hashes = pool.map(lambda name: hashlib.sha256(self.read(name)).hexdigest(), names)
            for name, digest in zip(names, hashes, strict=True):
                digests[name] = digest
                advance(1)
        return digests
