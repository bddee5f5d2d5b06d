"""A job, and its task: the model with its data, as the training loop needs them."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from repro.data.corpus import Dataset
from repro.data.vocabulary import Vocabulary
from repro.errors import refuse_any
from repro.framework import Array, Chain, F, Variable, seeded
from repro.metrics.scoring import Validator
from repro.training.captions import Caption, Captioner
from repro.vision.feature_cache import FeatureTable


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
    also_scored_on: str = ""  # the data set of the model that this one is set beside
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


class Example(NamedTuple):
    image: str
    caption: np.ndarray
    helpers: tuple[np.ndarray, ...] = ()  # other sentences that the model reads


Batch = list[Example]


def shuffled_batches(examples: Sequence[Example], size: int, random: np.random.Generator) -> list[Batch]:
    """Make one pass over the examples. The last batch may be short."""
    order = random.permutation(len(examples))
    return [[examples[i] for i in order[start : start + size]] for start in range(0, len(order), size)]


def total_loss(network: Chain, losses: Mapping[str, Variable]) -> Variable:
    """Add up every loss, each times its factor in the network's `loss_weights` if it has one."""
    weights = getattr(network, "loss_weights", {})
    terms = [loss if weights.get(name, 1) == 1 else weights[name] * loss for name, loss in losses.items()]
    return F.add(*terms) if len(terms) > 1 else terms[0]


class Task(ABC):
    """One model with its data: what is trained, how it is validated, and how it captions the test images.

    Each paper has one subclass. `upstream` is the model of the job's upstream, unless training is over.
    """

    sees_images = True

    def __init__(
        self,
        job: Job,
        captioner: Captioner,
        datasets: Mapping[str, Dataset],
        features: FeatureTable,
        upstream: Captioner | None,
    ) -> None:
        self.job = job
        self.recipe = job.recipe
        self.captioner = captioner
        self.network = captioner.network
        self.datasets = {language: datasets[key] for language, key in job.tests.items()}
        self.features = features
        self.validators = {
            language: Validator(dataset.references("val"), self.recipe.score.protocol, language)
            for language, dataset in self.datasets.items()
        }

    @classmethod
    @abstractmethod
    def untrained(cls, job: Job, vocabularies: dict[str, Vocabulary]) -> Captioner:
        """Build the job's network on the host, initialised from its random numbers."""

    @abstractmethod
    def batches(self, epoch: int, random: np.random.Generator) -> list[Batch]: ...

    @abstractmethod
    def inputs(self, batch: Batch, features: Array, random: np.random.Generator) -> tuple[Any, ...]:
        """Return the arguments of the network's `forward`."""

    def losses(self, batch: Batch, features: Array, random: np.random.Generator) -> Mapping[str, Variable]:
        """`forward` returns its losses by name, or else the word loss alone."""
        losses = self.network(*self.inputs(batch, features, random))
        return losses if isinstance(losses, Mapping) else {"words": losses}

    def initialise_lazy_parameters(self) -> None:
        """A link such as L.Linear(None, 8) makes its parameters in its first pass, so make that pass."""
        if all(parameter.is_initialized for parameter in self.network.params()):
            return
        (random,) = self.job.random(0).spawn(1)
        batch = self.batches(1, random)[0]
        with seeded(random, self.features.device):
            self.losses(batch, self.features[[example.image for example in batch]], random)
        unused = [name for name, parameter in self.network.namedparams() if not parameter.is_initialized]
        refuse_any(
            unused, f"{self.job.name}'s forward gives no shape to these", "Use them, or take them out."
        )

    @abstractmethod
    def validate(self) -> dict[str, float]:
        """Return the validation figures, of which "cider" selects the epoch."""

    @abstractmethod
    def test(self) -> dict[tuple[str, str], list[Caption]]:
        """Caption the test images, by language and diagnostic. The diagnostic "" goes into the table."""

    def test_losses(self) -> dict[str, float]:
        """Measure the diagnostics that read the test set's references."""
        return {}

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
                with seeded(self.job.random(0), self.features.device):  # for a network that always draws
                    captions += write(self.features[images[part]], part)
            except MemoryError:
                if size == 1:
                    raise
                size //= 2
        return captions
