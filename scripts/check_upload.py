#!/usr/bin/env python3
"""Compares the features on a device with the cache, while other processes keep that device busy.

scripts/check_upload.py [DEVICE]

A copy to a GPU is asynchronous, and waits longest on a shared card. So that is where a host buffer which is
reused too early gives images the wrong features.
"""

import json
import multiprocessing
import os
import sys
import tempfile
from multiprocessing.synchronize import Barrier

import numpy as np

from repro.backend import Backend
from repro.framework import choose_device, to_host
from repro.vision.feature_cache import ROWS_PER_UPLOAD, FeatureStore, FeatureTable

CHUNKS = 12
UPLOADS = 4
OTHER_PROCESSES = 3
GRID = 49, 2048


def keep_busy(request: str, begun: Barrier) -> None:
    """Both of a card's queues: that of kernels, and that of copies."""
    device = choose_device(request)
    on_host = np.ones((4096, 4096), np.float32)
    begun.wait()
    while True:
        for _ in range(4):
            matrix = device.xp.asarray(on_host)
            matrix @ matrix
        device.synchronize()


def wrong_rows(features: FeatureTable, chunks: list[list[str]]) -> int:
    batches = [features[names] for names in chunks]
    return sum(
        not np.array_equal(row, features.store[name])
        for names, batch in zip(chunks, batches, strict=True)
        for name, row in zip(names, to_host(batch.astype(np.float16)), strict=True)
    )


def main(request: str = "gpu") -> int:
    backend = Backend(choose_device(request))
    context = multiprocessing.get_context("spawn")  # a forked process cannot use CUDA
    begun = context.Barrier(OTHER_PROCESSES + 1, timeout=120)
    others = [
        context.Process(target=keep_busy, args=(request, begun), daemon=True) for _ in range(OTHER_PROCESSES)
    ]
    for other in others:
        other.start()
    random = np.random.default_rng(0)
    chunks = [[f"{chunk}-{row}" for row in range(ROWS_PER_UPLOAD)] for chunk in range(CHUNKS)]
    digests = {name: name for names in chunks for name in names}
    with tempfile.TemporaryDirectory() as os.environ["REPRO_CACHE"]:
        store = FeatureStore("synthetic")
        for names in chunks:  # the bits of finite float16s
            store.add(
                names, random.integers(0x7C00, size=(len(names), *GRID), dtype=np.int16).view(np.float16)
            )
        begun.wait()
        resident = [wrong_rows(FeatureTable(store, digests, backend), chunks) for _ in range(UPLOADS)]
        streamed = wrong_rows(FeatureTable(store, digests, backend, resident=False), chunks)
    if not all(other.is_alive() for other in others):
        sys.exit("a process that should have kept the device busy has ended")
    print(json.dumps({"images": len(digests), "wrong_resident": resident, "wrong_streamed": streamed}))
    return int(any([*resident, streamed]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
