"""The disk, memory and time that the rest of a run needs, from its sizes and a few timed steps."""

import time
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from repro.data.corpus import Dataset
from repro.papers.base import Captioner, Job, Materials
from repro.pipeline.jobs import Workshop, untrained
from repro.training.loop import make_optimizer, run_updates
from repro.vision.extraction import storage_type
from repro.vision.table import FeatureTable
from repro.vision.weights import ARCHITECTURES

TIMED_STEPS, TIMED_IMAGES = 2, 4
COPIES_ON_DISK = 5  # of the parameters: the checkpoint's four, and the model
COPIES_IN_MEMORY = 7  # and the gradient, and the copy that is being written
GRIDS_IN_MEMORY = 8  # of a batch's features, counting attention's activations
INTERPRETER_BYTES, METEOR_BYTES = 400e6, 2e9


@dataclass
class Needs:
    cache_bytes: int = 0
    run_bytes: int = 0
    host_bytes: int = 0
    gpu_bytes: int = 0
    scoring_bytes: int = 0
    feature_seconds: float = 0.0
    training_seconds: float = 0.0


def _sample(data: Dataset, images: int) -> Dataset:
    return replace(
        data, splits={split: dict(islice(members.items(), images)) for split, members in data.splits.items()}
    )


def _time_features(workshop: Workshop, names: list[str]) -> float:
    extractor, read = workshop.extractor, workshop.plan.images.read
    decoded = [
        extractor.decode(read(name), name)
        for name in names[: TIMED_IMAGES if workshop.device.gpu is None else 32]
    ]
    extractor(decoded[:1])  # loads the weights, and compiles the kernels
    began = time.perf_counter()
    extractor(decoded)
    return (time.perf_counter() - began) / len(decoded) * len(names)


def _time_updates(
    workshop: Workshop, job: Job, captioner: Captioner, blank: np.ndarray
) -> tuple[float, float]:
    """Seconds for the first epoch's updates and for a later one's."""
    plan, random = workshop.plan, np.random.default_rng(0)
    whole = {key: plan.corpus.datasets[key] for key in job.datasets}
    datasets = {
        key: _sample(data, (TIMED_STEPS + 1) * plan.recipe.train.batch_size) for key, data in whole.items()
    }
    names = {name: "" for data in datasets.values() for split in data.splits for name in data.images(split)}
    features = FeatureTable({"": blank}, names, workshop.device)
    upstream = untrained(plan, plan.all_jobs[job.needs], 0, workshop.device) if job.needs else None
    task = plan.paper.task(
        job, captioner, Materials(plan.recipe, datasets, features, workshop.device), upstream
    )
    adam, first, later = (
        make_optimizer(task, plan.recipe.train),
        task.batches(1, random),
        task.batches(2, random),
    )
    try:
        run_updates(task, adam, first[:1], features, random)
        began = time.perf_counter()
        run_updates(task, adam, first[:TIMED_STEPS], features, random)
    except FloatingPointError:  # training will report it, for this row alone
        return 0.0, 0.0
    step = (time.perf_counter() - began) / len(first[:TIMED_STEPS])
    in_whole, in_sample = (
        max(len(sets[k].training_pairs()) for k in job.tests.values()) for sets in (whole, datasets)
    )
    epoch = step * len(first) * in_whole / in_sample
    return epoch, epoch if len(later) == len(first) else step * len(later)


def estimate_needs(workshop: Workshop, timed: bool) -> Needs:
    plan, recipe, needs = workshop.plan, workshop.plan.recipe, Needs()
    vision, lacking = recipe.vision, list(workshop.images_without_features().values())
    blank = np.random.default_rng(0).random((vision.grid**2, ARCHITECTURES[vision.architecture].channels))
    blank = blank.astype(storage_type(vision))
    needs.cache_bytes = blank.nbytes * len(lacking)
    needs.scoring_bytes = int(METEOR_BYTES) * ("meteor" in recipe.score.metrics)
    if lacking and timed:
        needs.feature_seconds = _time_features(workshop, lacking)
    unfinished = workshop.unfinished()
    for name in dict.fromkeys(job.name for job, _ in unfinished):
        job = plan.all_jobs[name]
        captioner = untrained(plan, job, 0, workshop.device)
        size = 4 * captioner.network.count_params()
        working = COPIES_IN_MEMORY * size + GRIDS_IN_MEMORY * 4 * blank.size * recipe.train.batch_size
        needs.gpu_bytes = max(needs.gpu_bytes, working)
        needs.host_bytes = max(needs.host_bytes, int(INTERPRETER_BYTES) + working)
        first, later = _time_updates(workshop, job, captioner, blank) if timed else (0.0, 0.0)
        for done in (len(workshop.kept_epochs(job, seed)) for other, seed in unfinished if other is job):
            needs.run_bytes += size * (1 if done else COPIES_ON_DISK)
            needs.training_seconds += later * (recipe.train.epochs - max(done, 1)) + (0 if done else first)
    needs.run_bytes += needs.gpu_bytes // 2  # a checkpoint is there twice while it is replaced
    return needs
