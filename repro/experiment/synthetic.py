"""Made-up features and captions, on which a job is checked and timed before its real ones are there."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from repro.backend import Backend
from repro.data.corpus import SPLITS, Dataset
from repro.files import configs_folder
from repro.papers import PAPERS, all_jobs, untrained
from repro.papers.base import CaptionTask, Corpus, Job, TrainingData
from repro.recipe import read_toml
from repro.records import Record, validated
from repro.settings import Recipe, Vision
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


def sample_task(
    job: Job, datasets: Mapping[str, Dataset], backend: Backend, batches: int
) -> tuple[CaptionTask, TrainingData]:
    """Build the job at its real sizes, on a few batches with random features. Nothing is written."""
    sample = {
        key: _first_images(datasets[key], batches * job.recipe.train.batch_size) for key in job.datasets
    }
    grids = {str(row): grid for row, grid in enumerate(random_features(job.recipe.vision, DISTINCT_FEATURES))}
    rows = {name: str(i % len(grids)) for i, name in enumerate(Corpus(sample).image_names)}
    data = TrainingData(job.recipe, sample, FeatureTable(grids, rows, backend))
    upstream = untrained(job.upstream, datasets, backend) if job.upstream else None
    return PAPERS[job.recipe.paper].task(job, untrained(job, datasets, backend), data, upstream), data


class DataSize(Record):
    images: list[int]
    captions: int
    words: int
    length: float


def paper_sizes(paper: str) -> dict[str, DataSize]:
    path = configs_folder() / "sources" / "sizes.toml"
    return validated(dict[str, DataSize], read_toml(path)[paper], path)


@dataclass(frozen=True)
class _WithVocabulary(Dataset):
    every_word: list[list[str]]

    def training_captions(self) -> list[list[str]]:
        """Only vocabularies are built from these."""
        return self.every_word


def _dataset(key: str, language: str, size: DataSize, share: float, min_count: int) -> Dataset:
    """Draw words by Zipf's law. The vocabulary is whole at any share of the images."""
    random = np.random.default_rng(0)
    words = [f"{key}{number}" for number in range(size.words)]
    zipf = 1 / np.arange(1, size.words + 1) ** 1.1
    splits = {}
    for split, whole in zip(SPLITS, size.images, strict=True):
        shape = max(2, round(whole * share)), size.captions
        lengths = np.clip(random.gamma(10, size.length / 10, shape), 4, 40).round().astype(int)
        drawn = (words[i] for i in random.choice(size.words, lengths.sum(), p=zipf / zipf.sum()).tolist())
        splits[split] = {
            f"{split}{image}": [list(islice(drawn, length)) for length in row]
            for image, row in enumerate(lengths.tolist())
        }
    return _WithVocabulary(language, splits, {}, 0, "whitespace", [words] * min_count)


def synthetic_corpus(recipe: Recipe, keys: list[str], share: float = 1.0) -> Corpus:
    """Make up these data sets at that share of the paper's sizes."""
    sizes = paper_sizes(recipe.paper)
    languages = {key: language for job in all_jobs(recipe).values() for language, key in job.tests.items()}
    min_count = recipe.text.min_count
    return Corpus({key: _dataset(key, languages[key], sizes[key], share, min_count) for key in keys})
