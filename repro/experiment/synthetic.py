"""Made-up features and captions, on which a job is checked and timed before its real ones are there."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from repro.backend import Backend
from repro.data.corpus import SPLITS, Dataset
from repro.files import configs_folder
from repro.papers import all_jobs, new_task
from repro.papers.base import Corpus
from repro.recipe import read_toml
from repro.records import Record, validated
from repro.settings import Recipe, Vision
from repro.training.task import Job, Task
from repro.vision.extraction import storage_type
from repro.vision.feature_cache import FeatureTable
from repro.vision.weights import ARCHITECTURES

DISTINCT_FEATURES = 7
OTHER_IMAGES = 2  # in the validation and test splits


def random_features(vision: Vision, count: int) -> np.ndarray:
    shape = count, vision.grid**2, ARCHITECTURES[vision.architecture].channels
    return np.random.default_rng(0).random(shape, np.float32).astype(storage_type(vision))


@dataclass(frozen=True)
class _WithVocabulary(Dataset):
    """A data set whose vocabulary is built from other captions than its own."""

    vocabulary_from: list[list[str]]

    def training_captions(self) -> list[list[str]]:
        return self.vocabulary_from


def _first_images(data: Dataset, count: int) -> Dataset:
    """Cut the data set down, and keep its whole vocabulary."""
    splits = {
        split: dict(islice(members.items(), count if split == "train" else OTHER_IMAGES))
        for split, members in data.splits.items()
    }
    return _WithVocabulary(data.language, splits, data.ids, 0, data.tokenizer, data.training_captions())


def sample_task(job: Job, datasets: Mapping[str, Dataset], backend: Backend, batches: int) -> Task:
    """Build the job at its real sizes, on a few batches with random features. Nothing is written."""
    images = batches * job.recipe.train.batch_size
    sample = {key: _first_images(datasets[key], images) for key in job.datasets}
    grids = {str(row): grid for row, grid in enumerate(random_features(job.recipe.vision, DISTINCT_FEATURES))}
    rows = {name: str(i % len(grids)) for i, name in enumerate(Corpus(sample).image_names)}
    return new_task(job, sample, FeatureTable(grids, rows, backend))


class DataSize(Record):
    images: list[int]
    captions: int
    words: int
    length: float


def paper_sizes(paper: str) -> dict[str, DataSize]:
    path = configs_folder() / "sources" / "sizes.toml"
    return validated(dict[str, DataSize], read_toml(path)[paper], path)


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
