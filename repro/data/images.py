"""A recipe's images, or the stored features that stand in for them, by the names in the caption files."""

import hashlib
from collections.abc import Sequence
from pathlib import PurePosixPath

from repro.data.folder import DataFolder, Entry, name_key
from repro.errors import refuse_any
from repro.processes import thread_pool
from repro.progress import progress_bar
from repro.recipe.settings import Recipe

MAX_IMAGE_BYTES = 256 << 20


class ImageFiles:
    def __init__(self, folder: DataFolder, recipe: Recipe) -> None:
        self.stored = bool(recipe.vision.features)
        name = recipe.vision.features or recipe.data.image_folder
        self.place, self._entries = folder.root / name, folder.list_folder(name)

    def _entry(self, name: str) -> Entry | None:
        path = PurePosixPath(name_key(name))
        if self.stored:
            return self._entries.get(f"{path.stem}.npz") or self._entries.get(f"{path.name}.npz")
        if len(path.parts) > 1 and (self.place / name).is_file():
            return Entry(self.place / name)
        return self._entries.get(path.name)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: object) -> bool:
        return self._entry(str(name)) is not None

    def read(self, name: str) -> bytes:
        return (self._entry(name) or Entry(self.place / name)).read(MAX_IMAGE_BYTES)

    def digests(self, names: Sequence[str]) -> dict[str, str]:
        missing = [name for name in names if name not in self]
        kind = "feature files" if self.stored else "images"
        refuse_any(
            missing,
            f"{self.place} lacks {len(missing):,} of {len(names):,} {kind}",
            "Add them, or use those that are there with --set data.images=present.",
        )
        digests = {}
        with thread_pool(8) as pool, progress_bar("reading", len(names), "images") as advance:
            hashes = pool.map(lambda name: hashlib.sha256(self.read(name)).hexdigest(), names)
            for name, digest in zip(names, hashes, strict=True):
                digests[name] = digest
                advance(1)
        return digests
