#!/usr/bin/env python3
"""Runs the real training code on synthetic data of the papers' sizes.

scripts/full_size.py project [--device D] [--steps N]    each part of an epoch, and from them a whole table
scripts/full_size.py share [--device D] [--steps N]      updates a second, of 1, 4 and 8 jobs on one GPU
scripts/full_size.py stream [--images N] [--steps N]     private memory while grids stream from the cache
scripts/full_size.py self-check [--device D]             fused against stock, for each paper's last row
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil

from repro.backend import Backend
from repro.errors import InputError
from repro.experiment.estimate import plan_without_data
from repro.experiment.execution import share_gpus, worker_environment
from repro.experiment.plan import Plan, open_experiment
from repro.experiment.self_check import run_checks, self_check
from repro.experiment.synthetic import paper_sizes, random_features, synthetic_corpus
from repro.framework import Device, choose_device
from repro.ops.backend import FusedBackend
from repro.papers import PAPERS, all_jobs, load_recipe, new_task
from repro.store.folder import JobFolder
from repro.store.records import Epoch
from repro.training.checkpoint import Checkpoint
from repro.training.loop import make_optimizer, run_updates
from repro.training.task import Task
from repro.vision.extraction import IMAGES_PER_SHARD
from repro.vision.feature_cache import FeatureStore, FeatureTable, fits_on_gpu

DISTINCT_GRIDS = 256
DECODED_TOKENS = 20  # a model that is hardly trained would write 50 tokens every time
WARM_UP_STEPS = 8
SHARED_JOBS = 1, 4, 8
SHARED_JOBS_DATA = 0.02  # of the paper's


def synthetic_plan(name: str, share: float) -> Plan:
    experiment = open_experiment(
        load_recipe(name, [f"decode.max_length={DECODED_TOKENS}", "train.epochs=1"]), Path(os.devnull)
    )
    return plan_without_data(experiment, synthetic_corpus(experiment.recipe, experiment.dataset_keys, share))


def synthetic_features(plan: Plan, backend: Backend) -> FeatureTable:
    grids = {str(row): grid for row, grid in enumerate(random_features(plan.recipe.vision, DISTINCT_GRIDS))}
    rows = {name: str(i % len(grids)) for i, name in enumerate(plan.corpus.image_names)}
    return FeatureTable(grids, rows, backend)


def time_an_epoch(task: Task, steps: int) -> dict[str, float]:
    """Return the seconds of each part. Each runs twice, so that no compiling is timed."""
    random = np.random.default_rng(0)
    adam = make_optimizer(task)
    batches = task.batches(1, random)
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Checkpoint(JobFolder(Path(folder)), adam, "")
        entry = Epoch(epoch=1, updates=1, losses={}, validation={"cider": 0}, seconds=0, ops="fused")
        for timed in batches[:WARM_UP_STEPS], batches[:steps]:
            parts: dict[str, Callable[[], object]] = {
                "batches": partial(task.batches, 1, random),
                "updates": partial(run_updates, task, adam, timed, random),
                "validation": task.validate,
                "checkpoint": partial(checkpoint.add_epoch, entry, lambda entry: None),
                "writing": partial(checkpoint.check_writer, wait=True),
            }
            for name, work in parts.items():
                began = time.perf_counter()
                work()
                seconds[name] = time.perf_counter() - began
    seconds["updates"] *= len(batches) / len(timed)
    return seconds


def project(name: str, backend: Backend, share: float, steps: int) -> dict[str, Any]:
    plan = synthetic_plan(name, share)
    features = synthetic_features(plan, backend)
    jobs = {
        job.name: time_an_epoch(new_task(job, plan.corpus.datasets, features), steps) for job in plan.jobs
    }
    epochs = [  # a thread writes the checkpoint during the next epoch
        each["checkpoint"]
        + max(each["writing"], (each["batches"] + each["updates"] + each["validation"]) / share)
        for each in jobs.values()
    ]
    minutes = sum(epochs) * load_recipe(name).train.epochs / 60
    return {"share": share, "epoch_seconds": jobs, "minutes_without_early_stopping": minutes}


def timed_job(name: str, device: Device, steps: int, ready: Barrier, rates: "Queue[float]") -> None:
    """Train the paper's last row. Its features are streamed if the paper's would not fit its share."""
    choose_device(str(device))
    plan = synthetic_plan(name, SHARED_JOBS_DATA)
    features = synthetic_features(plan, FusedBackend(device))
    size = random_features(plan.recipe.vision, 1).nbytes * len(plan.corpus.image_names) / SHARED_JOBS_DATA
    if not fits_on_gpu(int(size), device):
        features.leave_the_device()
    task = new_task(plan.jobs[-1], plan.corpus.datasets, features)
    random = np.random.default_rng(0)
    adam = make_optimizer(task)
    batches = list(islice(cycle(task.batches(1, random)), steps))
    run_updates(task, adam, batches[:WARM_UP_STEPS], random)
    ready.wait()
    began = time.perf_counter()
    run_updates(task, adam, batches, random)
    rates.put(steps / (time.perf_counter() - began))


def share_a_gpu(request: str, steps: int) -> dict[str, dict[int, float]]:
    """Return the updates a second of all jobs together, which get the GPU and MPS as under --jobs."""
    context = multiprocessing.get_context("spawn")
    found: dict[str, dict[int, float]] = {name: {} for name in PAPERS}
    for count in SHARED_JOBS:
        devices = share_gpus(request, count)
        with (
            worker_environment(devices) as environment,
            patch.dict(os.environ, environment, OMP_NUM_THREADS="1"),
        ):
            for name in PAPERS:
                ready, rates = context.Barrier(count), context.Queue()
                jobs = [
                    context.Process(target=timed_job, args=(name, device, steps, ready, rates), daemon=True)
                    for device in devices
                ]
                for job in jobs:
                    job.start()
                found[name][count] = count * min(rates.get(timeout=120) for _ in jobs)
                for job in jobs:
                    job.join()
    return found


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
    parser.add_argument("what", choices=["project", "share", "stream", "self-check"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--ops", choices=["fused", "stock"], default="fused")
    parser.add_argument("--share", type=float, default=1.0, help="of each split that is made up")
    parser.add_argument("--images", type=int, default=31_014)
    parser.add_argument("--steps", type=int, default=10, help="the updates that are timed")
    arguments = parser.parse_args()
    try:
        backend = (FusedBackend if arguments.ops == "fused" else Backend)(choose_device(arguments.device))
    except InputError as error:
        parser.error(str(error))
    if arguments.what == "stream":
        print(json.dumps(stream(backend, arguments.images, arguments.steps)))
    elif arguments.what == "share":
        print(json.dumps(share_a_gpu(str(backend.device), arguments.steps)))
    elif arguments.what == "self-check":
        print(json.dumps({name: check(name, backend.device) for name in PAPERS}))
    else:
        print(json.dumps({name: project(name, backend, arguments.share, arguments.steps) for name in PAPERS}))


if __name__ == "__main__":
    main()
