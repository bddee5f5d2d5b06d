"""What the training loop needs to know about a model and its data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from repro.framework import Array, Chain, Variable


class Example(NamedTuple):
    image: str
    caption: np.ndarray
    helpers: tuple[np.ndarray, ...] = ()  # other sentences that the model reads


Batch = list[Example]


def shuffled_batches(examples: Sequence[Example], size: int, random: np.random.Generator) -> list[Batch]:
    """One pass. The last batch may be short."""
    order = random.permutation(len(examples))
    return [[examples[i] for i in order[start : start + size]] for start in range(0, len(order), size)]


class Task(ABC):
    network: Chain
    sees_images = True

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
        """Validation figures, of which "cider" selects the epoch."""
