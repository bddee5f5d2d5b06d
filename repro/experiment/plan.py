"""Everything about a run that can be known before it starts: its jobs, its data and its inputs' hashes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from repro.data.corpus import SPLITS
from repro.data.folder import DataFolder
from repro.data.images import ImageFiles
from repro.data.scenes import scenes_folder
from repro.data.selection import Selection, SplitFile
from repro.data.tokenizers import LATEST_TOKENIZERS, TokenizerVersion, tokenizer_name
from repro.errors import InputError, advising
from repro.files import value_digest
from repro.metrics.cleaning import check_datasets
from repro.papers import PAPERS
from repro.papers.base import Corpus, CorpusSource, Job, Paper
from repro.settings import Recipe
from repro.vision.extraction import STORED, feature_fingerprint
from repro.vision.store import FeatureStore
from repro.vision.weights import locate_weights, remember_weights


@dataclass
class Plan:
    """Each property is worked out when it is first asked for, and raises InputError if it cannot be."""

    recipe: Recipe
    data: Path
    seeds: list[int] = field(default_factory=lambda: [0])
    tokenizer_version: TokenizerVersion = LATEST_TOKENIZERS  # a run keeps the one that it began with
    recorded_images: dict[str, str] | None = None  # in place of looking for the images and hashing them
    trial: bool = False  # only a few images of each split

    @property
    def paper(self) -> Paper:
        return PAPERS[self.recipe.paper]

    @cached_property
    def all_jobs(self) -> dict[str, Job]:
        return self.paper.jobs(self.recipe)

    @cached_property
    def jobs(self) -> list[Job]:
        """The chosen rows and what they need, each after what it needs."""
        rows = [name for name, job in self.all_jobs.items() if job.is_row]
        if unknown := [row for row in self.recipe.rows if row not in rows]:
            raise InputError(f"{self.recipe.name} has no row {unknown[0]!r}. Its rows are {', '.join(rows)}.")
        chosen = set(self.recipe.rows or rows)
        needed = chosen | {self.all_jobs[row].needs for row in chosen}
        return [job for name, job in self.all_jobs.items() if name in needed]

    @property
    def rows(self) -> list[str]:
        return [job.name for job in self.jobs if job.is_row]

    @property
    def dataset_keys(self) -> list[str]:
        return list(dict.fromkeys(key for job in self.jobs for key in job.datasets))

    @cached_property
    def folder(self) -> DataFolder:
        return DataFolder(scenes_folder(self.recipe.data.scenes) if self.recipe.data.scenes else self.data)

    @cached_property
    def images(self) -> ImageFiles:
        return ImageFiles(self.folder, self.recipe)

    @cached_property
    def corpus(self) -> Corpus:
        present = (self.recorded_images or self.images) if self.recipe.data.images == "present" else None
        text, tokenizers = self.recipe.text, {}
        for language in self.recipe.data.languages:
            setting = text.tokenizers.get(language, text.tokenizer)
            tokenizers[language] = tokenizer_name(setting, self.tokenizer_version)
        listed = SplitFile(self.folder.require(self.recipe.split.file)) if self.recipe.split.file else None
        source = CorpusSource(self.folder, Selection(present, listed, self.trial), tokenizers)
        corpus = self.paper.read(self.recipe, self.dataset_keys, source)
        if self.trial:
            corpus.not_the_papers.insert(0, "this is a trial, on a few of the images")
        elif listed:
            corpus.not_the_papers.append("split.file chooses its images")
        return corpus

    @cached_property
    def text_warnings(self) -> list[str]:
        tested = {key for job in self.jobs if job.is_row for key in job.tests.values()}
        return check_datasets(self.corpus.datasets, tested, self.recipe)

    @property
    def image_names(self) -> Sequence[str]:
        datasets = self.corpus.datasets.values()
        return list(
            dict.fromkeys(name for data in datasets for split in SPLITS for name in data.images(split))
        )

    @cached_property
    def image_digests(self) -> dict[str, str]:
        return self.recorded_images or self.images.digests(self.image_names)

    @cached_property
    def weights(self) -> Path | None:
        vision = self.recipe.vision
        with advising("Or give other weights: --set vision.weights=NAME_OR_FILE."):
            return None if vision.features else locate_weights(vision.weights, self.data)

    @cached_property
    def weights_digest(self) -> str:
        return STORED if self.recipe.vision.features else remember_weights(self.weights)

    @cached_property
    def inputs(self) -> dict[str, str]:
        """The hashes of the weights, and of each data set's captions and images, in their order."""
        digests = {"weights": self.weights_digest}
        for key, data in self.corpus.datasets.items():
            images = [[self.image_digests[name] for name in data.images(split)] for split in SPLITS]
            digests |= {f"captions {key}": data.digest(), f"images {key}": value_digest(images)}
        return digests

    def inputs_of(self, keys: Iterable[str]) -> dict[str, str]:
        names = ["weights", *(f"{kind} {key}" for key in keys for kind in ("captions", "images"))]
        return {name: self.inputs[name] for name in names}

    @cached_property
    def store(self) -> FeatureStore:
        return FeatureStore(feature_fingerprint(self.recipe.vision, self.weights_digest))

    def images_without_features(self) -> dict[str, str]:
        """By content hash, a name. Another process may be filling the cache, so it looks anew each time."""
        self.store.refresh()
        return {digest: name for name, digest in self.image_digests.items() if digest not in self.store}

    def afresh(self) -> "Plan":
        """The same plan, with nothing worked out yet."""
        return replace(self)
