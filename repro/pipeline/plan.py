"""Everything about a run that can be known before it starts: its jobs, its data and its inputs' hashes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from repro.data.corpus import SPLITS
from repro.data.folder import DataFolder
from repro.data.images import ImageFiles
from repro.data.scenes import scenes_folder
from repro.errors import InputError
from repro.papers import PAPERS
from repro.papers.base import Corpus, Job, Paper
from repro.recipe.settings import Recipe
from repro.vision.extraction import STORED
from repro.vision.weights import locate_weights, remember_weights


@dataclass
class Plan:
    """Each property is worked out when it is first asked for, and raises InputError if it cannot be."""

    recipe: Recipe
    data: Path
    seeds: int = 1
    _recalled: dict[str, str] | None = None

    def recall_images(self, digests: dict[str, str]) -> None:
        """Take the images from a run's record, in place of looking for them and hashing them."""
        self._recalled = digests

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
        present = (self._recalled or self.images) if self.recipe.data.images == "present" else None
        return self.paper.read(self.recipe, self.dataset_keys, self.folder, present)

    @property
    def image_names(self) -> Sequence[str]:
        datasets = self.corpus.datasets.values()
        return list(
            dict.fromkeys(name for data in datasets for split in SPLITS for name in data.images(split))
        )

    @cached_property
    def image_digests(self) -> dict[str, str]:
        return self._recalled or self.images.digests(self.image_names)

    @cached_property
    def weights(self) -> Path | None:
        return None if self.recipe.vision.features else locate_weights(self.recipe.vision.weights, self.data)

    @cached_property
    def weights_digest(self) -> str:
        return STORED if self.recipe.vision.features else remember_weights(self.weights)
