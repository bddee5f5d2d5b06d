"""The feature cache: memory-mapped shards, shared by all runs.

A folder holds the features of one extractor. Each shard is `<id>.npy` and then `<id>.json`, which
lists the content hash of each row's image. A shard without its list was never finished.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock

from repro.errors import InputError
from repro.files import atomic_path, cache_folder, value_digest, write_json
from repro.npz import BAD_ARRAY
from repro.records import read_record


class FeatureStore:
    def __init__(self, fingerprint: str) -> None:
        self.folder: Path = cache_folder() / "features" / fingerprint[:24]
        self._rows: dict[str, tuple[np.ndarray, int]] = {}
        self._opened: set[Path] = set()
        self.refresh()

    def lock(self) -> FileLock:
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / ".lock")

    def refresh(self) -> None:
        """Open the shards that have appeared. A damaged one is passed over, and so made again."""
        for listing in sorted(set(self.folder.glob("[!.]*.json")) - self._opened):
            try:
                shard = np.lib.format.open_memmap(listing.with_suffix(".npy"), mode="r")
                digests = read_record(list[str], listing)
            except (*BAD_ARRAY, InputError):
                continue
            self._opened.add(listing)
            for row, digest in enumerate(digests):
                self._rows.setdefault(digest, (shard, row))

    def __contains__(self, digest: str) -> bool:
        return digest in self._rows

    def __getitem__(self, digest: str) -> np.ndarray:
        shard, row = self._rows[digest]
        return shard[row]

    def add(self, digests: Sequence[str], features: np.ndarray) -> None:
        stem = self.folder / value_digest(list(digests))[:24]
        with atomic_path(stem.with_suffix(".npy")) as temporary, temporary.open("wb") as stream:
            np.save(stream, features)
        write_json(stem.with_suffix(".json"), list(digests))
        self.refresh()
