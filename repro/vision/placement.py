"""Whether the features stay on a GPU or are streamed, and whether the host's memory can cache the stream."""

from pathlib import Path, PurePosixPath

import psutil

from repro.framework import Device
from repro.progress import PUBLIC, log, size_text

# Left for training, or half of a smaller memory. Paper 2 peaks at 4.8 GB under --ops stock.
WORKING_BYTES = 6e9
OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: cgroup v2, and v1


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


def log_placement(size: int, device: Device, resident: bool) -> None:
    if resident:
        log.info(f"{size_text(size)} of features are resident on {device}")
        return
    why = "" if device.gpu is None else f", since the job has {size_text(device.free_bytes())} on {device}"
    log.info(f"{size_text(size)} of features are streamed from the cache{why}")
    warn_if_uncached(size)
