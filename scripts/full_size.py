#!/usr/bin/env python3
"""Runs the real training code on synthetic data of the papers' sizes.

scripts/full_size.py project [--device D] [--share S]    time for each whole table, from timed epochs
scripts/full_size.py stream [--images N] [--steps N]     private memory while grids stream from the cache
"""

import argparse
import json
import os
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from repro.backend import Backend
from repro.data.corpus import SPLITS, Dataset
from repro.errors import InputError
from repro.framework import choose_device
from repro.ops.backend import FusedBackend
from repro.papers import load_recipe
from repro.papers.base import CaptionTask, Corpus, Job, TrainingData
from repro.pipeline.jobs import untrained
from repro.pipeline.plan import Plan
from repro.preflight.sample import random_features
from repro.training.loop import TrainingJob, make_optimizer, run_updates, train
from repro.vision.extraction import IMAGES_PER_SHARD
from repro.vision.store import FeatureStore
from repro.vision.table import FeatureTable

# Images in each split; then for each data set its captions per image, words, and mean caption length.
SIZES: dict[str, tuple[tuple[int, int, int], dict[str, tuple[int, int, float]]]] = {
    "artificial-tokens": ((22_500, 2_000, 2_000), {"en": (5, 4_945, 10.5), "jp": (5, 6_095, 14.3)}),
    "cycle-attn": (
        (29_000, 1_014, 1_000),
        {"en": (1, 3_261, 11.9), "de": (1, 3_537, 11.1), "en+": (5, 7_471, 12.3)},
    ),
}
DISTINCT_GRIDS, DECODED_TOKENS = 256, 20  # a model that is hardly trained would write 50 tokens every time


def synthetic_plan(name: str, share: float) -> Plan:
    """The vocabularies are whole at any share of the images."""
    plan, random = (
        Plan(load_recipe(name, [f"decode.max_length={DECODED_TOKENS}"]), Path()),
        np.random.default_rng(0),
    )
    plan.corpus, (counts, sets) = Corpus(), SIZES[name]
    for key, (per_image, words, mean) in sets.items():
        zipf = np.cumsum(1 / np.arange(1, words + 1) ** 1.1)
        splits: dict[str, dict[str, list[list[str]]]] = {split: {} for split in SPLITS}
        for split, count in zip(SPLITS, counts, strict=True):
            for image in range(max(2, round(count * share))):
                lengths = np.clip(random.gamma(10, mean / 10, per_image), 4, 40).round().astype(int)
                captions = (np.searchsorted(zipf, random.random(length) * zipf[-1]) for length in lengths)
                splits[split][f"{split}{image}"] = [
                    [f"{key}{word}" for word in caption] for caption in captions
                ]
        plan.corpus.datasets[key] = Dataset(key.removesuffix("+"), splits, {}, 0, "whitespace")
    return plan


def make_task(plan: Plan, job: Job, features: FeatureTable, backend: Backend) -> CaptionTask:
    sets, every_word = SIZES[plan.recipe.paper][1], replace(plan)
    every_word.corpus = Corpus()
    for key, data in plan.corpus.datasets.items():
        words = [f"{key}{word}" for word in range(sets[key][1])]
        every_word.corpus.datasets[key] = replace(
            data, splits={"train": {"": [words] * plan.recipe.text.min_count}}
        )
    upstream = untrained(every_word, plan.all_jobs[job.needs], 0, backend) if job.needs else None
    training_data = TrainingData(plan.recipe, plan.corpus.datasets, features)
    return plan.paper.task(job, untrained(every_word, job, 0, backend), training_data, upstream)


def project(name: str, backend: Backend, share: float) -> dict[str, Any]:
    plan, jobs = synthetic_plan(name, share), {}
    grids = {str(row): grid for row, grid in enumerate(random_features(plan.recipe.vision, DISTINCT_GRIDS))}
    features = FeatureTable(grids, {n: str(i % len(grids)) for i, n in enumerate(plan.image_names)}, backend)
    for job in plan.jobs:
        task, random = make_task(plan, job, features, backend), np.random.default_rng(0)
        adam, batches = make_optimizer(task, plan.recipe.train, backend), task.batches(1, random)
        run_updates(task, adam, batches[:1], features, random)  # compiles the kernels
        task.validate()  # and writes the English, which a run does once
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            checkpoint = train(
                task,
                features,
                plan.recipe.train.model_copy(update={"epochs": 1}),
                backend,
                TrainingJob(Path(folder), job.name, 0),
            )
            whole, scaling = time.perf_counter() - began, checkpoint.history[0].seconds
        # Updates and validation grow with the data. Writing the checkpoint does not.
        jobs[job.name] = {"timed_seconds": whole, "epoch_seconds": scaling / share + max(0, whole - scaling)}
    minutes = sum(job["epoch_seconds"] for job in jobs.values()) * plan.recipe.train.epochs / 60
    peak = (
        None
        if backend.device.gpu is None
        else backend.device.xp.get_default_memory_pool().total_bytes() / 1e9
    )
    return {"share": share, "jobs": jobs, "minutes_without_early_stopping": minutes, "gpu_pool_gb": peak}


def stream(backend: Backend, images: int, steps: int) -> dict[str, Any]:
    plan, peak = synthetic_plan("cycle-attn", images / sum(SIZES["cycle-attn"][0])), [0]

    def watch() -> None:
        while True:
            memory = psutil.Process().memory_info()
            peak[0] = max(peak[0], memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.02)

    with tempfile.TemporaryDirectory() as os.environ["REPRO_CACHE"]:
        store, names, shard = (
            FeatureStore("synthetic"),
            plan.image_names,
            random_features(plan.recipe.vision, IMAGES_PER_SHARD),
        )
        for start in range(0, len(names), len(shard)):
            store.add(names[start : start + len(shard)], shard[: len(names) - start])
        threading.Thread(target=watch, daemon=True).start()
        features, random = (
            FeatureTable(store, {name: name for name in names}, backend),
            np.random.default_rng(0),
        )
        task = make_task(plan, plan.all_jobs["cycle-attn+"], features, backend)
        batches = task.batches(1, random)
        for batch in batches:  # a whole epoch's reading, without its hours of arithmetic
            features.fetch([example.image for example in batch])
        began = time.perf_counter()
        run_updates(task, make_optimizer(task, plan.recipe.train, backend), batches[:steps], features, random)
        seconds = (time.perf_counter() - began) / len(batches[:steps])
    return {
        "images": len(names),
        "cache_gb": len(names) * shard[0].nbytes / 1e9,
        "step_seconds": seconds,
        "peak_private_gb": peak[0] / 1e9,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["project", "stream"])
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
    else:
        print(json.dumps({name: project(name, backend, arguments.share) for name in SIZES}))


if __name__ == "__main__":
    main()
