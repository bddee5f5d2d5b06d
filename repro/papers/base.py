"""What the pipeline asks of a paper."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from repro.data.corpus import Dataset
from repro.data.folder import DataFolder
from repro.data.selection import Selection
from repro.data.vocabulary import Vocabulary
from repro.files import configs_folder
from repro.framework import Array, Chain
from repro.models.decoder import Stepper
from repro.papers.reported import Reported
from repro.recipe import read_toml
from repro.records import validated
from repro.settings import Decode, Recipe
from repro.store.figures import AttentionExample
from repro.store.paper import Claim
from repro.store.records import DataCheck
from repro.training.captions import Caption
from repro.training.task import Task
from repro.vision.table import FeatureTable

Words = Sequence[str]


@dataclass(frozen=True)
class Job:
    """One model to train, for each seed."""

    name: str
    tests: dict[str, str]  # each language that it writes, and the key of that language's data set
    also_reads: tuple[str, ...] = ()
    needs: str | None = None  # the job whose model it builds on
    is_row: bool = True
    kind: str = ""  # jobs of one kind run the same code

    @property
    def datasets(self) -> list[str]:
        return [*self.tests.values(), *self.also_reads]


@dataclass(frozen=True)
class CorpusSource:
    folder: DataFolder
    selection: Selection
    tokenizers: Mapping[str, str]  # by language


@dataclass
class Corpus:
    datasets: dict[str, Dataset] = field(default_factory=dict)
    not_the_papers: list[str] = field(default_factory=list)  # why this is not all of the paper's data
    from_the_papers: bool = False  # whether it is some of that, at least
    checks: list[DataCheck] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def check(self, what: str, ours: int, theirs: int, cause: str) -> None:
        self.checks.append(
            DataCheck(what=what, ours=ours, theirs=theirs, cause=cause if ours != theirs else None)
        )


@dataclass
class TrainingData:
    recipe: Any
    datasets: Mapping[str, Dataset]
    features: FeatureTable

    def in_batches(
        self, images: Sequence[str], write: Callable[[Array, slice], list[Caption]]
    ) -> list[Caption]:
        """Call `write(features, which images)`, with as many images as keep attention's arrays small."""
        most, slots = (256, 10_000) if self.features.device.gpu is None else (2000, 150_000)
        size = int(np.clip(slots // (self.features.regions * self.recipe.decode.beam), 1, most))
        captions: list[Caption] = []
        while len(captions) < len(images):
            part = slice(len(captions), len(captions) + size)
            try:
                captions += write(self.features[images[part]], part)
            except MemoryError:
                if size == 1:
                    raise
                size //= 2
        return captions


class AttentionMaps(NamedTuple):
    """The attention of each step, padded to the longest caption and source."""

    regions: np.ndarray | None  # (images, steps, regions)
    source: np.ndarray | None = None  # (images, steps, the source's words and its end)
    source_words: Sequence[Words] = ()  # for a model that generates a sentence, and then reads it


class Captioner(ABC):
    """A network with its vocabularies: all that turns features into text."""

    network: Chain
    vocabularies: dict[str, Vocabulary]
    languages: list[str]

    @property
    def main_languages(self) -> list[str]:
        """Those that it was trained to write."""
        return self.languages

    @abstractmethod
    def stepper(self, features: Array, sources: Sequence[Words]) -> Stepper:
        """`sources` has a sentence for each image, for a model that reads one."""

    @abstractmethod
    def caption(self, features: Array, language: str, decode: Decode) -> list[Caption]: ...

    def attends_to_image(self, language: str) -> bool:
        return False

    def attention_maps(
        self, features: Array, language: str, captions: Sequence[Words], decode: Decode
    ) -> AttentionMaps:
        """Feed it these captions, and return what it attends to as it predicts each word."""
        raise NotImplementedError


class CaptionTask(Task):
    captioner: Captioner

    @abstractmethod
    def test(self) -> dict[tuple[str, str], list[Caption]]:
        """Captions of the test images, by language and variant. The variant "" goes into the table."""

    def test_losses(self) -> dict[str, float]:
        """On the test set's references, for the diagnostics."""
        return {}


class Paper(ABC):
    name: str
    recipe_type: type[Recipe]
    reported_type: type[Reported]

    @cached_property
    def reported(self) -> Reported:
        path = configs_folder() / "reported" / f"{self.name}.toml"
        return validated(self.reported_type, read_toml(path), path, "Restore it.")

    @abstractmethod
    def jobs(self, recipe: Any) -> dict[str, Job]:
        """Rows in the table's order, and whatever they need."""

    @abstractmethod
    def text_files(self, recipe: Any, keys: Collection[str]) -> list[list[str]]:
        """The files that these data sets are read from, each with the names that it may have."""

    @abstractmethod
    def read(self, recipe: Any, keys: Collection[str], source: CorpusSource) -> Corpus: ...

    @abstractmethod
    def captioner(
        self,
        recipe: Any,
        job: Job,
        vocabularies: dict[str, Vocabulary],
        channels: int,
        random: np.random.Generator,
    ) -> Captioner: ...

    @abstractmethod
    def vocabularies(
        self, recipe: Any, job: Job, datasets: Mapping[str, Dataset]
    ) -> dict[str, Vocabulary]: ...

    @abstractmethod
    def task(self, job: Job, captioner: Any, data: TrainingData, upstream: Any) -> CaptionTask:
        """`upstream` is the trained captioner of the job that this one needs, if any."""

    def reads_whole_image_set(self, keys: Collection[str]) -> bool:
        """Whether one zip of all images is a better download than the needed ones singly."""
        return True

    @abstractmethod
    def claims(self, recipe: Any) -> list[Claim]:
        """The paper's claims, about this recipe's languages."""

    def attention_examples(
        self, data: TrainingData, load: Callable[[str], Any], random: np.random.Generator
    ) -> list[AttentionExample]:
        """For a paper with a figure of attention. `load(row)` gives a trained captioner, or None."""
        return []
