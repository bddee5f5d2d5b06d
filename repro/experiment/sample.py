"""A job at its real sizes, cut down to a few batches, which needs no extracted feature and writes nothing."""

from dataclasses import replace
from itertools import islice

import numpy as np

from repro.backend import Backend
from repro.data.corpus import Dataset
from repro.experiment.jobs import untrained
from repro.experiment.plan import Plan
from repro.papers.base import CaptionTask, Job, TrainingData
from repro.settings import Vision
from repro.vision.extraction import storage_type
from repro.vision.table import FeatureTable
from repro.vision.weights import ARCHITECTURES

DISTINCT_FEATURES = 7
OTHER_IMAGES = 2  # in the validation and test splits


def random_features(vision: Vision, count: int) -> np.ndarray:
    shape = count, vision.grid**2, ARCHITECTURES[vision.architecture].channels
    return np.random.default_rng(0).random(shape, np.float32).astype(storage_type(vision))


def _first_images(data: Dataset, count: int) -> Dataset:
    splits = {
        split: dict(islice(members.items(), count if split == "train" else OTHER_IMAGES))
        for split, members in data.splits.items()
    }
    return replace(data, splits=splits)


def sample_task(plan: Plan, job: Job, backend: Backend, batches: int) -> tuple[CaptionTask, TrainingData]:
    """The captions are real, and the features random. Equal arguments give equal tasks."""
    images = batches * plan.recipe.train.batch_size
    datasets = {key: _first_images(plan.corpus.datasets[key], images) for key in job.datasets}
    stored = {
        str(row): grid for row, grid in enumerate(random_features(plan.recipe.vision, DISTINCT_FEATURES))
    }
    names = (name for data in datasets.values() for split in data.splits for name in data.images(split))
    features = FeatureTable(stored, {name: str(i % len(stored)) for i, name in enumerate(names)}, backend)
    data = TrainingData(plan.recipe, datasets, features)
    upstream = untrained(plan, plan.all_jobs[job.needs], 0, backend) if job.needs else None
    return plan.paper.task(job, untrained(plan, job, 0, backend), data, upstream), data
