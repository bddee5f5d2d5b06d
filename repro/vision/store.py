"""The feature cache: memory-mapped shards, shared by all runs.

A folder holds the features of one extractor. Each shard is `<id>.npy`, its checksum `<id>.crc32`, and then
`<id>.json`, which lists the content hash of each row's image. A shard without its list was never finished.
"""

import zlib
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from filelock import FileLock

from repro.errors import InputError
from repro.files import BAD_ARRAY, atomic_path, cache_folder, value_digest, write_json, write_text
from repro.progress import progress_bar
from repro.records import read_record


def _checksum(path: Path) -> str:
    """A CRC finds a disk's faults, and keeps up with the disk where SHA-256 does not."""
    crc = 0
    with path.open("rb") as stream:
        while piece := stream.read(1 << 20):
            crc = zlib.crc32(piece, crc)
    return f"{crc:08x}"


def _is_sound(shard: Path) -> bool:
    note = shard.with_suffix(".crc32")
    return note.exists() and note.read_bytes() == _checksum(shard).encode()


class FeatureStore:
    def __init__(self, fingerprint: str) -> None:
        self.folder: Path = cache_folder() / "features" / fingerprint[:24]
        self._rows: dict[str, tuple[np.ndarray, int]] = {}
        self._opened: dict[Path, list[str]] = {}  # by a shard's list, what it has
        self.refresh()

    def lock(self) -> FileLock:
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / ".lock")

    def refresh(self) -> None:
        """Open the shards that have appeared. A damaged one is passed over, and so made again."""
        for listing in sorted(set(self.folder.glob("[!.]*.json")) - self._opened.keys()):
            try:
                shard = np.lib.format.open_memmap(listing.with_suffix(".npy"), mode="r")
                digests = read_record(list[str], listing)
            except (*BAD_ARRAY, InputError):
                continue
            self._opened[listing] = digests
            for row, digest in enumerate(digests):
                self._rows.setdefault(digest, (shard, row))

    def drop_damaged(self, digests: Iterable[str]) -> int:
        """Read each shard that has one of these images. Return how many were damaged, and are gone now."""
        self.refresh()
        wanted = set(digests)
        shards = [
            path.with_suffix(".npy") for path, has in self._opened.items() if not wanted.isdisjoint(has)
        ]
        damaged = []
        with progress_bar("checking the cache", len(shards), "shards") as advance:
            for shard in shards:
                damaged += [] if _is_sound(shard) else [shard]
                advance(1)
        if damaged:
            with self.lock():
                for shard, suffix in product(damaged, (".json", ".npy", ".crc32")):
                    shard.with_suffix(suffix).unlink(missing_ok=True)
            self._rows = {}
            self._opened = {}
            self.refresh()
        return len(damaged)

    def __contains__(self, digest: str) -> bool:
        return digest in self._rows

    def __getitem__(self, digest: str) -> np.ndarray:
        shard, row = self._rows[digest]
        return shard[row]

    def add(self, digests: Sequence[str], features: np.ndarray) -> None:
        stem = self.folder / value_digest(list(digests))[:24]
        with atomic_path(stem.with_suffix(".npy")) as temporary, temporary.open("wb") as stream:
            np.save(stream, features)
        write_text(stem.with_suffix(".crc32"), _checksum(stem.with_suffix(".npy")))
        write_json(stem.with_suffix(".json"), list(digests))
        self.refresh()
