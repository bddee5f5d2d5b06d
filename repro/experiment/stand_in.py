"""Made-up captions of the paper's sizes, for timing a run whose data is not here."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from repro.data.corpus import SPLITS, Dataset
from repro.experiment.plan import Plan
from repro.files import configs_folder
from repro.papers.base import Corpus
from repro.recipe import read_toml
from repro.records import Record, validated


class DataSize(Record):
    images: list[int]
    captions: int
    words: int
    length: float


def paper_sizes(paper: str) -> dict[str, DataSize]:
    path = configs_folder() / "sources" / "sizes.toml"
    return validated(dict[str, DataSize], read_toml(path)[paper], path)


def _dataset(key: str, language: str, size: DataSize, share: float, min_count: int) -> Dataset:
    """Words follow Zipf's law. The vocabulary is whole at any share of the images."""
    random, words = np.random.default_rng(0), [f"{key}{number}" for number in range(size.words)]
    zipf, splits = 1 / np.arange(1, size.words + 1) ** 1.1, {}
    for split, whole in zip(SPLITS, size.images, strict=True):
        shape = max(2, round(whole * share)), size.captions
        lengths = np.clip(random.gamma(10, size.length / 10, shape), 4, 40).round().astype(int)
        drawn = (words[i] for i in random.choice(size.words, lengths.sum(), p=zipf / zipf.sum()).tolist())
        splits[split] = {
            f"{split}{image}": [list(islice(drawn, length)) for length in row]
            for image, row in enumerate(lengths.tolist())
        }
    return _WithVocabulary(language, splits, {}, 0, "whitespace", [words] * min_count)


@dataclass(frozen=True)
class _WithVocabulary(Dataset):
    every_word: list[list[str]]

    def training_captions(self) -> list[list[str]]:
        """Only vocabularies are built from these."""
        return self.every_word


def with_stand_in(plan: Plan, share: float = 1.0) -> Plan:
    plan, sizes = plan.afresh(), paper_sizes(plan.recipe.paper)
    languages = {key: language for job in plan.all_jobs.values() for language, key in job.tests.items()}
    min_count = plan.recipe.text.min_count
    plan.corpus = Corpus(
        {key: _dataset(key, languages[key], sizes[key], share, min_count) for key in plan.dataset_keys}
    )
    return plan
