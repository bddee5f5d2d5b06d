"""The disk, memory and time that the rest of a run needs, from its sizes and a few timed steps."""

import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from repro.backend import Backend
from repro.experiment.plan import Plan
from repro.experiment.sample import random_features, sample_task
from repro.experiment.state import RunState
from repro.files import cache_folder
from repro.metrics.scoring import java_bytes
from repro.papers.base import CaptionTask, Job, TrainingData
from repro.processes import blas_threads
from repro.settings import Vision
from repro.training.loop import make_optimizer, run_updates
from repro.vision.extraction import IMAGES_PER_BATCH, Extractor
from repro.vision.placement import fits_on_gpu

TIMED_STEPS, TIMED_IMAGES = 2, 4
COPIES_ON_DISK = 5  # of the parameters: the checkpoint's four, and the model
COPIES_IN_MEMORY = 7  # and the gradient, and the copy that is being written
GRIDS_IN_MEMORY = 8  # of a batch's features, counting attention's activations
INTERPRETER_BYTES = 400e6


@dataclass
class Needs:
    disk: list[tuple[Path, int]] = field(default_factory=list)  # the bytes that each folder will gain
    download_bytes: int = 0
    host_bytes: int = 0
    gpu_bytes: int = 0
    scoring_bytes: int = 0
    streamed_bytes: int = 0  # of features that will not stay on a GPU
    feature_seconds: float = 0.0
    training_seconds: float = 0.0

    def __add__(self, other: "Needs") -> "Needs":
        """Of one run after the other."""
        return Needs(
            self.disk + other.disk,
            self.download_bytes + other.download_bytes,
            max(self.host_bytes, other.host_bytes),
            max(self.gpu_bytes, other.gpu_bytes),
            max(self.scoring_bytes, other.scoring_bytes),
            max(self.streamed_bytes, other.streamed_bytes),
            self.feature_seconds + other.feature_seconds,
            self.training_seconds + other.training_seconds,
        )


def _seconds_per_image(vision: Vision, backend: Backend) -> float:
    """Seeded weights take as long as trained ones, and noise as long as a photograph."""
    count = max(TIMED_IMAGES, blas_threads()) if backend.device.gpu is None else IMAGES_PER_BATCH
    extractor = Extractor(vision, None, backend)
    pixels = list(
        np.random.default_rng(0).integers(256, size=(count, vision.size, vision.size, 3), dtype=np.uint8)
    )
    extractor(pixels[:1])  # builds the network, and compiles the kernels
    began = time.perf_counter()
    extractor(pixels)
    return (time.perf_counter() - began) / count


def _time_updates(
    plan: Plan, job: Job, task: CaptionTask, sample: TrainingData, backend: Backend
) -> tuple[float, float]:
    """Seconds for the first epoch's updates and for a later one's."""
    optimizer, random = make_optimizer(task, plan.recipe.train, backend), np.random.default_rng(0)
    first, later = task.batches(1, random), task.batches(2, random)
    try:
        run_updates(task, optimizer, first[:1], sample.features, random)
        began = time.perf_counter()
        run_updates(task, optimizer, first[:TIMED_STEPS], sample.features, random)
    except FloatingPointError:  # training will report it, for this row alone
        return 0.0, 0.0
    step = (time.perf_counter() - began) / len(first[:TIMED_STEPS])
    in_whole, in_sample = (
        max(len(datasets[key].training_pairs()) for key in job.tests.values())
        for datasets in (plan.corpus.datasets, sample.datasets)
    )
    epoch = step * len(first) * in_whole / in_sample
    return epoch, epoch if len(later) == len(first) else step * len(later)


def estimate_needs(state: RunState, backend: Backend, timed: bool, images: int) -> Needs:
    """`images` is the number whose features are still to be extracted."""
    plan, recipe, needs = state.plan, state.plan.recipe, Needs()
    grid, run_bytes = random_features(recipe.vision, 1), 0
    needs.scoring_bytes = java_bytes(recipe.score.metrics)
    if images and timed and not recipe.vision.features:
        needs.feature_seconds = images * _seconds_per_image(recipe.vision, backend)
    unfinished, feature_bytes = state.unfinished(), grid.nbytes * len(plan.image_names)
    if unfinished and not fits_on_gpu(feature_bytes, backend.device):
        needs.streamed_bytes = feature_bytes
    for name in dict.fromkeys(job.name for job, _ in unfinished):
        job = plan.all_jobs[name]
        task, sample = sample_task(plan, job, backend, TIMED_STEPS + 1)
        if needs.streamed_bytes:
            sample.features.leave_the_device()
        size = 4 * task.network.count_params()
        working = COPIES_IN_MEMORY * size + GRIDS_IN_MEMORY * 4 * grid.size * recipe.train.batch_size
        needs.gpu_bytes = max(needs.gpu_bytes, working)
        needs.host_bytes = max(needs.host_bytes, int(INTERPRETER_BYTES) + working)
        first, later = _time_updates(plan, job, task, sample, backend) if timed else (0.0, 0.0)
        for done in (len(state.kept_epochs(job, seed)) for other, seed in unfinished if other is job):
            run_bytes += size * (1 if done else COPIES_ON_DISK)
            needs.training_seconds += later * (recipe.train.epochs - max(done, 1)) + (0 if done else first)
    run_bytes += needs.gpu_bytes // 2  # a checkpoint is there twice while it is replaced
    needs.disk = [(cache_folder(), grid.nbytes * images), (state.run.path, run_bytes)]
    return needs
