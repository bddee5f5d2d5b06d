"""The feature cache of all runs, and batches from it: resident on a GPU where they fit, or else streamed.

A folder holds the features of one extractor, in memory-mapped shards. Each shard is `<id>.npy`, its checksum
`<id>.crc32`, and then `<id>.json`, which lists the content hash of each row's image. A shard without its list
was never finished.
"""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path, PurePosixPath

import numpy as np
import psutil
from filelock import FileLock

from repro.backend import Backend
from repro.errors import InputError
from repro.files import BAD_ARRAY, atomic_path, cache_folder, value_digest, write_json, write_text
from repro.framework import Array, Device, cuda
from repro.progress import PUBLIC, log, progress_bar, size_text
from repro.records import read_record

ROWS_PER_UPLOAD = 256
# Left for training, or half of a smaller memory. Paper 2 peaks at 4.8 GB under --ops stock.
WORKING_BYTES = 6e9
OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: cgroup v2, and v1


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


def fits_on_gpu(size: int, device: Device) -> bool:
    if device.gpu is None:
        return False
    free = device.free_bytes()
    return size < max(free / 2, free - WORKING_BYTES)


def host_memory() -> int:
    """What the page cache can grow to. psutil does not see the limit that Slurm or a container sets."""
    sizes = [psutil.virtual_memory().available]
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controller, name = line.split(":", 2)
        if controller not in LIMIT_FILES:
            continue
        group = PurePosixPath(name.lstrip("/"))
        for ancestor in group, *group.parents:
            limit = CGROUPS / controller / ancestor / LIMIT_FILES[controller]
            if limit.exists() and (text := limit.read_text().strip()) != "max":
                sizes.append(int(text))
    return min(sizes)


def warn_if_uncached(size: int, other_bytes: int = 0) -> None:
    """For streamed features, beside which the jobs will take `other_bytes` of the host's memory."""
    room = max(0, host_memory() - other_bytes)
    if size > room:
        log.warning(
            f"{size_text(size)} of features are streamed, and the host has {size_text(room)} of memory to "
            "cache them. Every epoch will read them from the disk, which the estimate of time leaves out. "
            "Give the job more memory (under --slurm, with mem=).",
            extra=PUBLIC,
        )


def _log_placement(size: int, device: Device, resident: bool) -> None:
    if resident:
        log.info(f"{size_text(size)} of features are resident on {device}")
        return
    why = "" if device.gpu is None else f", since the job has {size_text(device.free_bytes())} on {device}"
    log.info(f"{size_text(size)} of features are streamed from the cache{why}")
    warn_if_uncached(size)


class FeatureTable:
    def __init__(
        self,
        store: FeatureStore | Mapping[str, np.ndarray],
        digests: Mapping[str, str],
        backend: Backend,
        resident: bool = True,
    ) -> None:
        self.store = store
        self.digests = digests
        self.backend = backend
        self.device = backend.device
        sample = store[next(iter(digests.values()))]
        self.regions, self.channels = sample.shape
        self._resident: Array = None
        size = sample.nbytes * len(digests)
        if resident and fits_on_gpu(size, self.device):
            try:
                self._upload(list(digests), sample)
            except MemoryError:  # another process has taken the memory meanwhile
                log.info("the features do not fit into the GPU's memory after all, so they are streamed")
        if resident and isinstance(store, FeatureStore):  # a run's own, and not a check's made-up ones
            _log_placement(size, self.device, self.is_resident)

    def _upload(self, names: list[str], sample: np.ndarray) -> None:
        table = self.device.xp.empty((len(names), *sample.shape), sample.dtype)
        for start in range(0, len(names), ROWS_PER_UPLOAD):
            rows = slice(start, start + ROWS_PER_UPLOAD)
            pinned = self.fetch(names[rows])
            table[rows].set(pinned)
            self.device.synchronize()  # `set` neither waits nor keeps the buffer, which later rows reuse
        self._resident = table
        self._rows = {name: row for row, name in enumerate(names)}

    @property
    def is_resident(self) -> bool:
        return self._resident is not None

    def leave_the_device(self) -> bool:
        """Stream from now on. Return whether that has freed any memory."""
        was_resident = self.is_resident
        self._resident = None
        return was_resident

    def fetch(self, names: Sequence[str]) -> np.ndarray:
        """The host's part of the work, which another thread may do ahead of time."""
        if self._resident is None:
            grids = [self.store[self.digests[name]] for name in names]
            return np.stack(grids, out=self._host_buffer((len(grids), *grids[0].shape), grids[0].dtype))
        return np.array([self._rows[name] for name in names])

    def _host_buffer(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """For a GPU it is pinned, so that CuPy sends it without another copy and without waiting."""
        if self.device.gpu is None:
            return np.empty(shape, dtype)
        with cuda.cupy.cuda.Device(self.device.gpu):  # a new thread would open GPU 0
            return cuda.cupyx.empty_pinned(shape, dtype)

    def place(self, fetched: np.ndarray) -> Array:
        """(n, regions, channels) in float32."""
        moved = self.device.xp.asarray(fetched)
        return self.backend.to_float32(self._resident.take(moved, axis=0) if self.is_resident else moved)

    def __getitem__(self, names: Sequence[str]) -> Array:
        return self.place(self.fetch(names))
