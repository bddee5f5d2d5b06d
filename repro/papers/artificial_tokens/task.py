"""Training and decoding one row, which has one language or several."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from repro.data.vocabulary import Vocabulary
from repro.framework import Array, inference_mode, seeded
from repro.models.decoder import Stepper
from repro.models.packing import Sentences
from repro.models.show_and_tell import ShowAndTell
from repro.settings import Decode
from repro.training.captions import Caption, Captioner, Words, generate
from repro.training.task import Batch, Example, Job, Task, shuffled_batches
from repro.vision.weights import ARCHITECTURES


class MultilingualCaptioner(Captioner):
    def __init__(self, network: ShowAndTell, vocabulary: Vocabulary, languages: Sequence[str]) -> None:
        self.network = network
        self.vocabularies = {"words": vocabulary}
        self.languages = list(languages)

    def stepper(self, features: Array, sources: Sequence[Words] = ()) -> Stepper:
        return self.network.stepper(features[:, 0])

    def caption(self, features: Array, language: str, decode: Decode) -> list[Caption]:
        with inference_mode():
            return generate(self.stepper(features), self.vocabularies["words"], language, decode)


def mixed_batches(
    examples: Mapping[str, Sequence[Example]], size: int, random: np.random.Generator
) -> list[Batch]:
    """Take an equal share from each language. One that runs out starts again, until all have run out."""
    share = size // len(examples)
    count = max(-(-len(some) // share) for some in examples.values())
    shares = []
    for some in examples.values():
        parts: list[Batch] = []
        while len(parts) < count:
            parts += shuffled_batches(some, share, random)
        shares.append(parts)
    return [[example for parts in shares for example in parts[i]] for i in range(count)]


class MultilingualTask(Task):
    @classmethod
    def untrained(cls, job: Job, vocabularies: dict[str, Vocabulary]) -> MultilingualCaptioner:
        channels = ARCHITECTURES[job.recipe.vision.architecture].channels
        random = job.random(0)
        with seeded(random):
            network = job.network(len(vocabularies["words"]), channels, job.recipe.model.units, random)
        return MultilingualCaptioner(network, vocabularies["words"], list(job.tests))

    @cached_property
    def examples(self) -> dict[str, list[Example]]:
        encode = self.captioner.vocabularies["words"].encode
        return {
            language: [Example(image, encode(words, language)) for image, words in dataset.training_pairs()]
            for language, dataset in self.datasets.items()
        }

    def batches(self, epoch: int, random: np.random.Generator) -> list[Batch]:
        batches = mixed_batches(self.examples, self.recipe.train.batch_size, random)
        # The released code never clears its marks for "has run out", so each later update ends an epoch.
        stuck = self.recipe.multilingual.epochs == "single-update" and len(self.examples) > 1 and epoch > 1
        return batches[:1] if stuck else batches

    def inputs(self, batch: Batch, features: Array, random: np.random.Generator) -> tuple[Array, Sentences]:
        return features[:, 0], [example.caption for example in batch]

    def _captions(self, language: str, split: str) -> list[Caption]:
        return self.in_batches(
            self.datasets[language].images(split),
            lambda features, _: self.captioner.caption(features, language, self.recipe.decode),
        )

    def validate(self) -> dict[str, float]:
        scores = {
            f"cider_{language}": validator([caption.text for caption in self._captions(language, "val")])
            for language, validator in self.validators.items()
        }
        return {"cider": sum(scores.values()), **scores}

    def test(self) -> dict[tuple[str, str], list[Caption]]:
        return {(language, ""): self._captions(language, "test") for language in self.datasets}
