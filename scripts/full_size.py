#!/usr/bin/env python3
"""Runs the real training code on synthetic data of the papers' sizes.

scripts/full_size.py project [--device D] [--share S]    time for each whole table, from timed epochs
scripts/full_size.py stream [--images N] [--steps N]     private memory while grids stream from the cache
scripts/full_size.py self-check [--device D]             fused against stock, for each paper's last row
"""

import argparse
import json
import os
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from repro.backend import Backend
from repro.errors import InputError
from repro.experiment.estimate import plan_without_data
from repro.experiment.plan import Plan, open_experiment
from repro.experiment.self_check import run_checks, self_check
from repro.experiment.synthetic import paper_sizes, random_features, synthetic_corpus
from repro.framework import Device, choose_device
from repro.ops.backend import FusedBackend
from repro.papers import PAPERS, all_jobs, load_recipe, new_task
from repro.store.folder import JobFolder
from repro.training.checkpoint import Checkpoint
from repro.training.loop import make_optimizer, run_updates, train
from repro.vision.extraction import IMAGES_PER_SHARD
from repro.vision.store import FeatureStore
from repro.vision.table import FeatureTable

DISTINCT_GRIDS, DECODED_TOKENS = 256, 20  # a model that is hardly trained would write 50 tokens every time


def synthetic_plan(name: str, share: float) -> Plan:
    experiment = open_experiment(
        load_recipe(name, [f"decode.max_length={DECODED_TOKENS}", "train.epochs=1"]), Path(os.devnull)
    )
    return plan_without_data(experiment, synthetic_corpus(experiment.recipe, experiment.dataset_keys, share))


def project(name: str, backend: Backend, share: float) -> dict[str, Any]:
    plan, jobs = synthetic_plan(name, share), {}
    grids = {str(row): grid for row, grid in enumerate(random_features(plan.recipe.vision, DISTINCT_GRIDS))}
    features = FeatureTable(
        grids, {n: str(i % len(grids)) for i, n in enumerate(plan.corpus.image_names)}, backend
    )
    for job in plan.jobs:
        task, random = new_task(job, plan.corpus.datasets, features), np.random.default_rng(0)
        adam, batches = make_optimizer(task), task.batches(1, random)
        run_updates(task, adam, batches[:1], random)  # compiles the kernels
        task.validate()  # and writes the English, which a run does once
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            checkpoint = Checkpoint(JobFolder(Path(folder)), make_optimizer(task), str(job))
            train(task, checkpoint, job.random, str(job))
            whole, scaling = time.perf_counter() - began, checkpoint.history[0].seconds
        # Updates and validation grow with the data. Writing the checkpoint does not.
        jobs[job.name] = {"timed_seconds": whole, "epoch_seconds": scaling / share + max(0, whole - scaling)}
    minutes = sum(job["epoch_seconds"] for job in jobs.values()) * load_recipe(name).train.epochs / 60
    peak = (
        None
        if backend.device.gpu is None
        else backend.device.xp.get_default_memory_pool().total_bytes() / 1e9
    )
    return {"share": share, "jobs": jobs, "minutes_without_early_stopping": minutes, "gpu_pool_gb": peak}


def stream(backend: Backend, images: int, steps: int) -> dict[str, Any]:
    plan, peak = synthetic_plan("cycle-attn", images / sum(paper_sizes("cycle-attn")["de"].images)), [0]

    def watch() -> None:
        while True:
            memory = psutil.Process().memory_info()
            peak[0] = max(peak[0], memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.02)

    with tempfile.TemporaryDirectory() as os.environ["REPRO_CACHE"]:
        store, names, shard = (
            FeatureStore("synthetic"),
            plan.corpus.image_names,
            random_features(plan.recipe.vision, IMAGES_PER_SHARD),
        )
        for start in range(0, len(names), len(shard)):
            store.add(names[start : start + len(shard)], shard[: len(names) - start])
        threading.Thread(target=watch, daemon=True).start()
        features, random = (
            FeatureTable(store, {name: name for name in names}, backend),
            np.random.default_rng(0),
        )
        task = new_task(all_jobs(plan.recipe)["cycle-attn+"], plan.corpus.datasets, features)
        batches = task.batches(1, random)
        for batch in batches:  # a whole epoch's reading, without its hours of arithmetic
            features.fetch([example.image for example in batch])
        adam = make_optimizer(task)
        run_updates(task, adam, batches[:1], random)  # fills the table of English attention
        began = time.perf_counter()
        run_updates(task, adam, batches[:steps], random)
        seconds = (time.perf_counter() - began) / len(batches[:steps])
    return {
        "images": len(names),
        "cache_gb": len(names) * shard[0].nbytes / 1e9,
        "step_seconds": seconds,
        "peak_private_gb": peak[0] / 1e9,
    }


def check(name: str, device: Device) -> str:
    plan = synthetic_plan(name, 0.1)
    result = self_check(device, run_checks(plan, plan.jobs[-1:], with_images=False))
    if not result.passed:
        sys.exit(f"{name}: {result.detail}")
    return result.detail


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["project", "stream", "self-check"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--ops", choices=["fused", "stock"], default="fused")
    parser.add_argument("--share", type=float, default=0.1, help="of each split that is timed")
    parser.add_argument("--images", type=int, default=31_014)
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()
    try:
        backend = (FusedBackend if arguments.ops == "fused" else Backend)(choose_device(arguments.device))
    except InputError as error:
        parser.error(str(error))
    if arguments.what == "stream":
        print(json.dumps(stream(backend, arguments.images, arguments.steps)))
    elif arguments.what == "self-check":
        print(json.dumps({name: check(name, backend.device) for name in PAPERS}))
    else:
        print(json.dumps({name: project(name, backend, arguments.share) for name in PAPERS}))


if __name__ == "__main__":
    main()
