"""What the training loop needs to know about a model and its data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from repro.data.corpus import Dataset
from repro.framework import Array, Chain, Variable
from repro.training.captions import Caption, Captioner
from repro.vision.table import FeatureTable


class Example(NamedTuple):
    image: str
    caption: np.ndarray
    helpers: tuple[np.ndarray, ...] = ()  # other sentences that the model reads


Batch = list[Example]


def shuffled_batches(examples: Sequence[Example], size: int, random: np.random.Generator) -> list[Batch]:
    """Make one pass over the examples. The last batch may be short."""
    order = random.permutation(len(examples))
    return [[examples[i] for i in order[start : start + size]] for start in range(0, len(order), size)]


class Task(ABC):
    """One model with its data: what is trained, how it is validated, and how it captions the test images."""

    sees_images = True

    def __init__(
        self, recipe: Any, captioner: Captioner, datasets: Mapping[str, Dataset], features: FeatureTable
    ) -> None:
        self.recipe = recipe
        self.captioner = captioner
        self.network = captioner.network
        self.datasets = datasets
        self.features = features

    def trainable(self) -> Chain:
        return self.network

    def objective(self, losses: dict[str, Variable]) -> Variable:
        return losses["words"]

    @abstractmethod
    def batches(self, epoch: int, random: np.random.Generator) -> list[Batch]: ...

    @abstractmethod
    def losses(self, batch: Batch, features: Array, random: np.random.Generator) -> dict[str, Variable]: ...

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
                captions += write(self.features[images[part]], part)
            except MemoryError:
                if size == 1:
                    raise
                size //= 2
        return captions
