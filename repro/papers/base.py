"""What a run asks of a paper."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from repro.data.corpus import SPLITS, Dataset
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


@dataclass(frozen=True, eq=False)
class Job:
    """One model and one seed: it is trained, captions the test images, and is scored."""

    name: str
    seed: int
    recipe: Any  # a variant's has its changes
    network: type[Chain]
    tests: dict[str, str]  # each language that it writes, and the key of that language's data set
    also_reads: tuple[str, ...] = ()
    upstream: "Job | None" = None  # the job whose model becomes a part of this one's
    stream: str = ""  # names its random numbers, if they are those of another job
    is_row: bool = True
    base: "Job | None" = None  # of a variant
    trains: bool = True  # false if it decodes with its base's model

    def __str__(self) -> str:
        return f"{self.name}, seed {self.seed}"

    @property
    def datasets(self) -> list[str]:
        return [*self.tests.values(), *self.also_reads]

    @property
    def needs(self) -> "Job | None":
        """The job that must finish before this one starts."""
        return self.upstream if self.trains else self.base

    def random(self, epoch: int) -> np.random.Generator:
        """Return an epoch's random numbers. Epoch 0 has those of the initialisation.

        They do not depend on what ran before, so resuming changes nothing. Jobs that are compared with each
        other share them, so that they differ only in what is compared.
        """
        return np.random.default_rng([self.seed, zlib.crc32((self.stream or self.name).encode()), epoch])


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
    warnings: list[str] = field(default_factory=list)  # of text that the tokenizers or the scorer mistreat

    @property
    def image_names(self) -> list[str]:
        each = (data.images(split) for data in self.datasets.values() for split in SPLITS)
        return list(dict.fromkeys(name for names in each for name in names))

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
        """Caption the test images, by language and diagnostic. The diagnostic "" goes into the table."""

    def test_losses(self) -> dict[str, float]:
        """Measure the diagnostics that read the test set's references."""
        return {}


class Paper(ABC):
    name: str
    recipe_type: type[Recipe]
    reported_type: type[Reported]
    probes: list[list[str]]  # tiny settings under which its networks are fingerprinted

    @cached_property
    def reported(self) -> Reported:
        path = configs_folder() / "reported" / f"{self.name}.toml"
        return validated(self.reported_type, read_toml(path), path, "Restore it.")

    @abstractmethod
    def jobs(self, recipe: Any, seed: int) -> dict[str, Job]:
        """Return the paper's rows in the table's order, each after whatever it needs."""

    @abstractmethod
    def text_files(self, recipe: Any, keys: Collection[str]) -> list[list[str]]:
        """The files that these data sets are read from, each with the names that it may have."""

    @abstractmethod
    def read(self, recipe: Any, keys: Collection[str], source: CorpusSource) -> Corpus: ...

    @abstractmethod
    def vocabularies(self, job: Job, datasets: Mapping[str, Dataset]) -> dict[str, Vocabulary]: ...

    @abstractmethod
    def captioner(self, job: Job, vocabularies: dict[str, Vocabulary], channels: int) -> Captioner:
        """Build the job's network, initialised from its random numbers."""

    @abstractmethod
    def task(self, job: Job, captioner: Any, data: TrainingData, upstream: Any) -> CaptionTask:
        """`upstream` is the captioner of the job's upstream model, or None if training is over."""

    def reads_whole_image_set(self, keys: Collection[str]) -> bool:
        """Whether one zip of all images is a better download than the needed ones singly."""
        return True

    @abstractmethod
    def claims(self, recipe: Any) -> list[Claim]:
        """The paper's claims, about this recipe's languages."""

    def attention_examples(
        self,
        recipe: Any,
        datasets: Mapping[str, Dataset],
        load: Callable[[str], Any],
        features: Callable[[Sequence[str]], Array],
    ) -> list[AttentionExample]:
        """Gather the paper's figure of attention. `load(row)` gives a trained captioner, or None."""
        return []
